"""All the GPUs and NICs of a few nodes at once, as a training job uses them."""

from canary.config.pools import Pool
from canary.model.jobs import PlannedMeasurement
from canary.model.runs import FABRIC
from canary.probes.command import command, network_env, typed_hcas
from canary.probes.kind import ProbeKind, Shape
from canary.probes.rail import HOST_CAUSES, HOST_CHECK


def _measurement(pool: Pool, _rail: str, timeout_s: int) -> PlannedMeasurement:
    rails = list(pool.rails)
    return PlannedMeasurement(
        name=FABRIC,
        argv=command(pool, pool.sweeps.fabric, gpus=1),
        # A ring leaves by the NIC that it came in on, which it often reaches only through PXN.
        env={**network_env(pool, rails), "NCCL_PXN_DISABLE": "0"},
        processes_per_node=pool.gpus,
        gpus_per_node=pool.gpus,
        timeout_s=timeout_s,
        algorithm="ring",
        network=pool.network_name,
        hcas=typed_hcas(pool, rails),
        nics=pool.nics if pool.is_efa else len(rails),
        gpu_direct=pool.gpu_direct,
    )


KIND = ProbeKind(
    name=FABRIC,
    shape=Shape.GROUP,
    title="fabric group",
    requires="a network",
    rails=lambda pool: [""] * pool.has_network,
    measurement=_measurement,
    likely_causes=HOST_CAUSES,
    check=HOST_CHECK,
    # Where a pool names no rails, only a group shows its network.
    gates_return=lambda pool: not pool.rails,
)
