"""The options and variables that the probes share, so that each measures what it claims to."""

from collections.abc import Sequence

from canary.config.base import format_size
from canary.config.pools import Pool, Sweep
from canary.model.jobs import NOT_RAILS
from canary.probes.rail_maps import USES

EVERY_PROBE = {
    # Only INFO prints the lines that prove the path.
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,ENV",
    "NCCL_DEBUG_FILE": "",
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    # Nodes of one NVL72 rack would otherwise talk over NVLink.
    "NCCL_MNNVL_ENABLE": "0",
    # NCCL 2.24 to 2.26 would make NUMA calls that seccomp refuses to a pod without SYS_NICE.
    "NCCL_CUMEM_HOST_ENABLE": "0",
}
_ON_THE_WIRE = {
    # Trees and switches that reduce send less than busbw assumes, which hides a slow NIC.
    "NCCL_ALGO": "Ring",
    "NCCL_COLLNET_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_CROSS_NIC": "0",
    # NCCL 2.24 to 2.26 merge a card's two ports unless they are told both.
    "NCCL_IB_MERGE_NICS": "0",
    "NCCL_NET_MERGE_LEVEL": "LOC",
    # A dead path must raise the error that names its HCA well within a measurement's limit:
    # after 30 s in a transfer, and after 2 s rather than 60 while connecting.
    "NCCL_IB_TIMEOUT": "20",
    "NCCL_IB_RETRY_CNT": "7",
    "NCCL_IB_MQP_RETRY_CNT": "5",
}


def typed_hcas(pool: Pool, rails: Sequence[str]) -> tuple[str, ...]:
    """The ports that every node must use for these rails. Empty where each finds its own."""
    return () if pool.is_efa or pool.finds_rails else tuple(pool.rails[name].port for name in rails)


def network_env(pool: Pool, rails: Sequence[str]) -> dict[str, str]:
    """The pool's own variables can tune a probe, but not change what it measures."""
    # Before NCCL 2.27, GPUDirect over Grace's C2C link is off unless asked for.
    env = {"NCCL_SOCKET_IFNAME": f"={pool.interface}", "NCCL_NET_GDR_C2C": "1"}
    if pool.is_efa:
        env["FI_PROVIDER"] = "efa"  # Libfabric would otherwise fall back to TCP.
    env |= {**pool.env, **EVERY_PROBE, **_ON_THE_WIRE}
    # An error, rather than a fall back to sockets. Every aws-ofi-nccl takes its older name.
    env["NCCL_NET"] = pool.network or ("AWS Libfabric" if pool.is_efa else "IB")
    if pool.finds_rails:
        env.pop("NCCL_IB_HCA", None)
        env[USES] = ",".join(rails)
        env |= {NOT_RAILS: " ".join(pool.not_rails)} if pool.not_rails else {}
    elif hcas := typed_hcas(pool, rails):
        env["NCCL_IB_HCA"] = "=" + ",".join(hcas)  # Without "=", mlx5_1 matches mlx5_10 too.
    return env


def command(pool: Pool, sweep: Sweep, gpus: int) -> tuple[str, ...]:
    """Only options that every nccl-tests has: one that it does not know exits 0 with no table."""
    options = {
        "-b": format_size(sweep.min_size),
        "-e": format_size(sweep.max_size),
        "-f": sweep.factor,
        "-g": gpus,
        "-w": sweep.warmup,
        "-n": sweep.iterations,
        "-c": 1,
    }
    return (pool.binary, *(str(word) for option in options.items() for word in option))
