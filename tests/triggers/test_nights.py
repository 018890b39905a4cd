"""The nightly sweep and the queue's limits, on simulated hardware and a virtual clock."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial
from threading import Event

import pytest
from sqlalchemy import select

from canary.baselines.approval import approve
from canary.cluster.errors import ForbiddenError
from canary.dispatch import dispatcher
from canary.gates import scheduler_state
from canary.model.baselines import BaselineState
from canary.model.jobs import Request, Trigger
from canary.model.runs import NVLINK, Source, Target, Verdict
from canary.operations.status import status
from canary.store import baselines, jobs, queue, runs
from canary.store.schema.queue import requests
from canary.store.schema.triggers import nights
from canary.triggers import drift_refresh
from canary.triggers.nights import NightlySweep
from canary.triggers.retention import prune_if_due
from tests.support.scheduling import SimulatedSite

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86400
NVLINK_ONLY = {"probes": ["nvlink"]}


@pytest.fixture
def simulate(make_site, sqlite_url):
    return partial(SimulatedSite, make_site, sqlite_url)


def scheduler(sim):
    """As a process that has just started."""
    started = NightlySweep(sim.site, sim.cluster, Source.SIMULATED)
    started.start_due()
    return started


def begin_a_night(sim):
    started = scheduler(sim)
    sim.clock.sleep(DAY)
    started.start_due()
    return started


def slots(sim):
    with sim.store.read() as connection:
        rows = connection.execute(select(nights).order_by(nights.c.due_at))
        return [(f"{row.due_at:%m-%d %H:%M}", row.state) for row in rows]


def ask(sim, node, trigger=Trigger.MANUAL):
    now = sim.clock.now()
    request = Request(
        node, trigger, (Target(node, NVLINK),), now, now + timedelta(days=1), f"{node}-{now}"
    )
    with sim.store.write() as connection:
        queue.enqueue(connection, [request], Source.SIMULATED)


def test_a_new_store_has_missed_no_night(simulate):
    sim = simulate()
    sim.clock.sleep(HOUR)
    scheduler(sim)
    scheduler(sim)
    assert (slots(sim), sim.requests()) == ([], [])


def test_of_the_nights_missed_while_down_the_last_is_caught_up_once(make_site, db_url):
    sim = SimulatedSite(make_site, db_url)
    scheduler(sim)
    sim.clock.sleep(3 * DAY + 5 * HOUR)
    for replica in (scheduler(sim), scheduler(sim)):
        replica.start_due()
    assert slots(sim) == [
        ("03-03 02:00", "missed"),
        ("03-04 02:00", "missed"),
        ("03-05 02:00", "running"),
    ]
    assert [request.node for request in sim.requests()] == ["n0", "n1", "n2", "n3"]


@pytest.mark.parametrize(
    ("start", "cron", "due"),
    [
        ("2026-03-07", "30 2 * * *", ["03-07 07:30", "03-08 07:00", "03-09 06:30"]),
        ("2026-10-31", "30 1 * * *", ["10-31 05:30", "11-01 05:30", "11-02 06:30"]),
    ],
    ids=["clocks go forward", "clocks go back"],
)
def test_each_night_runs_once_across_a_clock_change_and_any_restart(simulate, start, cron, due):
    sim = simulate(nodes=1, nightly={"cron": cron, "timezone": "America/New_York"})
    midnight = datetime.fromisoformat(start).replace(tzinfo=UTC)
    sim.clock.sleep((midnight - sim.clock.now()).total_seconds())
    for _ in range(3 * 72):
        scheduler(sim)
        sim.clock.sleep(HOUR / 3)
    assert slots(sim) == [(slot, "running") for slot in due]
    assert len(sim.requests()) == 3


def test_a_changed_schedule_owes_nothing_for_the_past(simulate):
    sim = simulate()
    scheduler(sim)
    sim.clock.sleep(10 * HOUR)
    scheduler(simulate(nightly={"cron": "0 5 * * *"}))
    assert slots(sim) == []


def test_nothing_is_due_while_the_sweep_is_off(simulate):
    sim = simulate(nightly={"enabled": False})
    begin_a_night(sim)
    assert slots(sim) == []


def test_a_clock_that_once_ran_ahead_holds_up_no_night_and_prunes_nothing(simulate):
    sim = simulate(nodes=1, nightly=NVLINK_ONLY)
    night = scheduler(sim)
    for step in (DAY, DAY, 2000 * DAY, -1999 * DAY):
        sim.clock.sleep(step)
        night.start_due()
        sim.dispatch()
        night.end_finished()
        prune_if_due(sim.site)
    assert [request.verdict for request in sim.requests()] == [Verdict.PASS] * 4
    with sim.store.read() as connection:
        assert len(runs.search(connection, runs.RunFilter())) >= 3


def test_history_past_its_retention_is_pruned_each_day(simulate):
    sim = simulate(nodes=1, nightly=NVLINK_ONLY, retention={"runs": "36h"})
    night = scheduler(sim)
    for _ in range(5):
        sim.clock.sleep(DAY)
        night.start_due()
        sim.dispatch()
        night.end_finished()
        prune_if_due(sim.site)
    with sim.store.read() as connection:
        assert len(runs.search(connection, runs.RunFilter())) == 3


def test_a_night_ends_by_proposing_the_baselines_that_are_missing(simulate):
    sim = simulate(nodes=8)
    night = begin_a_night(sim)
    night.end_finished()
    assert slots(sim) == [("03-03 02:00", "running")]
    sim.dispatch()
    night.end_finished()
    assert slots(sim) == [("03-03 02:00", "ended")]
    with sim.store.read() as connection:
        proposed = baselines.search(connection, BaselineState.PROPOSED)
        assert not baselines.in_force(connection)
    assert {"1x8-nvlink", "2x1-ib400"} <= {baseline.key.topology for baseline in proposed}


def test_busy_nodes_do_not_hold_up_the_night_and_are_tested_in_their_next_gap(simulate):
    sim = simulate(nodes=6, nightly={"probes": ["nvlink", "rail"]})
    sim.change("n4", "n5", obstacle="busy")
    night = begin_a_night(sim)
    sim.dispatch()
    sim.clock.sleep(HOUR)
    night.end_finished()
    assert slots(sim) == [("03-03 02:00", "ended")]
    assert [r.node for r in sim.requests() if r.verdict is None] == ["n4", "n5"]
    assert status(sim.site, "c1", sim.cluster.nodes()).cells[0].busy == 2

    sim.change("n4", obstacle=None)
    sim.dispatch()
    sim.clock.sleep(DAY)
    sim.dispatch()
    assert [(r.verdict, r.reasons[:1]) for r in sim.requests()][4:] == [
        (Verdict.PASS, ("no_baseline",)),
        (Verdict.UNKNOWN, ("busy",)),
    ]


def test_return_to_service_goes_first_then_joins_and_flaps_then_the_stalest(simulate):
    sim = simulate(nodes=6, nightly=NVLINK_ONLY, limits={"jobsPerCell": 1})
    for node in ("n1", "n2", "n0", "n3", "n4", "n5"):
        ask(sim, node)
        sim.dispatch()
    begin_a_night(sim)
    ask(sim, "n3", Trigger.FLAP)
    ask(sim, "n4", Trigger.JOIN)
    ask(sim, "n5", Trigger.RETURN_TO_SERVICE)
    launched = [queued.job for queued in sim.dispatch()]
    assert [job.nodes[0] for job in launched] == ["n5", "n3", "n4", "n1", "n2", "n0"]
    assert len({job.created_at for job in launched}) == 6


def test_the_night_stops_at_its_gpu_hours_while_a_join_goes_on(simulate):
    sim = simulate(nodes=12, nightly=NVLINK_ONLY, limits={"gpuHoursPerNight": 0.2})
    begin_a_night(sim)
    assert 3 <= len(sim.dispatch()) <= 6
    with sim.store.read() as connection:
        assert 0 < jobs.gpu_seconds_ever(connection)["c1", "nightly"] <= 0.2 * HOUR
    ask(sim, "n11", Trigger.JOIN)
    assert [queued.job.nodes for queued in sim.dispatch()] == [("n11",)]


def test_a_pause_lets_probes_finish_and_keeps_the_rest_for_the_resume(simulate, cli):
    sim = simulate(nodes=3, nightly=NVLINK_ONLY, limits={"jobsPerCell": 1})
    begin_a_night(sim)
    sim.dispatcher.tick()
    assert cli("pause", "--by", "ops", "--reason", "firmware", "--json").json["paused"]
    assert sim.dispatch() == []
    assert [request.verdict for request in sim.requests()] == [Verdict.PASS, None, None]
    with sim.store.read() as connection:
        warning = scheduler_state.scheduler_state(connection, sim.clock.now()).warnings[0]
    assert "paused by ops" in warning and "firmware" in warning

    assert cli("resume").out == "Probing has resumed.\n"
    assert len(sim.dispatch()) == 2
    assert cli("resume", "--json").json == {"paused": False, "was_paused": False}


def test_jobs_that_begin_and_end_between_two_ticks_do_not_stall_an_unchanging_fleet(simulate):
    sim = simulate(nodes=3, nightly=NVLINK_ONLY, limits={"jobsPerCell": 1})
    same = sim.cluster.nodes()
    sim.cluster.nodes = lambda: same
    begin_a_night(sim)
    assert len(sim.dispatch()) == 3


def test_a_request_that_cannot_be_read_ends_unknown_and_stops_no_other(simulate):
    sim = simulate()
    ask(sim, "n0")
    ask(sim, "n1")
    with sim.store.write() as connection:
        connection.execute(requests.update().where(requests.c.id == 1).values(targets=[["new"]]))
    sim.dispatch()
    assert [request.verdict for request in sim.requests()] == [Verdict.UNKNOWN, Verdict.PASS]


def test_a_cell_that_cannot_be_planned_stops_no_other(simulate, monkeypatch):
    def recall(connection, site, cell, names):
        if cell == "c0":
            raise ValueError("a bad row")
        return real(connection, site, cell, names)

    real = dispatcher.recall
    monkeypatch.setattr(dispatcher, "recall", recall)
    sim = simulate()
    sim.change("n0", cell="c0")
    ask(sim, "n0")
    ask(sim, "n1")
    for _ in range(3):
        with pytest.raises(ValueError, match="a bad row"):
            sim.dispatcher.tick()
        sim.clock.sleep(15)
    assert [request.verdict for request in sim.requests()] == [None, Verdict.PASS]

    sim.clock.sleep(DAY)
    with pytest.raises(ValueError, match="a bad row"):
        sim.dispatcher.tick()
    assert sim.requests()[0].reasons == ("deadline",)


@pytest.mark.parametrize("orphan", [False, True], ids=["finished", "orphan"])
def test_a_job_that_may_not_be_deleted_stops_no_other(simulate, orphan):
    def refuse(name):
        if name == stuck:
            raise ForbiddenError(403, "denied by a policy")
        return remove(name)

    sim = simulate()
    ask(sim, "n0")
    stuck = sim.dispatcher.tick().launched[0].job.name
    if orphan:
        sim.dispatch()
        sim.cluster.existing = lambda: {stuck}
    remove, sim.cluster.remove = sim.cluster.remove, refuse
    ask(sim, "n1")
    for _ in range(2):
        sim.clock.sleep(60)
        with pytest.raises(ForbiddenError):
            sim.dispatcher.tick()
    assert [request.verdict for request in sim.requests()] == [Verdict.PASS] * 2


def test_a_short_tick_reviews_the_most_urgent_cell_and_holds_the_others_nodes(simulate):
    sim = simulate(nodes=2)
    sim.change("n0", cell="c0")
    ask(sim, "n0")
    sim.dispatcher.tick()
    ask(sim, "n1", Trigger.JOIN)
    sim.dispatcher.tick()
    sim.clock.sleep(15)
    hurried = dispatcher.Dispatcher(sim.site, sim.cluster, sim.cluster, planning_s=-1)
    ticks = [hurried.tick(), hurried.tick()]
    assert [(tick.reviewed, tick.active) for tick in ticks] == [({"c1"}, 1), ({"c0"}, 0)]


def watch_drift(sim, monkeypatch, broken=()):
    """Gives a function that takes the watcher's turn, and returns the cells that it checked."""

    def open_drifts(site, cell):
        checked.append(cell)
        if cell in broken:
            raise ValueError("a bad row")

    def turn():
        checked.clear()
        with pytest.raises(ValueError, match="a bad row") if broken else nullcontext():
            watcher.catch_up(Event())
        return checked

    checked, watcher = [], drift_refresh.DriftWatcher(sim.site, Source.SIMULATED)
    monkeypatch.setattr(drift_refresh, "open_drifts", open_drifts)
    return turn


