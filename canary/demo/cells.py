"""Simulated cells, and what time does to them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from canary.catalog.catalog import load_catalog
from canary.clock import VirtualClock
from canary.config.gating import FindingSettings
from canary.config.pools import Pool, Rail
from canary.config.site import Config
from canary.dispatch.foreground import Errand, ProbeResult, probe_now
from canary.launch.simulator.cluster import SimulatedCluster
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.findings import Event, EventKind
from canary.model.jobs import Trigger
from canary.model.nodes import Node
from canary.model.runs import Target
from canary.probes.kinds import targets_of
from canary.site import Site
from canary.store import events
from canary.store.database import Store

_NODES_PER_LEAF = 4
_POLL_S = 15


class SimulatedSite:
    def __init__(self, store: Store, first_night: datetime) -> None:
        self._driver = "570.86"
        self.clock = VirtualClock(first_night)
        self.hardware = SimulatedHardware(congestion=0.02, port_spread=0.002, noise=0.004)
        rails = {
            name: Rail(hca=hca, gpu=gpu)
            for gpu, (name, hca) in enumerate(zip("abcdefgh", self.hardware.hcas, strict=True))
        }
        self.pool = Pool(
            name="simulated",
            node_selector={"simulated": "true"},
            sku="h100-sxm",
            gpus=8,
            fabric="ib400",
            rails=rails,
        )
        config = Config(
            image=f"simulated/nccl-tests@sha256:{'0' * 64}",
            pools=(self.pool,),
            findings=FindingSettings(window=timedelta(days=2)),  # less to reread in each round
        )
        self.site = Site(config, load_catalog(), store, self.clock)
        self.cluster = SimulatedCluster([], self.hardware, self.clock)

    def add_cell(self, cell: str, size: int) -> None:
        self.cluster.members += [
            Node(
                name=f"{cell}{number + 1}",
                pool=self.pool.name,
                cell=cell,
                leaf=f"{cell}-leaf{number // _NODES_PER_LEAF + 1}",
                uid=f"{cell}{number + 1}",
                boot_id=self._driver,
                driver=self._driver,
                gpus=self.pool.gpus,
            )
            for number in range(size)
        ]

    def sweep(self, probes: Collection[str] | None = None) -> ProbeResult:
        every = {n.name: targets_of(self.pool, n.name, probes) for n in self.cluster.members}
        return self.probe(every, Trigger.NIGHTLY)

    def probe(self, targets: Mapping[str, Sequence[Target]], trigger: Trigger) -> ProbeResult:
        errand = Errand(targets, trigger)
        return probe_now(self.site, self.cluster, self.cluster, errand, poll_s=_POLL_S)

    def sleep_until(self, moment: datetime) -> None:
        self.clock.sleep(max(timedelta(0), moment - self.clock.now()).total_seconds())

    def set_speed(self, node: str, rail: str, fraction: float) -> None:
        self.hardware.speeds[node, self.pool.rails[rail].hca] = fraction

    def flap(self, node: str, rail: str) -> None:
        with self.site.store.write() as connection:
            events.add(connection, Event(EventKind.FLAP, self.clock.now(), node, rail))
        self.clock.sleep(_POLL_S)

    def occupy(self, name: str) -> None:
        self.change([name], obstacle="busy", gpus_allocated=self.pool.gpus)

    def change(self, names: Collection[str], **fields: Any) -> None:
        self.cluster.members = [
            replace(node, **fields) if node.name in names else node for node in self.cluster.members
        ]

    def upgrade_driver(self, version: str, network_speed: float) -> None:
        self._driver, self.hardware.network_speed = version, network_speed
        self.cluster.members = [
            replace(node, driver=version, boot_id=version) for node in self.cluster.members
        ]
