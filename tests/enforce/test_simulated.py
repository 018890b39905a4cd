"""Admission, acting and return to service with no API server, on a virtual clock."""

from dataclasses import replace
from datetime import timedelta

import pytest

from canary.enforce.acting import act
from canary.enforce.admission import Admission
from canary.enforce.quarantine import copy_to_store, quarantine
from canary.enforce.returning import gate_node
from canary.model.control import Drained, Marks
from canary.model.decisions import Answer
from canary.model.nodes import FAULT_TAINT, Taint
from canary.triggers.joins import JoinWatcher
from tests.support.scheduling import SimulatedSite

STARTUP = "example.com/untested"
FOREIGN = Taint("example.com/spot", "yes", "PreferNoSchedule")


class Enforcing(SimulatedSite):
    def marks(self, name):
        return self.control.read(name).marks

    def cordon(self, name, cordoned=True):
        self.control.edit(name, lambda node: replace(node.marks, cordoned=cordoned))

    def admit(self):
        self.clock.sleep(1)
        JoinWatcher(self.site, self.control).notice(self.view)
        Admission(self.site, self.control).advance(self.view)

    def gate(self, name, on_tick=lambda tick: None):
        self.clock.sleep(1)
        parts = self.site, self.control, self.cluster, self.cluster, self.view.members[name]
        hour = timedelta(hours=1)
        return gate_node(*parts, uncordon=True, timeout=hour, metrics_files=(), on_tick=on_tick)

    def events(self, name):
        return [reason for node, reason, _ in self.control.events if node == name]


@pytest.fixture
def sim(make_site, sqlite_url):
    return Enforcing(make_site, sqlite_url, enforce=True, join={"startupTaint": STARTUP})


def test_a_new_node_loses_the_start_up_taint_and_no_other_once_it_has_passed(sim):
    sim.change("n0", uid="new", taints=(FOREIGN, Taint(STARTUP, "", "NoSchedule")))
    sim.admit()
    assert sim.marks("n0").holds == {STARTUP}
    sim.dispatch()
    sim.admit()
    assert sim.view.members["n0"].taints == (FOREIGN,)


def test_a_slow_node_is_held_out_of_service_until_its_repair_passes_the_gate(sim):
    sim.hardware.speeds["n0", "mlx5_0"] = 0.5
    sim.change("n0", boot_id="second")
    sim.admit()
    sim.dispatch()
    said = act(sim.site, sim.control, sim.cluster.nodes(), sim.requests())
    assert said == [f"Set the taint {FAULT_TAINT} on n0."]
    assert (sim.marks("n0").verdict, sim.events("n0")) == (
        "fail",
        ["CanaryFailed", "CanaryTainted"],
    )

    sim.cordon("n0")
    assert sim.gate("n0").decision is Answer.CLOSED
    assert (sim.marks("n0").cordoned, sim.marks("n0").holds) == (True, {FAULT_TAINT})

    sim.hardware.speeds.clear()
    assert sim.gate("n0").notes[-2:] == (f"Lifted the taint {FAULT_TAINT}.", "Uncordoned.")
    marks = sim.marks("n0")
    assert (marks.cordoned, marks.holds, marks.verdict) == (False, set(), "pass")


def test_a_quarantined_node_is_drained_and_returns_through_the_gate(sim):
    sim.change("n0", obstacle="busy", gpus_allocated=8)
    quarantine(sim.site, sim.control, "n0", "XID 79", None)
    assert copy_to_store(sim.site, sim.control) == {"n0"}
    assert sim.control.drain("n0", sim.clock, timedelta(0), print) == Drained(["tenant"], {})
    assert "Ended the quarantine." in sim.gate("n0").notes
    assert (sim.control.quarantined(), sim.events("n0")[0]) == ([], "CanaryReturnedToService")


def test_a_node_that_is_cordoned_anew_during_its_gate_stays_cordoned(sim):
    def cordon_anew(tick):
        sim.cordon("n0", False)
        sim.cordon("n0")

    sim.cordon("n0")
    (reason,) = sim.gate("n0", cordon_anew).reasons
    assert "it was cordoned anew" in reason.message
    assert sim.marks("n0").cordoned


def test_a_conclusion_is_not_shown_on_the_node_that_replaced_its_subject(sim):
    sim.change("n0", boot_id="second")
    sim.admit()
    sim.dispatch()
    tested = sim.cluster.nodes()
    sim.change("n0", uid="new")
    act(sim.site, sim.control, tested, sim.requests())
    assert (sim.marks("n0"), sim.events("n0")) == (Marks(), [])
