"""What a proposal must withstand. The figures are simulated."""

import random

import pytest

from canary.baselines.rules import Sample, learn


def singles(speeds, prefix="n"):
    return [Sample(speed, (f"{prefix}{number}",)) for number, speed in enumerate(speeds)]


def fleet(seed, nodes, together, rails=1, slow=0, noise=0.007):
    """Ports vary by 0.5%; a run has its slowest port, noise, and congestion one time in fifty."""
    chance, samples = random.Random(seed), []
    order = chance.sample(range(nodes), nodes)
    for _ in range(rails):
        ports = [chance.gauss(100, 0.5) * (0.95 if node < slow else 1) for node in range(nodes)]
        for start in range(0, nodes, together):
            group = order[start : start + together]
            speed = min(ports[node] for node in group) * chance.gauss(1, noise)
            speed *= chance.uniform(0.7, 0.95) if chance.random() < 0.02 else 1
            samples.append(Sample(speed, tuple(map(str, group))))
    return samples


@pytest.mark.parametrize("seed", range(5))
def test_a_healthy_fleet_gets_the_least_tolerance(seed):
    figure = learn(fleet(seed, 128, 2, rails=8)).figure
    assert (figure.busbw, figure.tolerance) == (pytest.approx(99.7, abs=0.3), 0.025)


@pytest.mark.parametrize("absurd", [105, 119, 150, 10_000])
def test_one_absurdly_high_run_is_left_out(absurd):
    learned = learn(singles([100 + number / 50 for number in range(15)] + [absurd]))
    assert (learned.figure.busbw, learned.figure.tolerance) == (pytest.approx(100.14), 0.025)
    assert "above the healthy level" in learned.notes[0]


@pytest.mark.parametrize("speed", [70, 95, 98.5, 104, 150])
def test_a_node_that_was_measured_a_hundred_times_has_one_vote(speed):
    figure = learn(singles([100] * 9) + [Sample(speed, ("busy",))] * 100).figure
    assert (figure.busbw, figure.tolerance) == (100, 0.025)


def test_one_node_is_not_enough_however_often_it_was_measured():
    learned = learn([Sample(100, ("busy",))] * 100)
    assert (learned.figure, learned.missing_nodes) == (None, 7)


@pytest.mark.parametrize(("together", "rails"), [(1, 1), (2, 8), (4, 1)])
@pytest.mark.parametrize("seed", range(5))
def test_a_slow_third_moves_neither_figure_nor_tolerance(seed, together, rails):
    figure = learn(fleet(seed, 192, together, rails, slow=64)).figure
    assert figure.busbw > 99
    assert figure.tolerance < 0.03


def test_a_noisy_fleet_gets_a_tolerance_that_covers_it():
    samples = fleet(1, 128, 2, rails=8, noise=0.025)
    figure = learn(samples).figure
    assert figure.busbw == pytest.approx(99.7, abs=0.5)
    short = [each for each in samples if each.busbw < figure.busbw * (1 - figure.tolerance)]
    assert len(short) < 0.04 * len(samples)


@pytest.mark.parametrize(("fast_nodes", "expected"), [(8, 100), (4, None)])
def test_of_two_levels_the_slow_one_is_never_proposed(fast_nodes, expected):
    learned = learn(singles([60] * 20) + singles([100] * fast_nodes, "fast"))
    assert (learned.figure and learned.figure.busbw) == expected
    assert "two levels" in learned.notes[0]


def test_two_groups_of_four_are_enough():
    figure = learn([Sample(380, tuple("abcd")), Sample(382, tuple("efgh"))]).figure
    assert (figure.busbw, figure.tolerance) == (381, 0.025)


def groups_of(together, speeds):
    return [
        Sample(speed, tuple(f"g{group}-{node}" for node in range(together)))
        for group, speed in enumerate(speeds)
    ]


def test_one_faster_group_among_few_may_be_the_only_healthy_one():
    learned = learn(groups_of(4, [95 + number / 50 for number in range(11)] + [100]))
    assert (learned.figure, learned.missing_nodes) == (None, 0)
    assert "g11-0, g11-1, g11-2, g11-3 reached 100.0" in learned.notes[0]


@pytest.mark.parametrize(("together", "count", "high"), [(2, 15, 105), (4, 60, 105), (4, 15, 119)])
def test_one_run_that_a_slow_third_cannot_explain_is_a_freak(together, count, high):
    assert learn(groups_of(together, [100] * count + [high])).figure.busbw == 100


def test_a_wide_tolerance_from_few_runs_names_the_nodes_to_check():
    learned = learn(singles([93.3, 94.6, 96.3, 98.7, 98.9, 100.0, 101.1, 101.8, 102.6]))
    assert "cannot tell noise from slow nodes" in learned.notes[0]
    assert "check n0, n1, n2." in learned.notes[0]
