"""Changes of single ports and nodes.

A run is as slow as its slowest member. So the clearest change is explained first, and its slow runs
are then left out when its partners are examined.
"""

from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from canary.drift.rules import software
from canary.drift.rules.describe import describe
from canary.drift.rules.merging import DATING_SLACK, merge
from canary.drift.rules.nights import Levels, Nights
from canary.drift.rules.robust import group_quantiles, median
from canary.drift.rules.shape import Change, Thresholds, fit, terms
from canary.drift.rules.software import Upgrade
from canary.model.drift import Drift, DriftKind, Extent
from canary.model.history import Floats, Ints, Mask

# A cell has over a thousand ports, so the threshold must be high to keep chance out.
_CHI_SQUARED = 34
_WORTH_A_FIT = 20
_FEWEST_NIGHTS = 5
_CLIP_IN_DEVIATIONS = 3
_WELL_COVERED = 16
_RUNS_APART = 3
_UPPER_QUARTILE_OF_DISTANCE = NormalDist(sigma=2**0.5).inv_cdf(0.875)


class Ports:
    def __init__(
        self, nights: Nights, explained: Floats, upgrades: list[Upgrade], least: float
    ) -> None:
        self._nights, self._upgrades = nights, upgrades
        self._minimum = Thresholds(_CHI_SQUARED, _FEWEST_NIGHTS, least)
        self._count = nights.node_count * nights.rail_count
        self._run = nights.history.run
        self._residual = _less_common_noise(nights, nights.values - explained)
        self._blamed: Mask = np.zeros(len(self._run), dtype=np.bool_)  # members
        self._usable = self._without_faulty_partners()

    def drifts(self) -> list[Drift]:
        found = [drift for port in self._suspects() for drift in self._examine(port)]
        return merge(found, self._nights.rail_count)

    def _without_faulty_partners(self) -> Mask:
        nights = self._nights
        at_best = group_quantiles(nights.port, self._residual[self._run], self._count, 0.75)
        faulty = at_best[nights.port] < -_CLIP_IN_DEVIATIONS * nights.noise
        usable: Mask = faulty | (nights.members_in(faulty) == 0)[self._run]
        return usable

    def _suspects(self) -> list[int]:
        """The ports worth fitting, clearest first, from trying every step and bend on all."""
        nights, usable = self._nights, self._usable
        cells = (nights.port * nights.count + nights.member_night)[usable]
        values = self._residual[self._run[usable]]
        usual = group_quantiles(nights.port[usable], values, self._count)
        grid = group_quantiles(cells, values, self._count * nights.count).reshape(self._count, -1)
        weight = (~np.isnan(grid)).astype(np.float64)
        limit = _CLIP_IN_DEVIATIONS
        score = np.nan_to_num((grid - usual[:, None]) / nights.noise).clip(-limit, limit)
        measured = np.maximum(weight.sum(axis=1, keepdims=True), 1)
        score = (score - score.sum(axis=1, keepdims=True) / measured) * weight
        shapes = terms(nights.days).T
        norms = weight @ shapes**2 - (weight @ shapes) ** 2 / measured
        gains = ((score @ shapes) ** 2 / np.maximum(norms, 0.5)).max(axis=1)
        return [port for port in np.argsort(-gains).tolist() if gains[port] > _WORTH_A_FIT]

    def _examine(self, port: int) -> Iterator[Drift]:
        nights = self._nights
        members = np.flatnonzero((nights.port == port) & self._usable)
        members = members[~self._blamed[members]]
        runs = self._run[members]
        shape = fit(self._levels(runs), nights.days, self._minimum)
        slow_nights = shape.fitted < shape.fitted.max() - self._minimum.change / 2
        for change in shape.changes:
            if not self._shows_in_raw_figures(runs, change):
                continue
            slow = runs[slow_nights[nights.night[runs]]]
            ports = self._slow_ports(port, slow, slow_nights, shape.fitted.max())
            if not ports:
                continue
            self._blamed |= np.isin(self._run, slow)
            taken_out = (nights.values - self._residual)[runs]
            earlier = taken_out[nights.night[runs] <= max(change.first - 1, nights.night[runs[0]])]
            before, now = change.before + earlier[-1], shape.fitted[-1] + taken_out[-1]
            yield self._drift(ports, members, change, before, now)

    def _levels(self, runs: Ints) -> Levels:
        nights = self._nights
        level = group_quantiles(nights.night[runs], self._residual[runs], nights.count)
        night = np.flatnonzero(~np.isnan(level))
        # A port that is slow now and then has not drifted, so it is held to its own noise.
        jumps = np.abs(np.diff(level[night]))
        own = float(np.quantile(jumps, 0.75)) / _UPPER_QUARTILE_OF_DISTANCE if len(jumps) else 0
        error = own if own > 2 * nights.noise else nights.noise
        return Levels(night, level[night], np.full(len(night), error), np.ones(len(night)))

    def _shows_in_raw_figures(self, runs: Ints, change: Change) -> bool:
        """False for a port that seems to have changed only because its cell did."""
        night, raw = self._nights.night[runs], self._nights.values[runs]
        before = raw[night <= change.first + 2 * (change.kind is DriftKind.TREND) - 1]
        after = raw[night >= change.last - 4 * (change.kind is DriftKind.TREND)]
        moved = median(after[:_FEWEST_NIGHTS]) - median(before[-2 * _FEWEST_NIGHTS :])
        return not moved / change.size < 1 / 3

    def _slow_ports(self, port: int, slow: Ints, slow_nights: Mask, healthy: float) -> list[int]:
        """The port and any partners inseparable from it. Empty if a partner explains the loss."""
        nights, at_fault = self._nights, [port]
        in_slow = np.isin(self._run, slow)
        shared = np.bincount(nights.port[in_slow], minlength=self._count)
        shared[port] = 0
        halfway = (median(self._residual[slow]) + healthy) / 2
        for partner in np.flatnonzero(shared > len(slow) / 2).tolist():
            its_runs = self._run[(nights.port == partner) & slow_nights[nights.member_night]]
            ours, theirs = np.setdiff1d(slow, its_runs), np.setdiff1d(its_runs, slow)
            if len(ours) >= _RUNS_APART:
                if median(self._residual[ours]) > halfway:
                    return []
            elif len(theirs) < _RUNS_APART:
                at_fault.append(partner)
            elif median(self._residual[theirs]) < halfway:
                return []
        return sorted(at_fault)

    def _drift(
        self, ports: list[int], members: Ints, change: Change, before: float, now: float
    ) -> Drift:
        nights, history = self._nights, self._nights.history
        nodes = [port // nights.rail_count for port in ports]
        rail = history.rail.names[ports[0] % nights.rail_count]
        extent = Extent.PARTNERS if len(ports) > 1 else Extent.PORT if rail else Extent.NODE
        among = np.isin(np.arange(nights.node_count), nodes)
        slack = DATING_SLACK[DriftKind.STEP]
        around = (change.first - slack, change.last + slack)
        is_step = change.kind is DriftKind.STEP
        return replace(
            describe(nights, change, extent, before, now),
            nodes=tuple(history.node.names[node] for node in nodes),
            rail=rail,
            leaf=history.leaf.names[history.leaf.codes[members[-1]]] if len(ports) == 1 else "",
            software=software.changed(nights, self._upgrades, *around, among) if is_step else {},
        )


def _less_common_noise(nights: Nights, residual: Floats) -> Floats:
    levels = nights.levels(residual, nights.everything, nights.healthy(residual, nights.everything))
    common = np.zeros(nights.count)
    common[levels.night] = np.where(levels.support >= _WELL_COVERED, levels.level, 0)
    return residual - common[nights.night]
