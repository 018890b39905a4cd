"""A history arranged by night, and the level that its healthy runs reach on each."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from statistics import NormalDist

import numpy as np

from canary.drift.rules.robust import MEDIAN_TO_MEAN_ERROR, deviation, group_quantiles, median
from canary.model.baselines import MIN_TOLERANCE, Baseline
from canary.model.history import Floats, History, Ints, Mask

DAY_S = 86_400
_LEAST_NOISE = 0.001
_FAST_QUANTILE = 0.8
_SLOW_IN_DEVIATIONS = 4
_REFERENCE_NIGHTS = 5
# The lower quartile of the distance between two draws, in standard deviations.
_QUARTILE_OF_DISTANCE = NormalDist(sigma=2**0.5).inv_cdf(0.625)


@dataclass(frozen=True, slots=True)
class Levels:
    """One figure for each night that has any."""

    night: Ints
    level: Floats
    error: Floats  # the standard error
    support: Floats  # how many independent measurements stand behind it


class Nights:
    """A series by night. Values are log ratios to `reference`, so that changes add up."""

    def __init__(self, history: History, baseline: Baseline | None) -> None:
        self.history, self.baseline = history, baseline
        self._night_starts_at = _quietest_time_of_day(history.at)
        day = self.day_of(history.at)
        opens_night = np.diff(day, prepend=day[0] - 1) > 0
        self.night: Ints = np.cumsum(opens_night) - 1  # of each run; nights without runs have none
        self.starts: Ints = history.at[opens_night]
        self.days: Floats = (day[opens_night] - day[0]).astype(np.float64)
        self.count = len(self.starts)
        first_nights = history.busbw[self.night < _REFERENCE_NIGHTS]
        self.reference = baseline.busbw if baseline else median(first_nights)
        self.values: Floats = np.log(history.busbw / self.reference)
        self.everything: Mask = np.ones(len(history.at), dtype=np.bool_)
        self.node_count, self.rail_count = len(history.node.names), len(history.rail.names)
        self.member_night: Ints = self.night[history.run]
        # A member's port, or just its node where the series has no rails.
        self.port: Ints = history.node.codes * self.rail_count + history.rail.codes[history.run]
        self.width: Ints = np.bincount(history.run, minlength=len(history.at))

    @property
    def limit(self) -> float | None:
        limits = (self.baseline.limit if self.baseline else None, self.history.floor)
        return max(filter(None, limits), default=None)

    def day_of(self, at: Ints) -> Ints:
        return (at - self._night_starts_at) // DAY_S

    def start_of(self, night: int) -> datetime:
        return datetime.fromtimestamp(int(self.starts[night]), UTC)

    def busbw(self, value: float) -> float:
        return float(self.reference * np.exp(value))

    def members_in(self, members: Mask) -> Ints:
        """For each run, how many of its members are among these."""
        return np.bincount(self.history.run[members], minlength=len(self.night))

    @cached_property
    def noise(self) -> float:
        """How much one port's figure varies from a run to the next."""
        order = np.argsort(self.port, kind="stable")
        same_port = np.diff(self.port[order]) == 0
        distances = np.abs(np.diff(self.values[self.history.run[order]]))[same_port]
        if not len(distances):
            distances = np.abs(np.diff(self.values))
        # The lower quartile holds even where most runs have a faulty member.
        quartile = float(np.quantile(distances, 0.25)) if len(distances) else 0.0
        return max(quartile / _QUARTILE_OF_DISTANCE, _LEAST_NOISE)

    def healthy(self, values: Floats, runs: Mask) -> Mask:
        """Those of the runs that are not far under the fast ones of their night and rail."""
        group = self.night * self.rail_count + self.history.rail.codes
        groups = self.count * self.rail_count
        fast = group_quantiles(group[runs], values[runs], groups, _FAST_QUANTILE)
        spread = max(self.noise, self.baseline.spread if self.baseline else 0.0)
        lowest: Floats = fast[group] - max(_SLOW_IN_DEVIATIONS * spread, MIN_TOLERANCE)
        return runs & (values > lowest)

    def levels(self, values: Floats, among: Mask, healthy: Mask) -> Levels:
        runs = among & healthy
        night, chosen = self.night[runs], values[runs]
        level = group_quantiles(night, chosen, self.count)
        support = self._support(runs) * self.swept(among)
        kept = np.flatnonzero(support)
        spread = max(self.noise, deviation(chosen - level[night]))
        factor = np.where(support[kept] > 2, MEDIAN_TO_MEAN_ERROR, 1.0)
        error = factor * spread / np.sqrt(support[kept])
        # Whole nights differ too, as the fabric's load does. No number of runs averages that out.
        between = deviation(np.diff(level[kept])) ** 2 / 2 - median(error**2)
        if len(kept) > 5 and between > 0:
            error = np.sqrt(error**2 + between)
        return Levels(kept, level[kept], np.maximum(error, _LEAST_NOISE), support[kept])

    def swept(self, runs: Mask) -> Mask:
        """For each night, False if it only retested one node in a cell that has full sweeps."""
        run_count = np.bincount(self.night[runs], minlength=self.count)
        of_one_node = self._visits(runs).max(axis=1, initial=0) > 0.7 * run_count
        is_exception = run_count[of_one_node].sum() < 0.75 * run_count.sum()
        swept: Mask = ~(of_one_node & is_exception)
        return swept

    def _support(self, runs: Mask) -> Floats:
        """Independent measurements in each night. Runs on the same nodes count once."""
        named = np.bincount(self.night[runs & (self.width > 0)], minlength=self.count)
        nameless = np.bincount(self.night[runs], minlength=self.count) - named
        visits = self._visits(runs)
        width = np.maximum(visits.sum(axis=1) / np.maximum(named, 1), 1)
        support: Floats = np.count_nonzero(visits, axis=1) / width + nameless
        return support

    def _visits(self, runs: Mask) -> Ints:
        """How many of the runs each node was in, by night and node."""
        members = runs[self.history.run]
        cells = self.member_night[members] * self.node_count + self.history.node.codes[members]
        visits = np.bincount(cells, minlength=self.count * self.node_count)
        return visits.reshape(self.count, self.node_count)


def _quietest_time_of_day(at: Ints) -> int:
    """The second of the day at which to split nights, so a sweep over midnight stays whole."""
    per_hour = np.bincount(at % DAY_S // 3600, minlength=24)
    around = sum(np.roll(per_hour, shift) for shift in range(-2, 4))
    quietest = int(np.argmin(around))
    return quietest * 3600 if np.min(around) < len(at) / 20 else 0
