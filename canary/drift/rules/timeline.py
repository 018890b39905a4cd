"""One series of one cell over time, reduced to what a chart shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from canary.drift.rules import software, table
from canary.drift.rules.nights import Nights
from canary.drift.rules.robust import group_quantiles
from canary.drift.rules.wording import software_change
from canary.model.baselines import Baseline
from canary.model.drift import Drift, DriftState, Extent, Grouping
from canary.model.runs import SeriesKey

_MOST_TRACES = 3
_MOST_UPGRADES = 6
_TRACED = (Extent.RAIL, Extent.NODE, Extent.PORT)


class Point(NamedTuple):
    at: datetime
    median: float
    low: float  # a tenth of the night's runs were slower
    high: float  # and a tenth were faster
    runs: int


class SoftwareMark(NamedTuple):
    at: datetime
    change: str
    nodes: int


@dataclass(frozen=True, slots=True)
class Timeline:
    key: SeriesKey
    baseline: Baseline | None
    floor: float | None
    reference: float  # the baseline, or else the level of the first nights
    now: table.DriftRow
    points: list[Point]
    upgrades: list[SoftwareMark]
    traces: dict[str, list[tuple[datetime, float]]]  # the rails and ports that are drifting


def timeline(nights: Nights, drifts: Sequence[Drift]) -> Timeline:
    history = nights.history
    quantiles = [
        nights.reference
        * np.exp(group_quantiles(nights.night, nights.values, nights.count, share, exact=True))
        for share in (0.5, 0.1, 0.9)
    ]
    runs = np.bincount(nights.night)
    points = [
        Point(nights.start_of(night), median, low, high, int(runs[night]))
        for night in np.flatnonzero(nights.swept(nights.everything)).tolist()
        for median, low, high in [(round(float(column[night]), 2) for column in quantiles)]
    ]
    widest = sorted(software.upgrades(nights), key=lambda upgrade: -len(upgrade.node))
    upgrades = [
        SoftwareMark(
            nights.start_of(int(nights.member_night[upgrade.first_new[0]])),
            software_change(upgrade.name, upgrade.before, upgrade.after),
            len(set(upgrade.node.tolist())),
        )
        for upgrade in widest[:_MOST_UPGRADES]
    ]
    traced = [
        drift
        for drift in drifts
        if drift.key == history.key and drift.extent in _TRACED and drift.state is DriftState.OPEN
    ]
    return Timeline(
        key=history.key,
        baseline=nights.baseline,
        floor=history.floor,
        reference=nights.reference,
        now=table.rows([nights], Grouping.CELL)[0],
        points=points,
        upgrades=sorted(upgrades),
        traces=dict(_trace(nights, drift) for drift in traced[:_MOST_TRACES]),
    )


def _trace(nights: Nights, drift: Drift) -> tuple[str, list[tuple[datetime, float]]]:
    node = drift.nodes[0] if drift.nodes else None
    (row,) = table.rows([nights], Grouping.CELL, drift.rail or None, node)
    name = " ".join(filter(None, (node, drift.rail and f"rail {drift.rail}")))
    return name, [(at, round(nights.reference * (1 + change), 2)) for at, _, change in row.nights]
