"""Drift closes a cell's gate whether or not anyone has looked, until something ends it."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from canary.drift.gate import acknowledge, open_drifts
from canary.errors import UsageError
from canary.gates.cell import decide_cell
from canary.model.baselines import BaselineState
from canary.model.runs import FABRIC, NVLINK, RAIL, Judgement, Verdict
from canary.store import baselines, history
from tests.support.histories import (
    START,
    Sweeps,
    approve,
    baseline_of,
    details_of,
    save,
    save_details,
)

pytestmark = pytest.mark.slow

CELL = "cell-7"


@pytest.fixture
def site(make_site, db_url):
    return make_site(db_url, simulated=True)


@pytest.fixture
def lite(make_site, sqlite_url):
    return make_site(sqlite_url, simulated=True)


def story(site, *levels, cell=CELL):
    """Ten nights at each level. The first ten are stored, and their baseline approved."""
    sweeps = Sweeps(nodes=16, rails=2, nights=10 * len(levels), faulty=0, cell=cell, prefix=cell)
    sweeps.speed *= np.repeat(levels, 10)[:, None, None]
    (made,) = sweeps.histories()
    if cell == CELL:
        approve(site, made)
    save(site, made, slice(10))
    return made


def test_columns_come_back_as_they_were_stored(site):
    sweeps = Sweeps(nodes=8, rails=2, nights=4, probes=(NVLINK, RAIL, FABRIC))
    sweeps.upgrade("driver", "575, 'quoted'", 2, slice(3))
    sweeps.upgrade("nccl", "2.28", 3)
    made = sorted(sweeps.histories(), key=lambda each: each.key)
    for each in made:
        save(site, each, slice(2, None))
        save(site, each, slice(2))
    with site.store.read() as connection:
        read = history.read(connection, CELL, START, site.clock.now())
    for ours, theirs in zip(made, read, strict=True):
        assert (ours.key, ours.floor) == (theirs.key, theirs.floor)
        for name in ("at", "busbw", "run"):
            assert getattr(ours, name).tolist() == getattr(theirs, name).tolist()
        labels = ([h.rail, h.node, h.leaf, *h.software.values()] for h in (ours, theirs))
        for one, other in zip(*labels, strict=True):
            assert (one.names, one.codes.tolist()) == (other.names, other.codes.tolist())


def test_slow_runs_are_history_and_unknown_or_broken_ones_are_not(site):
    (made,) = Sweeps(nodes=2, rails=1, nights=1, faulty=0).histories()
    (detail,) = details_of(made, np.arange(1), None)
    judgements = [
        Judgement(Verdict.FAIL, ("below_floor",), 20.0),
        Judgement(Verdict.FAIL, ("wrong_values",), 30.0),
        Judgement(Verdict.UNKNOWN, ("wrong_transport",), 3.0),
        Judgement(Verdict.FAIL, ("gpu_error",)),
    ]
    runs = {
        bytes([n]): replace(detail, run=detail.run._replace(judgement=j))
        for n, j in enumerate(judgements)
    }
    save_details(site.store, runs)
    with site.store.read() as connection:
        (read,) = history.read(connection, CELL, START, site.clock.now())
    assert read.busbw.tolist() == [20.0]


def test_new_runs_close_the_gate_and_an_acknowledgement_holds_until_a_further_loss(site):
    made = story(site, 1, 0.98, 0.98, 0.96)
    assert open_drifts(site, CELL) == []
    save(site, made, slice(10, 20))
    (drift,) = open_drifts(site, CELL)
    assert open_drifts(site, CELL) == [drift]
    assert drift.summary in [r.message for r in decide_cell(site, CELL, None).reasons if r.closes]

    (accepted,) = acknowledge(site, None, " ops ", "the new driver")
    assert (accepted.by, accepted.summary) == ("ops", drift.summary)
    save(site, made, slice(20, 30))
    assert open_drifts(site, CELL) == []

    save(site, made, slice(30, 40))
    (further,) = open_drifts(site, CELL)
    assert (further.since - START).days == 30


def test_an_acknowledgement_outlives_the_window_and_so_does_an_unacknowledged_loss(lite):
    made = story(lite, 1, 0.98, 0.98, 0.98)
    short = lite.config.drift.model_copy(update={"window": timedelta(days=8)})
    site = replace(lite, config=lite.config.model_copy(update={"drift": short}))
    save(site, made, slice(10, 25))
    assert "or before" in open_drifts(site, CELL)[0].summary
    acknowledge(site, CELL, "ops", "known")
    save(site, made, slice(25, 40))
    assert open_drifts(site, CELL) == []


def test_recovery_ends_a_drift_and_its_acknowledgement_does_not_cover_the_next(lite):
    made = story(lite, 1, 0.98, 1, 0.98)
    save(lite, made, slice(10, 20))
    acknowledge(lite, CELL, "ops", "for now")
    save(lite, made, slice(20, 30))
    assert open_drifts(lite, CELL) == []
    save(lite, made, slice(30, 40))
    assert [(drift.since - START).days for drift in open_drifts(lite, CELL)] == [30]


def test_a_new_baseline_at_the_new_level_ends_a_drift(lite):
    made = story(lite, 1, 0.98)
    save(lite, made)
    assert open_drifts(lite, CELL)
    old = baseline_of(made)
    with lite.store.write() as connection:
        change = baselines.BaselineChange(lite.clock.now(), BaselineState.SUPERSEDED, "ops", "")
        baselines.change_state(connection, 1, change)
        baselines.add(connection, replace(old, busbw=old.busbw * 0.98, approved_at=change.at))
    assert open_drifts(lite, CELL) == []


def test_a_drift_is_not_forgotten_when_no_more_runs_come(lite):
    save(lite, story(lite, 1, 0.98))
    lite.clock.sleep(400 * 86_400)
    assert open_drifts(lite, CELL)


def test_an_acknowledgement_needs_a_drift_a_name_a_reason_and_one_cell(lite):
    made = [story(lite, 1, 0.98), story(lite, 1, 0.98, cell="cell-8")]
    with pytest.raises(UsageError, match="No drift closes"):
        acknowledge(lite, CELL, "ops", "why")
    for each in made:
        save(lite, each)
    with pytest.raises(UsageError, match="cannot be empty"):
        acknowledge(lite, CELL, "ops", " ")
    with pytest.raises(UsageError, match="cell-7, cell-8"):
        acknowledge(lite, None, "ops", "why")
    acknowledge(lite, CELL, "ops", "why")
    assert not open_drifts(lite, CELL) and open_drifts(lite, "cell-8")


def test_a_gate_whose_drift_is_current_does_not_read_the_history(lite, cli, clock, monkeypatch):
    save(lite, story(lite, 1, 0.98))
    reads, read = [], history.read
    monkeypatch.setattr(history, "read", lambda *given: reads.append(given) or read(*given))
    cli("gate", "cell", CELL, clock=clock)
    second = cli("gate", "cell", CELL, clock=clock)
    assert len(reads) == 1
    assert (second.code, "All of cell-7 lost" in second.out) == (1, True)
