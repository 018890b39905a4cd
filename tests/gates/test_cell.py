"""The cell gate, status and waivers, on a simulated cluster with the real dispatcher and store."""

from dataclasses import replace
from datetime import timedelta

import pytest

from canary.findings import waivers
from canary.findings.review import review
from canary.gates import cell as gates
from canary.gates.last_decision import last_node_decision
from canary.model.decisions import Decision, Gate
from canary.model.findings import Event, EventKind, Finding, Kind, Origin
from canary.model.runs import FABRIC, RAIL, Target
from canary.operations.status import status
from canary.store import events, findings
from tests.support.cell import Cell

pytestmark = pytest.mark.slow


@pytest.fixture
def make_cell(make_site, sqlite_url):
    return lambda url=sqlite_url, **settings: Cell.of(make_site, url, **settings)


@pytest.fixture
def cell(make_cell):
    return make_cell().opened()


def everything_of(node, code):
    return {(code, node, part) for part in ("nvlink", "a", "b", "fabric")}


def test_a_new_cell_goes_from_unknown_through_a_bad_port_and_its_repair_to_open(make_cell, db_url):
    cell = make_cell(db_url)
    cell.hardware.speeds["n2", "mlx5_1"] = 0.5

    def decide():
        return gates.record(cell.site, cell.decide())

    first = decide()
    assert first.decision == "unknown"
    assert [reason.code for reason in first.reasons] == ["untested"] * 32 + ["no_baseline"] * 3

    cell.fill()
    closed = decide()
    assert closed.decision == "closed"
    assert [(r.node, r.rail) for r in closed.reasons if r.closes] == [("n2", "b")]

    cell.hardware.speeds.clear()
    cell.fill()
    assert {reason.code for reason in decide().reasons} == {"no_baseline"}
    cell.approve()
    opened = decide()
    assert (opened.decision, len(opened.baselines)) == ("open", 3)

    recorded = gates.history(cell.site, "c1", 10)
    assert [each.decision for each in recorded] == ["open", "unknown", "closed", "unknown"]
    assert (recorded[0], recorded[2]) == (opened, closed)


@pytest.mark.parametrize("change", [{"uid": "new"}, {"boot_id": "new"}, {"driver": "575"}])
def test_a_replacement_reboot_or_new_driver_voids_that_nodes_evidence_alone(cell, change):
    cell.change(3, **change)
    assert cell.gaps() == everything_of("n3", "voided")
    assert [request.node for request in cell.fill().requests] == ["n3"]
    assert cell.decide().decision == "open"


def test_a_flap_voids_its_rail_and_the_group(cell):
    with cell.site.store.write() as connection:
        events.add(connection, Event(EventKind.FLAP, cell.site.clock.now(), "n1", "b"))
    assert cell.gaps() == {("voided", "n1", "b"), ("voided", "n1", "fabric")}


def test_evidence_goes_stale_and_a_run_from_the_future_is_none(cell):
    cell.wait(days=6, hours=23)
    assert cell.decide().decision == "open"
    cell.wait(hours=2)
    assert {code for code, *_ in cell.gaps()} == {"stale"}
    cell.wait(days=-30)
    assert "untested" in {code for code, *_ in cell.gaps()}


def test_a_share_of_busy_nodes_may_stand_on_older_passes_but_never_on_none(make_cell):
    cell = make_cell(gates={"busyShare": 0.25})
    cell.probe()
    cell.approve()
    cell.wait(days=20)
    for index in (0, 1, 2):
        cell.change(index, obstacle="busy")
    cell.fill()
    assert len({node for _, node, _ in cell.gaps()}) == 1

    cell.change(2, obstacle=None)
    cell.fill()
    decision = cell.decide()
    assert decision.decision == "open"
    assert decision.notes[0] == "Busy, and standing on older passes: n0, n1."

    cell.change(1, name="new")
    cell.remember()
    assert cell.gaps() == everything_of("new", "untested")


def test_a_pass_on_the_floor_does_not_count_once_the_baseline_would_fail_it(make_cell):
    cell = make_cell()
    cell.cluster.members += [replace(cell.cluster.members[0], name=f"m{i}") for i in range(8)]
    cell.hardware.speeds["n2", "mlx5_0"] = 0.92
    assert cell.probe().verdict == "pass"
    cell.approve()
    assert ("below_baseline", "n2", "a") in cell.gaps()
    cell.fill()
    assert cell.gaps() == {("open_finding", "n2", "a")}


def test_a_node_that_has_lost_a_gpu_keeps_the_gate_from_opening(cell):
    cell.change(0, obstacle="gpus_missing")
    assert cell.gaps() == {("gpus_missing", "n0", None)}