def test_a_cells_drift_is_checked_once_its_runs_or_the_baselines_have_changed(
    simulate, monkeypatch
):
    sim = simulate(nodes=2, nightly=NVLINK_ONLY, baselines={"minNodes": 2})
    sim.change("n0", cell="c0")
    turn, night = watch_drift(sim, monkeypatch), begin_a_night(sim)
    sim.dispatch()
    assert turn() == []
    night.end_finished()
    assert turn() == ["c0", "c1"]
    assert turn() == []

    ask(sim, "n1", Trigger.JOIN)
    sim.dispatch()
    sim.clock.sleep(HOUR)
    ask(sim, "n1", Trigger.MANUAL)
    sim.dispatcher.tick()
    assert turn() == []
    sim.dispatch()
    assert turn() == ["c1"]

    approve(sim.site, 1, "ops", "first night")
    assert turn() == ["c0", "c1"]


def test_a_cell_whose_drift_cannot_be_checked_holds_up_no_other_and_is_tried_again(
    simulate, monkeypatch
):
    sim = simulate(nodes=2, nightly=NVLINK_ONLY)
    sim.change("n0", cell="c0")
    turn, night = watch_drift(sim, monkeypatch, broken={"c0"}), begin_a_night(sim)
    sim.dispatch()
    night.end_finished()
    assert turn() == ["c0", "c1"]
    assert turn() == ["c0"]
