"""Learns the figure of healthy hardware from runs of which many may be slow.

A median is not enough. A pair is as slow as its slower node, so with a third of the nodes slow,
most pairs are. The runs are therefore grouped into levels, and the figure is that of the highest
level that enough nodes reach. Every node has one vote, however often it was measured.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from itertools import accumulate
from math import sqrt
from statistics import fmean, pvariance
from typing import NamedTuple

from canary.model.baselines import MIN_TOLERANCE, SizePoint
from canary.model.table import Row
from canary.wording import some_of

MIN_NODES = 8
MAX_TOLERANCE = 0.15
_TOLERANCE_IN_SPREADS = 2.5  # one healthy run in 160 falls short by chance, and is retested
_LEVEL_IN_SPREADS = 3
FAR_APART = 1.2
# The share of the runs that a level needs, for runs of one, two, three and more nodes. It is well
# under the share that stays fast with a third of the nodes slow: 67%, 44%, 30% and 20%.
_SUPPORT = (0.33, 0.22, 0.1, 0.05)
_MAD_TO_DEVIATION = 1.4826
_HEALTHY_SHARE = 2 / 3  # of the nodes, in the worst fleet that a figure must withstand
_A_LITTLE_FASTER = (1.03, 1.1)  # beyond noise, and short of absurd
_WIDE_TOLERANCE = 0.04
_FEW_RUNS = 30


class Sample(NamedTuple):
    busbw: float
    nodes: tuple[str, ...]
    run_id: int = 0


@dataclass(frozen=True, slots=True)
class Figure:
    busbw: float
    spread: float  # robust standard deviation, as a fraction of busbw
    tolerance: float
    evidence: tuple[Sample, ...]


@dataclass(frozen=True, slots=True)
class Learned:
    figure: Figure | None  # None if too few nodes support one
    missing_nodes: int
    notes: tuple[str, ...]


class _Vote(NamedTuple):
    busbw: float
    weight: float
    sample: Sample


def learn(
    samples: Sequence[Sample], min_nodes: int = MIN_NODES, *, varies_by_pair: bool = False
) -> Learned:
    """The healthy figure, or why there is none. `varies_by_pair`: speed depends on partners."""
    votes = _votes([sample for sample in samples if sample.busbw > 0 and sample.nodes])
    near, notes = _highest_credible(votes)
    found = len(_nodes(near))
    if found < min_nodes:
        missing = min_nodes - found
        notes.append(f"Usable runs cover {found} of {min_nodes} nodes needed: {missing} missing.")
        return Learned(None, missing, tuple(notes))

    level = _highest_supported(near)
    busbw, spread = _centre(level)
    # Few runs often overstate the spread, and a wide tolerance hides faults for good.
    needed = _TOLERANCE_IN_SPREADS * spread / (1 + len(level) ** -0.5)
    lower = [vote for vote in near if vote.busbw < level[0].busbw]
    higher = [vote for vote in near if vote.busbw > level[-1].busbw]
    if faster := _possibly_healthy(higher, near, busbw):
        notes.append(
            f"Most runs are near {busbw:.1f} GB/s, but {some_of(_nodes(faster), 8)} reached "
            f"{_centre(faster)[0]:.1f}. Either that was a freak or the rest are slow, and there "
            "are too few runs to tell. Measure again, with more nodes or in other groups."
        )
        return Learned(None, 0, tuple(notes))
    reach_it = _nodes(level)
    by_pairing = [vote for vote in lower if reach_it.issuperset(vote.sample.nodes)]
    if varies_by_pair and _weight(by_pairing) >= 0.15 * _weight(near):
        low, low_spread = _centre(by_pairing)
        needed = max(needed, 1 - low / busbw + _TOLERANCE_IN_SPREADS * low_spread)
        notes.append(
            f"The same nodes give {low:.1f} GB/s with some partners and {busbw:.1f} with others; "
            "the tolerance allows for both."
        )
        level = by_pairing + level
        lower = [vote for vote in lower if not reach_it.issuperset(vote.sample.nodes)]
    if lower:
        slow = _nodes(lower) - reach_it
        notes.append(
            _left_out(lower, busbw) + (f" In no faster run: {some_of(slow, 8)}." if slow else "")
        )
    if higher:
        notes.append(_left_out(higher, busbw))
    if len(level) == 1:
        notes.append("The figure rests on one run, so its spread is not known.")
    tolerance = min(max(needed, MIN_TOLERANCE), MAX_TOLERANCE)
    if tolerance > _WIDE_TOLERANCE and len(level) < _FEW_RUNS:
        slowest = _nodes(vote for vote in level if vote.busbw < busbw * (1 - MIN_TOLERANCE))
        notes.append(
            f"The tolerance of {tolerance:.1%} is wide, and {count_runs(level)} cannot tell noise "
            "from slow nodes."
            + (f" Before approving, check {some_of(slowest, 8)}." if slowest else "")
        )
    evidence = tuple(vote.sample for vote in level)
    return Learned(Figure(busbw, spread, tolerance, evidence), 0, tuple(notes))


def size_curve(tables: Sequence[tuple[Sample, Sequence[Row]]]) -> tuple[SizePoint, ...]:
    """The figure, spread and time at every size that the runs measured."""
    weights = {vote.sample: vote.weight for vote in _votes([sample for sample, _ in tables])}
    speeds: defaultdict[int, list[_Vote]] = defaultdict(list)
    times: defaultdict[int, list[_Vote]] = defaultdict(list)
    for sample, rows in tables:
        for row in rows:
            if row.size_bytes and (halves := row.halves):
                vote = _Vote(fmean([half.busbw for half in halves]), weights[sample], sample)
                speeds[row.size_bytes].append(vote)
                times[row.size_bytes].append(
                    vote._replace(busbw=fmean([half.time_us for half in halves]))
                )
    return tuple(
        SizePoint(size, round(busbw, 3), round(spread, 5), round(_centre(times[size])[0], 2))
        for size in sorted(speeds)
        for busbw, spread in [_centre(speeds[size])]
    )


def _votes(samples: Sequence[Sample]) -> list[_Vote]:
    """A vote for each run, slowest first, weighted so that every node counts once."""
    runs_of = Counter(node for sample in samples for node in sample.nodes)
    return sorted(
        _Vote(sample.busbw, sum(1 / runs_of[node] for node in sample.nodes), sample)
        for sample in samples
    )


def _highest_credible(votes: list[_Vote]) -> tuple[list[_Vote], list[str]]:
    """The runs within 20% of the highest level that is more than an outlier, and notes."""
    if not votes:
        return [], []
    total = _weight(votes)
    above: list[_Vote] = []
    for level in _levels(votes):
        top = _centre(level)[0]
        above = [vote for vote in above if vote.busbw <= top * FAR_APART] + level
        if _credible(above, total):
            break
    else:
        top = _centre(votes)[0]
    near = [vote for vote in votes if top / FAR_APART <= vote.busbw <= top * FAR_APART]
    if not near:  # the median fell between two runs that are far apart
        near, top = votes[-1:], votes[-1].busbw
    notes = []
    if outliers := [vote for vote in votes if vote.busbw > top * FAR_APART]:
        notes.append(_left_out(outliers, top))
    if slow := [vote for vote in votes if vote.busbw < top / FAR_APART]:
        notes.append(
            f"There are two levels more than 20% apart: {count_runs(slow)} near "
            f"{_centre(slow)[0]:.1f} GB/s and {count_runs(near)} near {top:.1f}. "
            "The slow level is not proposed."
            if _credible(slow, total)
            else _left_out(slow, top)
        )
    return near, notes


def _credible(votes: list[_Vote], total: float) -> bool:
    share = _weight(votes) / total
    return share > 0.3 or (share >= 0.05 and _groups(votes) >= 3)


def _highest_supported(votes: list[_Vote]) -> list[_Vote]:
    share = _SUPPORT[min(len(votes[0].sample.nodes), len(_SUPPORT)) - 1]
    needed, groups = share * _weight(votes), 2 if _groups(votes) > 3 else 1

    def supported(level: list[_Vote]) -> bool:
        return _weight(level) >= needed and _groups(level) >= groups

    level = next(filter(supported, _levels(votes)), votes)
    upper = _upper_cluster(level)
    return upper if upper and supported(upper) else level


def _possibly_healthy(higher: list[_Vote], votes: list[_Vote], busbw: float) -> list[_Vote]:
    """The slightly faster runs, if they could be all the healthy groups of a faulty fleet."""
    least, most = _A_LITTLE_FASTER
    faster = [vote for vote in higher if least <= vote.busbw / busbw <= most]
    chance = _HEALTHY_SHARE ** min(len(votes[0].sample.nodes), len(_SUPPORT))
    expected = chance * _groups(votes)
    return faster if _groups(faster) >= expected - 3 * sqrt(expected * (1 - chance)) else []


def _upper_cluster(votes: list[_Vote]) -> list[_Vote]:
    """The runs above a clear gap in a level, if any. With few runs, a level can span two."""
    count = len(votes)
    if count < 6:
        return []
    figures = [vote.busbw for vote in votes]
    sums = list(accumulate(figures))

    def distance(cut: int) -> float:
        return (sums[-1] - sums[cut - 1]) / (count - cut) - sums[cut - 1] / cut

    cut = max(range(1, count), key=lambda cut: cut * (count - cut) * distance(cut) ** 2)
    between = cut * (count - cut) * distance(cut) ** 2 / count**2
    # Cutting one bell curve in two explains 64% of its variance.
    clear = between > 0.8 * pvariance(figures) and distance(cut) > 0.035 * figures[cut]
    return votes[cut:] if clear else []


def _levels(votes: list[_Vote]) -> Iterable[list[_Vote]]:
    """Clusters, from the fastest down. Each grows from its top until its own spread bounds it."""
    figures = [vote.busbw for vote in votes]
    end = len(votes)
    while end:
        bounds, seen = (end - 1, end), set()
        while bounds not in seen:
            seen.add(bounds)
            centre, spread = _centre(votes[slice(*bounds)])
            reach = centre * min(max(_LEVEL_IN_SPREADS * spread, MIN_TOLERANCE), MAX_TOLERANCE)
            bounds = (
                bisect_left(figures, centre - reach, 0, end),
                bisect_right(figures, centre + reach, 0, end),
            )
        yield from _levels(votes[bounds[1] : end])  # what it left behind as it moved down
        yield votes[slice(*bounds)]
        end = bounds[0]


def _centre(votes: Sequence[_Vote]) -> tuple[float, float]:
    """The median, and the robust standard deviation as a fraction of it."""
    median = _median([(vote.busbw, vote.weight) for vote in votes])
    deviation = _median([(abs(vote.busbw - median), vote.weight) for vote in votes])
    return median, _MAD_TO_DEVIATION * deviation / median if median else 0.0


def _median(weighted: list[tuple[float, float]]) -> float:
    weighted.sort()
    sums = list(accumulate(weight for _, weight in weighted))
    half = sums[-1] / 2
    low, high = bisect_left(sums, half * (1 - 1e-9)), bisect_right(sums, half * (1 + 1e-9))
    return (weighted[low][0] + weighted[high][0]) / 2


def _weight(votes: Iterable[_Vote]) -> float:
    return sum(vote.weight for vote in votes)


def _nodes(votes: Iterable[_Vote]) -> set[str]:
    return {node for vote in votes for node in vote.sample.nodes}


def _groups(votes: Iterable[_Vote]) -> int:
    return len({frozenset(vote.sample.nodes) for vote in votes})


def count_runs(counted: Sized) -> str:
    return "1 run" if len(counted) == 1 else f"{len(counted)} runs"


def _left_out(votes: Sequence[_Vote], busbw: float) -> str:
    theirs = _centre(votes)[0]
    side = "above" if theirs > busbw else "below"
    return (
        f"Left out {count_runs(votes)} near {theirs:.1f} GB/s, "
        f"{abs(theirs / busbw - 1):.0%} {side} the healthy level."
    )
