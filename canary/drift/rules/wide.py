"""Changes of a whole cell, or of a whole rail of it."""

from dataclasses import dataclass, replace

import numpy as np

from canary.drift.rules import software
from canary.drift.rules.describe import describe
from canary.drift.rules.nights import Levels, Nights
from canary.drift.rules.robust import group_quantiles, median
from canary.drift.rules.rollouts import Rollouts
from canary.drift.rules.shape import Change, LevelFit, Thresholds, fit
from canary.model.drift import Drift, DriftKind, Extent
from canary.model.history import Floats, Mask

_CHI_SQUARED = 18
_SUPPORT = 4
_SURE_IN_ERRORS = 4
_NIGHTS_AROUND = 7


@dataclass(frozen=True, slots=True)
class Wide:
    drifts: list[Drift]
    explained: Floats  # of each run, by rollouts, its cell and its rail


def find(nights: Nights, rollouts: Rollouts, least: float) -> Wide:
    history = nights.history
    values = nights.values - rollouts.effect
    healthy = nights.healthy(values, nights.everything)
    by_rollouts = np.nan_to_num(
        group_quantiles(nights.night[healthy], rollouts.effect[healthy], nights.count)
    )

    def drifts_of(shape: LevelFit, beneath: Floats, rail: str) -> list[Drift]:
        return [
            replace(
                describe(
                    nights,
                    change,
                    Extent.RAIL if rail else Extent.CELL,
                    before=change.before + (beneath[change.first - 1] if change.dated else 0),
                    now=shape.fitted[-1] + beneath[-1],
                ),
                rail=rail,
                software=_software(nights, rollouts, change),
            )
            for change in shape.changes
        ]

    cell = _shape(nights, nights.levels(values, nights.everything, healthy), least)
    if not all(_is_on_most_rails(nights, values, healthy, change) for change in cell.changes):
        cell = LevelFit(np.zeros(nights.count))
    drifts = drifts_of(cell, by_rollouts, "")
    explained = cell.fitted[nights.night]
    residual = values - explained
    for code, rail in enumerate(history.rail.names if nights.rail_count > 1 else ()):
        on_rail = history.rail.codes == code
        shape = _shape(nights, nights.levels(residual, on_rail, healthy), least)
        drifts += drifts_of(shape, by_rollouts + cell.fitted, rail)
        explained[on_rail] += shape.fitted[nights.night[on_rail]]
    return Wide(drifts, explained + rollouts.effect)


def _shape(nights: Nights, levels: Levels, least: float) -> LevelFit:
    # With two groups a night, one port can move the level by as much as the ports differ.
    is_tiny = nights.width.max() > 1 and levels.support.max(initial=0) <= 2
    minimum = Thresholds(_CHI_SQUARED, _SUPPORT, least * (1.5 if is_tiny else 1))
    shape = fit(levels, nights.days, minimum)
    offset = _offset(nights, levels, float(shape.fitted[-1]), minimum)
    if offset and not any(c.size * offset.size > 0 and not c.recovered for c in shape.changes):
        return LevelFit(shape.fitted, (offset, *shape.changes))
    return shape


def _offset(nights: Nights, levels: Levels, now: float, minimum: Thresholds) -> Change | None:
    """A step for a steady distance from the baseline, so a loss older than the window counts."""
    if nights.baseline is None or len(levels.night) < 2 or levels.support.sum() < _SUPPORT:
        return None
    # A few nodes may differ from the baseline's nodes by chance, however often they are measured.
    of_nodes = nights.baseline.spread / float(levels.support.max()) ** 0.5
    error = max(of_nodes, float((1 / levels.error**2).sum()) ** -0.5)
    by_chance = min(_SURE_IN_ERRORS * error, nights.baseline.tolerance)
    # With few nights the fit cannot drop an outlier, so the recent median must agree too.
    recent = np.quantile(np.sign(now) * levels.level[-_NIGHTS_AROUND:], 0.5, method="lower")
    if abs(now) < max(minimum.change, by_chance) or recent < abs(now) / 3:
        return None
    return Change(DriftKind.STEP, int(levels.night[0]), int(levels.night[-1]), False, 0.0, now)


def _is_on_most_rails(nights: Nights, values: Floats, healthy: Mask, change: Change) -> bool:
    """True if most rails show the change. With few rails, one or two can move the median."""

    def between(first: int, last: int) -> Floats:
        runs = healthy & (nights.night >= first) & (nights.night <= last)
        return group_quantiles(nights.history.rail.codes[runs], values[runs], nights.rail_count)

    if change.kind is DriftKind.TREND:
        quarter = (change.last - change.first) // 4
        moved = between(change.last - quarter, change.last)
        moved -= between(change.first - _NIGHTS_AROUND, change.first + quarter)
    elif change.dated:
        moved = between(change.last, change.last + (1 if change.recovered else _NIGHTS_AROUND))
        moved -= between(change.first - _NIGHTS_AROUND, change.first - 1)
    else:
        moved = between(change.last - _NIGHTS_AROUND, change.last)
    moved = np.sign(change.size) * moved[~np.isnan(moved)]
    typical = median(moved[moved >= median(moved)])
    return len(moved) < 2 or bool(np.count_nonzero(moved < typical / 3) < len(moved) / 3)


def _software(nights: Nights, rollouts: Rollouts, change: Change) -> dict[str, tuple[str, str]]:
    if change.kind is not DriftKind.STEP or not change.dated:
        return {}
    node, night = nights.history.node.codes, nights.member_night
    before, after = (
        np.bincount(node[side], minlength=nights.node_count) > 0
        for side in (night < change.first, night >= change.first)
    )
    known = rollouts.unexplained
    return software.changed(nights, known, change.first - 1, change.last, before & after)
