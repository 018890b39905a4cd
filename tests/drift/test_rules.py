"""What is found in simulated histories, and what is not."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canary.config.drift import DriftSettings
from canary.drift.rules import table, wording
from canary.drift.rules.detect import find_drifts
from canary.drift.rules.nights import Nights
from canary.drift.rules.timeline import timeline
from canary.model.drift import DriftKind, DriftState, Extent, Grouping
from canary.model.history import TextColumn
from canary.model.runs import FABRIC, NVLINK, RAIL
from tests.support.histories import START, Sweeps, baseline_of

pytestmark = pytest.mark.slow

SEEDS = pytest.mark.parametrize("seed", range(2))


def drifts_in(history, baseline):
    return find_drifts([Nights(history, baseline)], [], DriftSettings())


def decaying(sweeps, first, rate=0.001):
    return 1 - rate * np.maximum(np.arange(sweeps.nights) - first, 0)


@pytest.mark.parametrize(
    ("nodes", "rails", "faulty"), [(128, 8, 3), (16, 8, 3), (16, 1, 1), (4, 8, 0)]
)
def test_flat_histories_have_no_finding(nodes, rails, faulty):
    made = (
        Sweeps(seed, nodes, rails, faulty=faulty, probes=(NVLINK, RAIL, FABRIC))
        for seed in range(5)
    )
    assert [drift for sweeps in made for drift in sweeps.drifts()] == []


@SEEDS
@pytest.mark.parametrize("nodes", [128, 16])
def test_a_step_of_the_cell_is_one_finding_beside_the_driver_of_that_night(seed, nodes):
    sweeps = Sweeps(seed, nodes, nights=43)
    sweeps.speed[40:] *= 0.98
    sweeps.upgrade("kernel", "6.11", 20)
    sweeps.upgrade("driver", "575", 40)
    (drift,) = sweeps.drifts()
    assert (drift.kind, drift.extent, drift.closes_gate) == (DriftKind.STEP, Extent.CELL, True)
    assert sweeps.night_of(drift.since) == 40
    assert drift.change == pytest.approx(-0.02, abs=0.003)
    assert drift.software == {"driver": ("570", "575")}
    assert wording.summary(drift).startswith("All of cell-7 lost ")
    assert "on 11 December 2025, with driver 570 to 575." in wording.summary(drift)


@pytest.mark.parametrize("night", [20, 41])
def test_software_that_changed_on_another_night_is_not_blamed(night):
    sweeps = Sweeps(nights=50)
    sweeps.speed[40:] *= 0.98
    sweeps.upgrade("nccl", "2.28", night)
    (drift,) = sweeps.drifts()
    assert drift.software == {}


@pytest.mark.parametrize("night", [30, 59])
def test_one_slow_night_is_not_drift(night):
    sweeps = Sweeps(nights=60)
    sweeps.speed[night] *= 0.9
    assert sweeps.drifts() == []


@SEEDS
@pytest.mark.parametrize("nodes", [128, 24])
def test_a_staged_rollout_is_measured_against_the_nodes_without_it(seed, nodes):
    sweeps = Sweeps(seed, nodes, nights=50)
    for wave, night in enumerate((35, 42)):
        upgraded = slice(wave * nodes // 4, (wave + 1) * nodes // 4)
        sweeps.speed[night:, upgraded] *= 0.97
        sweeps.upgrade("driver", "575", night, upgraded)
        sweeps.upgrade("kernel", "6.11", night, upgraded)
    (drift,) = sweeps.drifts()
    assert (drift.extent, drift.closes_gate) == (Extent.ROLLOUT, True)
    assert (len(drift.nodes), drift.nodes_without) == (nodes // 2, nodes // 2)
    assert sweeps.night_of(drift.since) == 35
    assert drift.change == pytest.approx(-0.03, abs=0.005)
    assert drift.software == {"driver": ("570", "575"), "kernel": ("6.8", "6.11")}


def test_a_finished_rollout_stays_one_finding_and_a_rollback_recovers_it():
    sweeps = Sweeps(nights=60)
    for wave in range(8):
        sweeps.speed[30 + wave :, wave::8] *= 0.98
        sweeps.upgrade("driver", "575", 30 + wave, slice(wave, None, 8))
    (drift,) = sweeps.drifts()
    assert (drift.extent, len(drift.nodes), drift.closes_gate) == (Extent.ROLLOUT, 128, True)
    sweeps.speed[55:] /= 0.98
    sweeps.upgrade("driver", "570", 55)
    assert [drift.state for drift in sweeps.drifts()] == [DriftState.RECOVERED]


def test_a_rollout_is_cleared_of_a_loss_that_the_other_nodes_share():
    sweeps = Sweeps(nights=50)
    sweeps.speed[40:] *= 0.98
    sweeps.upgrade("driver", "575", 40, slice(64))
    (drift,) = sweeps.drifts()
    assert (drift.extent, drift.software) == (Extent.CELL, {})


@SEEDS
@pytest.mark.parametrize("nodes", [128, 8])
def test_a_decaying_port_is_named_alone_with_the_day_it_will_cross_the_limit(seed, nodes):
    sweeps = Sweeps(seed, nodes, faulty=0, probes=(NVLINK, RAIL, FABRIC))
    sweeps.speed[:, 5, 2] = decaying(sweeps, 40)
    (drift,) = sweeps.drifts()
    assert (drift.kind, drift.nodes, drift.rail) == (DriftKind.TREND, ("n005",), "c")
    assert not drift.closes_gate
    assert drift.daily_change == pytest.approx(-0.001, rel=0.25)
    crossing = np.argmax(48 * sweeps.speed[:, 5, 2] * sweeps.efficiency[5, 2] < drift.limit)
    assert sweeps.night_of(drift.crosses_limit_at) == pytest.approx(crossing, abs=5)


def test_a_cell_that_sinks_is_a_trend_with_a_forecast():
    sweeps = Sweeps(nights=60)
    sweeps.speed *= decaying(sweeps, 29, 0.0005)[:, None, None]
    (drift,) = sweeps.drifts()
    assert (drift.kind, drift.extent, drift.closes_gate) == (DriftKind.TREND, Extent.CELL, True)
    assert sweeps.night_of(drift.crosses_limit_at) == pytest.approx(29 + 50, abs=4)
    assert "will cross the limit" in wording.summary(drift)


def test_nodes_that_are_only_measured_together_are_not_told_apart():
    sweeps = Sweeps(nodes=16, same_partners=True)
    sweeps.speed[:, 5, 2] = decaying(sweeps, 40)
    (drift,) = sweeps.drifts()
    assert (drift.extent, drift.nodes, drift.rail) == (Extent.PARTNERS, ("n004", "n005"), "c")


@pytest.mark.parametrize("rails", [2, 8])
def test_a_step_of_one_rail_is_that_rails(rails):
    sweeps = Sweeps(rails=rails, nights=50)
    sweeps.speed[30:, :, 1] *= 0.97
    (drift,) = sweeps.drifts()
    assert (drift.extent, drift.rail, drift.closes_gate) == (Extent.RAIL, "b", True)


@SEEDS
def test_all_ports_of_a_node_or_of_a_leaf_are_one_finding(seed):
    sweeps = Sweeps(seed, nights=60, faulty=0)
    sweeps.speed[20:, 3] *= 0.96
    sweeps.upgrade("kernel", "6.11", 20, 3)
    sweeps.speed[45:, 32:48] *= 0.96
    node, leaf = sorted(sweeps.drifts(), key=lambda drift: drift.since)
    assert (node.extent, node.nodes, node.rail) == (Extent.NODE, ("n003",), "")
    assert node.software == {"kernel": ("6.8", "6.11")}
    assert (leaf.extent, leaf.nodes) == (Extent.NODES, tuple(sweeps.names[32:48]))
    assert "16 nodes of leaf-2" in wording.summary(leaf)


@SEEDS
def test_ports_that_break_in_a_small_cell_are_not_drift_of_the_cell(seed):
    sweeps = Sweeps(seed, nodes=16, nights=60, faulty=0, probes=(NVLINK, RAIL, FABRIC))
    for node, night in ((1, 20), (6, 30), (11, 40)):
        sweeps.speed[night:, node, node % 8] = 0.8
    found = {(drift.extent, drift.nodes) for drift in sweeps.drifts()}
    assert found == {(Extent.PORT, (name,)) for name in ("n001", "n006", "n011")}


@SEEDS
def test_a_port_that_is_slow_now_and_then_has_not_drifted(seed):
    sweeps = Sweeps(seed)
    sweeps.speed[sweeps.random.random(90) < 0.3, 9, 0] = 0.85
    assert sweeps.drifts() == []


def test_nights_that_only_retest_a_bad_node_do_not_speak_for_the_cell():
    sweeps = Sweeps(nights=50, faulty=0)
    sweeps.measured[44:, 2:] = False
    sweeps.speed[44:, 0] = 0.7
    assert not any(drift.closes_gate for drift in sweeps.drifts())


def test_one_slow_pair_on_the_second_night_is_not_its_rail():
    sweeps = Sweeps(nodes=8, nights=2, faulty=0)
    sweeps.measured[1, 2:] = False
    sweeps.speed[1, 0, 0] = 0.5
    assert sweeps.drifts() == []


def test_a_gain_advises_a_new_baseline_and_closes_nothing():
    sweeps = Sweeps(nights=40)
    sweeps.speed[30:] *= 1.03
    (drift,) = sweeps.drifts()
    assert drift.change > 0 and not drift.closes_gate
    assert "baseline propose" in wording.next_step(drift)


def test_a_loss_that_came_back_is_recovered_even_when_another_follows():
    sweeps = Sweeps()
    sweeps.speed[20:30] *= 0.98
    assert [d.state for d in sweeps.drifts() if d.change < 0] == [DriftState.RECOVERED]
    sweeps.speed[70:] *= 0.98
    assert [sweeps.night_of(d.since) for d in sweeps.drifts() if d.closes_gate] == [70]


def test_a_loss_older_than_the_window_still_counts_against_the_baseline():
    (history,) = Sweeps(nights=30).histories()
    baseline = baseline_of(history)
    (drift,) = drifts_in(history, replace(baseline, busbw=baseline.busbw * 1.02))
    assert drift.closes_gate and not drift.dated
    assert "or before" in wording.summary(drift)


def test_without_a_baseline_a_step_is_reported_but_closes_nothing():
    sweeps = Sweeps(nights=40)
    sweeps.speed[30:] *= 0.98
    (drift,) = sweeps.drifts(approved=False)
    assert not drift.closes_gate
    assert "no baseline is approved" in wording.summary(drift)


@SEEDS
def test_a_busy_fleet_with_missing_nights_still_shows_a_step(seed):
    sweeps = Sweeps(seed)
    sweeps.measured[5:] = sweeps.random.random((85, 128)) < 0.1
    sweeps.measured[[*range(20, 35), 58, 59]] = False
    sweeps.speed[58:] *= 0.98
    sweeps.upgrade("driver", "575", 58)
    (drift,) = sweeps.drifts()
    assert (sweeps.night_of(drift.since), drift.software) == (60, {"driver": ("570", "575")})


def test_a_sweep_across_midnight_is_one_night():
    (history,) = Sweeps(nights=20, start=START - timedelta(hours=3)).histories()
    spread = history.at + np.arange(len(history.at)) % 512 * 14
    assert Nights(replace(history, at=spread), None).count == 20


def test_logs_that_name_no_node_still_show_a_step():
    sweeps = Sweeps(nodes=8, rails=1, nights=40, faulty=0)
    sweeps.speed[30:] *= 0.97
    (history,) = sweeps.histories()
    none = TextColumn((), history.run[:0])
    history = replace(history, run=none.codes, node=none, leaf=none, software={"driver": none})
    (drift,) = drifts_in(history, baseline_of(history))
    assert (drift.extent, sweeps.night_of(drift.since)) == (Extent.CELL, 30)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    nodes=st.integers(4, 12),
    rails=st.integers(1, 3),
    nights=st.integers(1, 30),
    probe=st.sampled_from([NVLINK, RAIL, FABRIC]),
    share=st.sampled_from([0.3, 0.7, 1]),
    approved=st.booleans(),
)
def test_any_ragged_history_gives_finite_figures(
    seed, nodes, rails, nights, probe, share, approved
):
    sweeps = Sweeps(seed, nodes, rails, nights, faulty=1, probes=(probe,))
    sweeps.measured[1:] = sweeps.random.random((nights - 1, nodes)) < share
    for version in range(4):
        night, some = sweeps.random.integers(nights), sweeps.random.random(nodes) < 0.6
        sweeps.speed[night:, some] *= sweeps.random.choice([0.01, 0.9, 0.98, 1.1])
        sweeps.upgrade("driver", ["", "575", "570", "580"][version], night, some)
    (history,) = sweeps.histories()
    arranged = Nights(history, baseline_of(history) if approved else None)
    drifts = find_drifts([arranged], [], DriftSettings())
    for drift in drifts:
        assert np.isfinite([drift.change, drift.busbw_before, drift.busbw_now]).all()
        assert "nan" not in wording.summary(drift) + wording.next_step(drift)
    for by in Grouping:
        assert all(
            np.isfinite([r.change, r.spread, *r.changes]).all() for r in table.rows([arranged], by)
        )
    assert timeline(arranged, drifts).points
