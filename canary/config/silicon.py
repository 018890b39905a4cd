"""DCGM's evidence, and the inputs of the capacity review."""

from datetime import timedelta

from pydantic import Field, PositiveInt

from canary.config.base import Duration, Settings

# Those for which NVIDIA's catalogue (docs.nvidia.com/deploy/xid-errors) asks for a reset or a
# reboot, or has a workflow for memory or NVLink. Whether 144 to 146 and 149 need a reset depends on
# a sub-code that DCGM does not export. When they do, the driver announces it with 154.
_HARDWARE_XIDS = (
    46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 150, 151, 154, 155, 156, 158,
)  # fmt: skip
_BY_PLACE = "namespace, pod, node, instance, le"


class Silicon(Settings):
    interval: Duration = Field(
        default=timedelta(seconds=30),
        gt=timedelta(0),
        description="How often the scheduler looks for new XIDs.",
    )
    hardware_xids: tuple[PositiveInt, ...] = Field(
        default=_HARDWARE_XIDS, min_length=1, description="The XIDs that open a finding."
    )
    xid_live_for: Duration = Field(
        default=timedelta(minutes=10),
        description="How long a hardware XID closes the node gate, unless the node reboots.",
    )
    cordon_on_xid: bool = Field(
        default=False,
        description="Quarantine a node on a new hardware XID, within the breaker. It never drains.",
    )


class Queries(Settings):
    """PromQL. `$labels` stands for `prometheus.matchLabels`, `$window` for the window, and
    `$step` for a subquery's step."""

    kv_cache: str = Field(
        default="quantile_over_time(0.95, vllm:kv_cache_usage_perc{$labels}[$window])",
        description="The share of each server's KV cache in use, from 0 to 1.",
    )
    ttft: str = Field(
        default=f"histogram_quantile(0.95, sum by ({_BY_PLACE}) "
        "(rate(vllm:time_to_first_token_seconds_bucket{$labels}[$window])))",
        description="Each server's time to first token, in seconds.",
    )
    tpot: str = Field(
        default=f"histogram_quantile(0.95, sum by ({_BY_PLACE}) "
        "(rate(vllm:request_time_per_output_token_seconds_bucket{$labels}[$window])))",
        description="Each server's time per output token, in seconds.",
    )
    traffic: str = Field(
        default="quantile_over_time(0.95, "
        "rate(node_infiniband_port_data_transmitted_bytes_total{$labels}[5m])[$window:$step])",
        description="The bytes per second that each node, or each of its ports, sends.",
    )


class Capacity(Settings):
    window: Duration = Field(
        default=timedelta(days=7),
        ge=timedelta(minutes=1),
        description="The time over which the 95th percentiles are taken.",
    )
    full_at: float = Field(
        default=0.9, gt=0, le=1, description="The use of any one resource that makes a pool full."
    )
    idle_for: Duration = Field(
        default=timedelta(minutes=30),
        ge=timedelta(minutes=1),
        description="How long a GPU must have done nothing to count as idle.",
    )
    pools_without_kv_cache: tuple[str, ...] = Field(
        default=(), description="Pools that serve no model, which no KV cache limits."
    )
    queries: Queries = Field(default_factory=Queries, description="What is not DCGM's to tell.")
