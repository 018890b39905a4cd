"""Describes a series of nightly levels by the fewest steps and bends that fit it.

This is weighted least squares with stepwise selection. A step or a bend is added at the night
where it explains most, and stays only while it lowers chi-squared by more than a threshold.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from canary.drift.rules.nights import Levels
from canary.model.drift import DriftKind
from canary.model.history import Floats, Ints, Mask

_MOST_TERMS = 12
_OUTLIER_IN_ERRORS = 4
_SHORTEST_TREND = 5  # nights
_ONE_STEP_WITHIN = 2  # nights: a change that takes this long to reach everyone is still one step


class Thresholds(NamedTuple):
    chi_squared: float
    support: float  # independent measurements on each side of a step, from two nights at least
    change: float


@dataclass(frozen=True, slots=True)
class Change:
    kind: DriftKind
    first: int  # the first night that shows it
    last: int  # the night on which it was complete
    dated: bool
    before: float
    size: float
    recovered: bool = False
    daily: float | None = None  # of a trend that has not ended


@dataclass(frozen=True, slots=True)
class LevelFit:
    fitted: Floats  # for every night, measured or not
    changes: tuple[Change, ...] = ()


def terms(days: Floats) -> Floats:
    """A row for a step at each night, then a row for a bend at each."""
    elapsed = days[None, :] - days[:, None]
    return np.vstack([elapsed >= 0, np.maximum(elapsed, 0)])


def fit(levels: Levels, all_days: Floats, minimum: Thresholds) -> LevelFit:
    if not len(levels.night):
        return LevelFit(np.zeros(len(all_days)))
    keep = _without_lone_outliers(levels, minimum)
    night, level, support = levels.night[keep], levels.level[keep], levels.support[keep]
    days, weight = all_days[night], 1 / levels.error[keep]
    candidates = terms(days)
    allowed = _allowed(support, minimum)
    chosen = _select(candidates * weight, level * weight, weight, minimum.chi_squared, allowed)
    design = np.vstack([np.ones(len(days)), candidates[chosen]])
    solution = np.linalg.lstsq((design * weight).T, level * weight, rcond=None)[0]
    sizes = np.zeros(len(candidates))
    sizes[chosen] = solution[1:]
    fitted = solution @ design
    steps, bends = np.split(sizes, 2)
    found = [*_steps(steps, support, minimum), *_trends(bends, days)]
    changes = [
        _change(piece, night, fitted, minimum.change)
        for piece in sorted(found, key=lambda piece: piece.first)
        if abs(piece.size) >= minimum.change
    ]
    return LevelFit(np.interp(all_days, days, fitted), tuple(changes))


def _without_lone_outliers(levels: Levels, minimum: Thresholds) -> Mask:
    """The nights to keep: those near a running median, which follows any real step."""
    reach = max(2, ceil(minimum.support / float(np.median(levels.support)))) - 1
    count = len(levels.level)
    if count <= 2 * reach:
        return np.ones(count, dtype=np.bool_)
    running = np.median(sliding_window_view(levels.level, 2 * reach + 1), axis=1)
    distance = np.abs(levels.level - np.pad(running, reach, mode="edge"))
    keep: Mask = distance <= _OUTLIER_IN_ERRORS * levels.error
    return keep


def _allowed(support: Floats, minimum: Thresholds) -> Mask:
    nights_before = np.arange(len(support))
    nights_after = len(support) - nights_before
    before = np.cumsum(support) - support
    enough = np.minimum(before, support.sum() - before) >= minimum.support
    steps = enough & (np.minimum(nights_before, nights_after) >= 2)
    return np.concatenate([steps, nights_after > _SHORTEST_TREND])


def _select(
    candidates: Floats, level: Floats, constant: Floats, threshold: float, allowed: Mask
) -> list[int]:
    count = len(level)

    def best_beside(others: list[int]) -> tuple[int, float]:
        basis = np.linalg.qr(np.vstack([constant, candidates[others]]).T)[0]
        novel = candidates - (candidates @ basis) @ basis.T
        norms = (novel**2).sum(axis=1)
        possible = allowed & (norms > 1e-3)
        for bend in (term for term in others if term >= count):
            possible[max(count, bend - _SHORTEST_TREND + 1) : bend + _SHORTEST_TREND] = False
        gains = np.where(possible, (novel @ level) ** 2 / np.maximum(norms, 1e-3), 0)
        return int(gains.argmax()), float(gains.max())

    chosen: list[int] = []
    for _ in range(_MOST_TERMS):
        term, gain = best_beside(chosen)
        if gain < threshold:
            break
        chosen.append(term)
        # A new term changes the best place of the earlier ones, so each is chosen again.
        for _ in range(3 * len(chosen)):
            if chosen:
                term, gain = best_beside(chosen := chosen[1:])
                chosen += [term] if gain >= threshold else []
    return chosen


class _Piece(NamedTuple):
    kind: DriftKind
    first: int
    last: int
    size: float
    daily: float | None = None


def _steps(sizes: Floats, support: Floats, minimum: Thresholds) -> list[_Piece]:
    steps: list[_Piece] = []
    for at in np.flatnonzero(sizes).tolist():
        size = float(sizes[at])
        if steps and _are_one(steps[-1], at, size, support, minimum):
            earlier = steps.pop()
            first = earlier.first if earlier.size * (earlier.size + size) > 0 else at
            steps.append(_Piece(DriftKind.STEP, first, at, earlier.size + size))
        else:
            steps.append(_Piece(DriftKind.STEP, at, at, size))
    return steps


def _are_one(earlier: _Piece, at: int, size: float, support: Floats, minimum: Thresholds) -> bool:
    nights = at - earlier.last
    too_brief = nights < 2 or support[earlier.last : at].sum() < minimum.support
    return bool(too_brief or (nights <= _ONE_STEP_WITHIN and size * earlier.size > 0))


def _trends(bends: Floats, days: Floats) -> Iterator[_Piece]:
    """The trends. Stretches that slope the same way are one, unless the slope nearly ends."""
    knots, end = np.flatnonzero(bends).tolist(), len(days) - 1
    slopes, trend, previous = np.cumsum(bends), None, 0.0
    for first, last in zip(knots, [*knots[1:], end], strict=False):
        slope = float(slopes[first])
        size = slope * float(days[last] - days[first])
        if trend and previous and 1 / 4 < slope / previous < 10:
            first, size = trend.first, trend.size + size
        elif trend:
            yield trend
        trend = _Piece(DriftKind.TREND, first, last, size, slope if last == end else None)
        previous = slope
    if trend:
        yield trend


def _change(piece: _Piece, night: Ints, fitted: Floats, least: float) -> Change:
    is_step = piece.kind is DriftKind.STEP
    before = float(fitted[piece.first - 1 if is_step else piece.first])
    remaining = np.sign(piece.size) * (fitted[piece.last :] - before)
    return Change(
        kind=piece.kind,
        first=int(night[piece.first]),
        last=int(night[piece.last]),
        dated=piece.first > 0,
        before=before,
        size=piece.size,
        recovered=bool(len(remaining) > 1 and remaining[1:].min() < least / 2),
        daily=piece.daily,
    )