def test_a_misspelt_cell_and_a_missing_cluster_never_open(cell):
    (reason,) = gates.decide_cell(cell.site, "c11", cell.cluster.nodes()).reasons
    assert (reason.code, reason.remedy) == ("empty_cell", "Did you mean c1?")
    assert gates.decide_cell(cell.site, "c1", []).decision == "unknown"
    assert gates.decide_cell(cell.site, "c1", None).decision == "unknown"
    cell.hardware.speeds["n2", "mlx5_1"] = 0.5
    cell.probe()
    assert gates.decide_cell(cell.site, "c1", None).decision == "closed"


def test_a_failure_that_nobody_could_retest_closes_the_gate_and_shows_as_a_doubt(cell):
    for index in range(2, 8):
        cell.change(index, obstacle="busy")
    cell.wait(days=1)
    cell.hardware.speeds["n0", "mlx5_0"] = 0.5
    cell.probe()

    assert cell.decide().decision == "closed"
    assert cell.gaps() == {("failed", "n0", "a"), ("failed", "n1", "a")}
    found = status(cell.site, "c1", cell.cluster.nodes())
    assert found.findings == []
    assert [(doubt.nodes, doubt.rail) for doubt in found.unexplained_failures] == [
        (("n0", "n1"), "a")
    ]
    (coverage,) = found.cells
    assert (coverage.covered, coverage.failing, coverage.busy) == (6, 2, 6)


@pytest.mark.parametrize("subject", ["finding", "port", "node"])
def test_a_waiver_opens_the_gate_until_it_expires(cell, subject):
    cell.hardware.speeds["n2", "mlx5_1"] = 0.5
    cell.probe()
    (finding,) = waivers.standing(cell.site)
    what = {
        "finding": {"finding_id": finding.id},
        "port": {"node": "n2", "rail": "b"},
        "node": {"node": "n2"},
    }[subject]
    waivers.waive(cell.site, "ops", "cable on order", timedelta(days=1), **what)

    decision = cell.decide()
    assert decision.decision == "open"
    assert "cable on order" in decision.notes[0]
    assert [f for f, _ in status(cell.site).waived] == [finding]
    cell.wait(days=1)
    assert cell.decide().decision == "closed"


def test_waiving_every_node_proves_nothing(cell):
    for node in cell.cluster.nodes():
        waivers.waive(cell.site, "ops", "in a hurry", timedelta(days=1), node=node.name)
    assert cell.gaps() == {("no_evidence", None, None)}


def test_a_finding_of_any_origin_closes_the_gate_until_its_node_leaves(cell):
    flap = Finding(
        Kind.PORT, Origin.FLAP, "flapping", "c1", ("n7",), "a", "It flaps.", "Reseat it.",
        cell.site.clock.now(), "n7",
    )  # fmt: skip
    with cell.site.store.write() as connection:
        findings.save(connection, flap)
    assert review(cell.site) == []
    assert cell.gaps() == {("open_finding", "n7", "a")}
    cell.delete("n7")
    assert cell.decide().decision == "open"


def test_a_finding_follows_its_node_to_another_cell(cell):
    cell.hardware.speeds["n2", "mlx5_1"] = 0.5
    cell.probe()
    for index in range(8):
        cell.change(index, cell="c2")
    assert gates.decide_cell(cell.site, "c2", cell.cluster.nodes()).decision == "closed"
    cell.probe()
    assert [(f.cell, f.nodes) for f in waivers.standing(cell.site)] == [("c2", ("n2",))]


def test_polling_records_a_decision_only_when_it_differs(cell):
    ids = []
    for boot_id in ("boot", "boot", "new"):
        cell.change(0, boot_id=boot_id)
        cell.wait(minutes=1)
        ids.append(gates.record(cell.site, cell.decide(), unless_same=True).id)
    assert ids == [1, 1, 2]


def test_a_flap_during_the_node_gate_that_is_read_after_its_decision_takes_the_pass_back(cell):
    node, made = cell.cluster.nodes()[0], cell.probe().runs
    own = [run for run in made if node.name in run.nodes]
    cell.wait(seconds=10)
    evidence = tuple(run.id for run in own)
    gates.record(cell.site, Decision(Gate.NODE, node.name, cell.site.clock.now(), (), evidence))
    assert last_node_decision(cell.site, node).decision == "open"

    during = min(run.at for run in own) + timedelta(seconds=1)
    with cell.site.store.write() as connection:
        events.add(connection, Event(EventKind.FLAP, during, node.name, "a"))
    assert [r.code for r in last_node_decision(cell.site, node).reasons] == ["node_changed"]


def test_filling_gaps_goes_on_to_what_it_has_left_in_doubt_and_asks_for_nothing_twice(cell):
    cell.change(0, boot_id="new", obstacle="busy")
    steps = gates.gaps_to_fill(cell.site, "c1", cell.cluster)
    assert list(next(steps)) == ["n0"]
    cell.wait(seconds=1)
    with cell.site.store.write() as connection:
        events.add(connection, Event(EventKind.FLAP, cell.site.clock.now(), "n5", "b"))
    assert list(steps) == [{"n5": [Target("n5", RAIL, "b"), Target("n5", FABRIC, "")]}]
