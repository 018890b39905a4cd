"""The command and environment of each probe, so that it measures what it claims to."""

from collections.abc import Iterable
from datetime import datetime

from canary.config.base import format_size
from canary.config.pools import Pool, Sweep
from canary.config.site import Config
from canary.model.jobs import Assignment, PlannedMeasurement, ProbeJob
from canary.model.runs import Probe, Target

_EVERY_PROBE = {
    # Only INFO prints the lines that prove the path.
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,ENV",
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    # Nodes of one NVL72 rack would otherwise talk over NVLink.
    "NCCL_MNNVL_ENABLE": "0",
}
_ON_THE_WIRE = {
    # Trees and switches that reduce send less than busbw assumes, which hides a slow NIC.
    "NCCL_ALGO": "Ring",
    "NCCL_COLLNET_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_CROSS_NIC": "0",
    "NCCL_IB_MERGE_NICS": "0",
}


def targets_of(
    pool: Pool, node: str, probes: Iterable[Probe] = Probe, rails: Iterable[str] | None = None
) -> tuple[Target, ...]:
    """What these probes can measure on one of the pool's nodes."""
    names = [rail for rail in (pool.rails if rails is None else rails) if rail in pool.rails]
    possible = {
        Probe.NVLINK: [""] if pool.gpus > 1 else [],
        Probe.RAIL: names,
        Probe.FABRIC: [""] if pool.has_network else [],
    }
    return tuple(Target(node, probe, rail) for probe in probes for rail in possible[probe])


def build_job(
    config: Config, assignment: Assignment, pool: Pool, cell: str, name: str, now: datetime
) -> ProbeJob:
    timeout_s = max(1, round(config.timeouts.measure.total_seconds()))
    if assignment.probe is Probe.RAIL:
        measurements = tuple(_rail(pool, rail, timeout_s) for rail in assignment.rails)
    elif assignment.probe is Probe.FABRIC:
        measurements = (_fabric(pool, timeout_s),)
    else:
        measurements = (_nvlink(pool, timeout_s),)
    # Rails that share a GPU would slow each other down.
    gpus = {pool.rails[rail].gpu for rail in assignment.rails}
    concurrent = pool.concurrent_rails and len(gpus) == len(assignment.rails)
    return ProbeJob(
        name, assignment.probe, pool.name, cell, assignment.nodes, measurements, concurrent, now
    )


def _nvlink(pool: Pool, timeout_s: int) -> PlannedMeasurement:
    return PlannedMeasurement(
        name=Probe.NVLINK.value,
        # One process drives all the GPUs. With `-g 1` it would be one rank, and say OK.
        argv=_command(pool, pool.sweeps.nvlink, gpus=pool.gpus),
        # NCCL otherwise connects, and prints, no channel until an algorithm needs one. NVLS never
        # does, so a run that used nothing else could not prove its path.
        env={**pool.env, **_EVERY_PROBE, "NCCL_RUNTIME_CONNECT": "0"},
        processes_per_node=1,
        gpus_per_node=pool.gpus,
        timeout_s=timeout_s,
        algorithm=pool.env.get("NCCL_ALGO", "auto").lower(),
    )


def _rail(pool: Pool, name: str, timeout_s: int) -> PlannedMeasurement:
    rail = pool.rails[name]
    hcas = () if pool.is_efa else (rail.port,)
    channels = {"NCCL_MIN_NCHANNELS": str(pool.min_channels)} if pool.min_channels else {}
    isolation = {"CUDA_VISIBLE_DEVICES": str(rail.gpu), "NCCL_PXN_DISABLE": "1"}
    return PlannedMeasurement(
        name=name,
        argv=_command(pool, pool.sweeps.rail, gpus=1),
        env={**channels, **_network_env(pool, hcas), **isolation},
        processes_per_node=1,
        gpus_per_node=1,
        timeout_s=timeout_s,
        rail=name,
        algorithm="ring",
        network=pool.network_name,
        hcas=hcas,
        # EFA cannot be held to one NIC: a rail there is a GPU with the NICs beside it.
        nics=len(hcas) or (pool.nics and max(1, pool.nics // pool.gpus)),
        gpu_direct=pool.gpu_direct,
    )


def _fabric(pool: Pool, timeout_s: int) -> PlannedMeasurement:
    hcas = () if pool.is_efa else tuple(rail.port for rail in pool.rails.values())
    return PlannedMeasurement(
        name=Probe.FABRIC.value,
        argv=_command(pool, pool.sweeps.fabric, gpus=1),
        env=_network_env(pool, hcas),
        processes_per_node=pool.gpus,
        gpus_per_node=pool.gpus,
        timeout_s=timeout_s,
        algorithm="ring",
        network=pool.network_name,
        hcas=hcas,
        nics=len(hcas) or pool.nics,
        gpu_direct=pool.gpu_direct,
    )


def _network_env(pool: Pool, hcas: tuple[str, ...]) -> dict[str, str]:
    """The pool's own variables can tune a probe, but not change what it measures."""
    env = {"NCCL_SOCKET_IFNAME": f"={pool.interface}"}
    if pool.is_efa:
        env["FI_PROVIDER"] = "efa"  # Libfabric would otherwise fall back to TCP.
    env |= {**pool.env, **_EVERY_PROBE, **_ON_THE_WIRE}
    env["NCCL_NET"] = pool.network_name  # An error, rather than a fall back to sockets.
    if hcas:
        env["NCCL_IB_HCA"] = "=" + ",".join(hcas)  # Without "=", mlx5_1 matches mlx5_10 too.
    return env


def _command(pool: Pool, sweep: Sweep, gpus: int) -> tuple[str, ...]:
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
