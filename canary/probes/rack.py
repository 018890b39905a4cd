"""All the GPUs of two trays of one NVL72 rack, over the NVLink that joins them."""

from canary.config.pools import Pool
from canary.model.jobs import PlannedMeasurement
from canary.probes.command import EVERY_PROBE, command
from canary.probes.kind import ProbeKind, Shape
from canary.probes.nvlink import OFF_THE_NETWORK

RACK = "rack"


def _measurement(pool: Pool, _rail: str, timeout_s: int) -> PlannedMeasurement:
    # Sockets only set the ranks up. Should data ever take them, the log shows it and cannot pass.
    own = {"NCCL_MNNVL_ENABLE": "1", "NCCL_CUMEM_ENABLE": "1", "NCCL_NET": "Socket"}
    bootstrap = {"NCCL_SOCKET_IFNAME": f"={pool.interface}"}
    return PlannedMeasurement(
        name=RACK,
        argv=command(pool, pool.sweeps.rack, gpus=1),
        env={**bootstrap, **pool.env, **EVERY_PROBE, **OFF_THE_NETWORK, **own},
        processes_per_node=pool.gpus,
        gpus_per_node=pool.gpus,
        timeout_s=timeout_s,
        algorithm=pool.env.get("NCCL_ALGO", "auto").lower(),
    )


KIND = ProbeKind(
    name=RACK,
    shape=Shape.GROUP,
    title="rack NVLink run",
    requires="`computeDomain`",
    rails=lambda pool: [""] * pool.compute_domain,
    measurement=_measurement,
    likely_causes=(
        "An NVLink between the tray and a switch tray is down",
        "The tray or its cable cartridge is badly seated",
    ),
    check="Check `nvidia-smi nvlink --status` on the tray, and its ports on the switch trays.",
    # Two trays already use every link of each, and have a published figure to be judged by.
    group_size=lambda pool: 2,
    on_network=False,
    partition=lambda node: node.clique or node.name,
)
