"""One GPU and one NIC on each of two nodes, so that a run measures a single port at each end."""

from canary.config.pools import Pool
from canary.model.jobs import PlannedMeasurement
from canary.model.runs import RAIL
from canary.probes.command import command, network_env, typed_hcas
from canary.probes.kind import ProbeKind, Shape

HOST_CAUSES = (
    "PCIe ACS or the IOMMU is on",
    "GPUDirect RDMA is off",
    "NIC firmware or host settings",
)
HOST_CHECK = "Compare the host's PCIe, GPUDirect and NIC settings with a healthy node's."


def min_channels(pool: Pool) -> int | None:
    """By default twice what NCCL plans by itself: 4 channels for 400G, and 8 for 800G."""
    chosen = "min_channels" in pool.model_fields_set
    return pool.min_channels if chosen or pool.port_gbps <= 400 else 16


def _measurement(pool: Pool, name: str, timeout_s: int) -> PlannedMeasurement:
    rail = pool.rails[name]
    least = min_channels(pool)
    channels = {"NCCL_MIN_NCHANNELS": str(least)} if least else {}
    isolation = {"CUDA_VISIBLE_DEVICES": str(rail.gpu), "NCCL_PXN_DISABLE": "1"}
    return PlannedMeasurement(
        name=name,
        argv=command(pool, pool.sweeps.rail, gpus=1),
        env={**channels, **network_env(pool, [name]), **isolation},
        processes_per_node=1,
        gpus_per_node=1,
        timeout_s=timeout_s,
        rail=name,
        algorithm="ring",
        network=pool.network_name,
        hcas=typed_hcas(pool, [name]),
        # EFA cannot be held to one NIC: a rail there is a GPU with the NICs beside it.
        nics=(pool.nics and max(1, pool.nics // pool.gpus)) if pool.is_efa else 1,
        gpu_direct=pool.gpu_direct,
    )


KIND = ProbeKind(
    name=RAIL,
    shape=Shape.PAIR,
    title="rail",
    requires="the pool's `rails`",
    rails=lambda pool: list(pool.rails),
    measurement=_measurement,
    likely_causes=HOST_CAUSES,
    check=HOST_CHECK,
)
