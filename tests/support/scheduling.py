"""The scheduler's parts on simulated hardware and a virtual clock."""

from dataclasses import replace
from datetime import timedelta

from sqlalchemy import select

from canary.config.site import Config
from canary.dispatch.dispatcher import Dispatcher
from canary.launch.simulator.cluster import SimulatedCluster
from canary.launch.simulator.control import SimulatedControl
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.control import FleetView
from canary.model.nodes import Node
from canary.model.triggers import KnownNode
from canary.store import findings, known_nodes, queue, sights
from canary.store.schema.queue import requests as requests_table
from tests.support.objects import POOL, SITE

TWO_RAILS = {"rails": {name: POOL["rails"][name] for name in "ab"}}


def all_requests(store):
    with store.read() as connection:
        batches = set(connection.scalars(select(requests_table.c.batch)))
        found = [request for batch in batches for request in queue.of_batch(connection, batch)]
    return sorted(found, key=lambda request: request.id)


def open_findings(store):
    with store.read() as connection:
        return findings.open_findings(connection)


def read_fleet(site, name, source, nodes):
    """As the scheduler does, so that the next reading starts where this one ended."""
    sight = source.read(nodes)
    with site.store.write() as connection:
        sights.put(connection, name, sight)
    return sight


class SimulatedSite:
    """Nodes n0, n1... with two rails each, in leaves of four, at 10.0.0.0, 10.0.0.1..."""

    def __init__(self, make_site, url, nodes=4, pool=None, **settings):
        config = Config.model_validate(
            SITE | {"pools": [POOL | TWO_RAILS | (pool or {})]} | settings
        )
        self.site = make_site(url, config, simulated=True)
        self.store, self.clock = self.site.store, self.site.clock
        members = [
            Node(
                f"n{i}",
                "h100",
                "c1",
                f"l{i // 4}",
                f"uid-{i}",
                "boot",
                addresses=(f"10.0.0.{i}",),
                gpus=8,
            )
            for i in range(nodes)
        ]
        self.hardware = SimulatedHardware()
        self.cluster = SimulatedCluster(members, self.hardware, self.clock)
        self.control = SimulatedControl(self.cluster, config)
        self.dispatcher = Dispatcher(self.site, self.cluster, self.cluster)
        long_ago = self.clock.now() - timedelta(days=30)
        with self.store.write() as connection:
            known = [KnownNode(n.name, n.uid, n.boot_id, "", long_ago, long_ago) for n in members]
            known_nodes.put(connection, known)

    @property
    def view(self):
        members = {node.name: node for node in self.cluster.members}
        return FleetView(members, {}, frozenset(members))

    def change(self, *names, **fields):
        self.cluster.members = [
            replace(node, **fields) if node.name in names else node for node in self.cluster.members
        ]

    def dispatch(self):
        """Until nothing runs. Returns the Jobs that were launched."""
        launched = []
        while (tick := self.dispatcher.tick()).active:
            launched += tick.launched
            self.clock.sleep(15)
        return launched

    def requests(self):
        return all_requests(self.store)

    def findings(self):
        return open_findings(self.store)
