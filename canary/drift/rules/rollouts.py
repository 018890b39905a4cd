"""Measures a staged rollout by comparing the nodes that have it with those that do not.

Each node is set against its own earlier self, and each night against the nodes without the
change. So neither a node that was always slow nor a night that was slow for all is its effect.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from canary.drift.rules.describe import describe
from canary.drift.rules.nights import Nights
from canary.drift.rules.robust import MEDIAN_TO_MEAN_ERROR, deviation, group_quantiles, median
from canary.drift.rules.shape import Change
from canary.drift.rules.software import Upgrade
from canary.model.drift import Drift, DriftKind, Extent
from canary.model.history import Floats, Ints, Mask

_FEWEST_NODES = 3
_FEWEST_RUNS = 6
_FEWEST_NIGHTS = 2
_FEWEST_CONTROLS = 2  # runs in a night
_SURE_IN_ERRORS = 5
_RECENT_NIGHTS = 3


@dataclass(frozen=True, slots=True)
class Rollouts:
    drifts: list[Drift]
    effect: Floats  # on each run
    unexplained: list[Upgrade]  # those whose effect could be neither shown nor ruled out


class _Effect(NamedTuple):
    size: float
    error: float


class _Exposure:
    """Which members ran before, and which with, an upgrade."""

    def __init__(self, nights: Nights, upgrade: Upgrade) -> None:
        history = nights.history
        versions, codes = history.software[upgrade.name]
        self.nodes, first_move = np.unique(upgrade.node, return_index=True)
        self.moved_at: Ints = np.full(nights.node_count, len(codes))
        self.moved_at[self.nodes] = upgrade.first_new[first_move]
        had = np.full(nights.node_count, -1)
        had[self.nodes] = codes[upgrade.last_old[first_move]]
        self.since_move: Mask = np.arange(len(codes)) >= self.moved_at[history.node.codes]
        self.on_it: Mask = codes == versions.index(upgrade.after)
        self.before: Mask = ~self.since_move & (codes == had[history.node.codes])
        # A later version keeps the effect; going back to the old one ends it.
        has = nights.members_in(self.on_it | (self.since_move & (codes != had[history.node.codes])))
        self.any: Mask = has > 0
        self.all: Mask = self.any & (has == nights.width)


def compare(nights: Nights, upgrades: list[Upgrade], least: float) -> Rollouts:
    drifts, unexplained = [], []
    effect, waiting = np.zeros(len(nights.values)), list(upgrades)
    while waiting:
        upgrade = waiting.pop(0)
        exposure = _Exposure(nights, upgrade)
        found = _effect(nights, nights.values - effect, exposure)
        if found and abs(found.size) >= max(least, _SURE_IN_ERRORS * found.error):
            companions = [other for other in waiting if _came_with(other, exposure)]
            waiting = [other for other in waiting if other not in companions]
            drifts.append(_drift(nights, [upgrade, *companions], exposure, found.size, least))
            # A run is as slow as its slowest member.
            effect += found.size * (exposure.any if found.size < 0 else exposure.all)
        elif found is None or abs(found.size) + 2 * found.error >= least:
            unexplained.append(upgrade)
    return Rollouts(drifts, effect, unexplained)


def _effect(nights: Nights, values: Floats, exposure: _Exposure) -> _Effect | None:
    """The upgrade's effect. None if there were never enough nodes both with and without it."""
    history = nights.history
    control = ~exposure.any & (nights.width > 0)
    control_runs = np.bincount(nights.night[control], minlength=nights.count)
    comparable = (control_runs >= _FEWEST_CONTROLS)[nights.night]
    if np.count_nonzero(np.bincount(nights.night[comparable & exposure.any])) < _FEWEST_NIGHTS:
        return None
    control = nights.healthy(values, control)
    level = group_quantiles(nights.night[control], values[control], nights.count)
    relative = (values - level[nights.night])[history.run]

    def by_node(members: Mask) -> Floats:
        return group_quantiles(history.node.codes[members], relative[members], nights.node_count)

    before = exposure.before & (comparable & ~exposure.any)[history.run]
    # Runs whose members all have it show a gain as well as a loss. Early on there are too few.
    for exposed in (exposure.all, exposure.any):
        after = exposure.on_it & (comparable & exposed)[history.run]
        changes = by_node(after) - by_node(before)
        changes = changes[~np.isnan(changes)]
        runs = np.bincount(nights.night[nights.members_in(after) > 0], minlength=nights.count)
        enough = runs.sum() >= _FEWEST_RUNS and np.count_nonzero(runs) >= _FEWEST_NIGHTS
        if enough and len(changes) >= _FEWEST_NODES:
            counts = (runs.sum(), control_runs[runs > 0].sum(), nights.members_in(before).sum())
            of_runs = nights.noise * sum(1 / count for count in counts) ** 0.5
            of_nodes = deviation(changes) / len(changes) ** 0.5
            return _Effect(median(changes), MEDIAN_TO_MEAN_ERROR * max(of_runs, of_nodes))
    return None


def _came_with(other: Upgrade, exposure: _Exposure) -> bool:
    together = np.count_nonzero(exposure.moved_at[other.node] == other.first_new)
    return bool(together > max(len(exposure.nodes), len(other.node)) / 2)


def _drift(
    nights: Nights, upgrades: list[Upgrade], exposure: _Exposure, size: float, least: float
) -> Drift:
    history = nights.history
    first = int(nights.member_night[upgrades[0].first_new[0]])
    before = _latest_level(
        nights, (nights.members_in(exposure.before) > 0) & (nights.night <= first)
    )
    moved = nights.members_in(exposure.since_move)
    now = _latest_level(nights, moved > 0 if size < 0 else (moved > 0) & (moved == nights.width))
    recovered = bool(np.sign(size) * (now - before) < least / 2)
    change = Change(DriftKind.STEP, first, first, True, before, size, recovered)
    return replace(
        describe(nights, change, Extent.ROLLOUT, before, now),
        nodes=tuple(history.node.names[node] for node in exposure.nodes),
        nodes_without=nights.node_count - len(set(history.node.codes[exposure.on_it].tolist())),
        software={upgrade.name: (upgrade.before, upgrade.after) for upgrade in upgrades},
    )


def _latest_level(nights: Nights, runs: Mask) -> float:
    measured = np.flatnonzero(np.bincount(nights.night[runs]))[-_RECENT_NIGHTS:]
    if not len(measured):
        return 0.0
    recent = runs & (nights.night >= measured[0])
    recent[np.flatnonzero(runs)[-2 * _FEWEST_RUNS :]] = True
    return median(nights.values[nights.healthy(nights.values, recent)])
