"""A simulated cell under the real dispatcher, store and gates."""

from dataclasses import replace
from datetime import timedelta

import yaml

from canary.baselines import approval
from canary.config.site import Config
from canary.dispatch.foreground import Errand, probe_now
from canary.findings.membership import remember_cells
from canary.gates import cell as gates
from canary.launch.simulator.cluster import SimulatedCluster
from canary.launch.simulator.control import SimulatedControl
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.nodes import Node
from canary.probes.kinds import targets_of
from tests.support.objects import POOL, SITE

TWO_RAILS = POOL | {"rails": {rail: POOL["rails"][rail] for rail in "ab"}}


class Cell:
    """Nodes n0 to n7 of the cell c1, in two leaves, with rails a and b."""

    CONFIG = yaml.safe_dump(SITE | {"pools": [TWO_RAILS]})

    def __init__(self, site):
        self.site = site
        self.hardware = SimulatedHardware(noise=0.001, port_spread=0.001)
        members = [
            Node(f"n{i}", "h100", "c1", f"l{i // 4}", f"uid{i}", "boot", "570", gpus=8)
            for i in range(8)
        ]
        self.cluster = SimulatedCluster(members, self.hardware, site.clock)

    @classmethod
    def of(cls, make_site, url, **settings):
        config = Config.model_validate(yaml.safe_load(cls.CONFIG) | settings)
        return cls(make_site(url, config, simulated=True))

    def opened(self):
        self.probe()
        self.approve()
        assert self.decide().decision == "open"
        return self

    def probe(self, targets=None, probes=None):
        pool = self.site.config.pools[0]
        if targets is None:
            targets = {
                node.name: targets_of(pool, node.name, probes) for node in self.cluster.nodes()
            }
        return probe_now(self.site, self.cluster, self.cluster, Errand(targets), poll_s=15)

    def fill(self):
        return self.probe(gates.lacking(self.site, "c1", self.cluster.nodes()))

    def approve(self):
        for baseline in approval.propose(self.site).proposed:
            approval.approve(self.site, baseline.id, "ops", "bring-up")

    def decide(self):
        return gates.decide_cell(self.site, "c1", self.cluster.nodes())

    def gaps(self):
        return {(r.code, r.node, r.rail or r.probe) for r in self.decide().reasons}

    def change(self, index, **fields):
        self.cluster.members[index] = replace(self.cluster.members[index], **fields)

    def wait(self, **duration):
        self.site.clock.sleep(timedelta(**duration).total_seconds())

    def delete(self, name):
        self.cluster.members = [node for node in self.cluster.members if node.name != name]
        self.remember()

    def remember(self):
        control = SimulatedControl(self.cluster, self.site.config)
        remember_cells(self.site, control, self.cluster.nodes())
