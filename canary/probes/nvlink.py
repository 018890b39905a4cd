"""All the GPUs of one node, over the links between them."""

from canary.config.pools import Pool
from canary.model.jobs import PlannedMeasurement
from canary.model.runs import NVLINK
from canary.probes.command import EVERY_PROBE, command
from canary.probes.kind import ProbeKind, Shape

OFF_THE_NETWORK = {
    # NCCL otherwise connects, and prints, no channel until an algorithm needs one. NVLS never
    # does, so a run that used nothing else could not prove its path.
    "NCCL_RUNTIME_CONNECT": "0",
    # It would also go from GPU to GPU through the NICs, where they are faster than PCIe.
    "NCCL_NET_DISABLE_INTRA": "1",
}


def _measurement(pool: Pool, _rail: str, timeout_s: int) -> PlannedMeasurement:
    return PlannedMeasurement(
        name=NVLINK,
        # One process drives all the GPUs. With `-g 1` it would be one rank, and say OK.
        argv=command(pool, pool.sweeps.nvlink, gpus=pool.gpus),
        env={**pool.env, **EVERY_PROBE, **OFF_THE_NETWORK},
        processes_per_node=1,
        gpus_per_node=pool.gpus,
        timeout_s=timeout_s,
        algorithm=pool.env.get("NCCL_ALGO", "auto").lower(),
    )


KIND = ProbeKind(
    name=NVLINK,
    shape=Shape.ALONE,
    title="NVLink",
    requires="two GPUs",
    rails=lambda pool: [""] * (pool.gpus > 1),
    measurement=_measurement,
    likely_causes=(
        "An NVLink is down, or an NVSwitch is degraded",
        "Fabric Manager or NVLink SHARP is not working",
        "A throttled GPU",
    ),
    check="Check `nvidia-smi nvlink --status`, Fabric Manager and the GPUs' clocks.",
)
