"""The level of a history night by night, for a cell, a SKU, a topology, a rail or a node."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from canary.drift.rules.nights import Nights
from canary.drift.rules.robust import deviation, group_quantiles, median
from canary.model.drift import Grouping
from canary.model.history import Floats, Ints, Mask
from canary.model.runs import SeriesKey

_RECENT_NIGHTS = 3


class Subject(NamedTuple):
    """What a row is about. A field is None where the row spans several values of it."""

    sku: str
    key: SeriesKey | None
    cell: str | None = None
    rail: str | None = None
    node: str | None = None


@dataclass(frozen=True, slots=True)
class DriftRow:
    subject: Subject
    runs: int
    nodes: int
    coverage: float | None  # the share of its nodes' nights that have a run
    busbw: float | None  # of the latest nights; None where series are mixed
    baseline: float | None
    against_baseline: bool  # otherwise changes are against the history's own first nights
    change: float
    spread: float
    # One value for each night with runs.
    starts: Ints
    counts: Ints
    changes: Floats

    @property
    def nights(self) -> Iterator[tuple[datetime, int, float]]:
        columns = zip(
            self.starts.tolist(), self.counts.tolist(), self.changes.tolist(), strict=True
        )
        return ((datetime.fromtimestamp(at, UTC), runs, change) for at, runs, change in columns)


class _Part(NamedTuple):
    nights: Nights
    runs: Mask
    members: Mask


def rows(
    histories: Sequence[Nights], by: Grouping, rail: str | None = None, node: str | None = None
) -> list[DriftRow]:
    groups: dict[Subject, list[_Part]] = defaultdict(list)
    made = []
    for nights in histories:
        for subject, part in _parts(nights, by, rail, node):
            if subject.cell is None:
                groups[subject].append(part)
            else:
                made.append(_row(subject, [part]))
    return made + [_row(subject, parts) for subject, parts in groups.items()]


def _parts(
    nights: Nights, by: Grouping, rail: str | None, node: str | None
) -> Iterator[tuple[Subject, _Part]]:
    history, key = nights.history, nights.history.key
    subject = Subject(
        key.sku,
        None if by is Grouping.SKU else key,
        None if by in (Grouping.SKU, Grouping.TOPOLOGY) else history.cell,
    )
    for rail_name in _choices(history.rail.names, rail, each=by is Grouping.RAIL):
        on_rail = nights.everything
        if rail_name is not None:
            on_rail = history.rail.codes == history.rail.names.index(rail_name)
        for node_name in _choices(history.node.names, node, each=by is Grouping.NODE):
            runs, members = on_rail, on_rail[history.run]
            if node_name is not None:
                members &= history.node.codes == history.node.names.index(node_name)
                runs = nights.members_in(members) > 0
            if runs.any():
                labelled = subject._replace(rail=rail_name or None, node=node_name)
                yield labelled, _Part(nights, runs, members)


def _choices(names: Sequence[str], only: str | None, *, each: bool) -> Sequence[str | None]:
    if only is not None:
        return [only] if only in names else []
    return names if each else [None]


def _row(subject: Subject, parts: Sequence[_Part]) -> DriftRow:
    first = parts[0].nights
    at = np.concatenate([nights.history.at[runs] for nights, runs, _ in parts])
    values = np.concatenate([nights.values[runs] for nights, runs, _ in parts])
    day = first.day_of(at)
    day -= day.min()
    counts = np.bincount(day)
    measured = np.flatnonzero(counts)
    levels = group_quantiles(day, values, len(counts), exact=True)
    starts = np.full(len(counts), at.max())
    np.minimum.at(starts, day, at)
    recent = day >= measured[-_RECENT_NIGHTS:][0]
    busbw = np.concatenate([nights.history.busbw[runs] for nights, runs, _ in parts])
    nodes, coverage = _coverage(parts)
    one_series = subject.key is not None
    return DriftRow(
        subject=subject,
        runs=len(at),
        nodes=nodes,
        coverage=coverage,
        busbw=median(busbw[recent]) if one_series else None,
        baseline=first.baseline.busbw if one_series and first.baseline else None,
        against_baseline=all(nights.baseline for nights, _, _ in parts),
        change=float(np.expm1(median(values[recent]))),
        spread=deviation(values - levels[day] if len(at) > 5 * len(measured) else values),
        starts=starts[measured],
        counts=counts[measured],
        changes=np.expm1(levels[measured]),
    )


def _coverage(parts: Sequence[_Part]) -> tuple[int, float | None]:
    names: set[str] = set()
    measured = possible = 0
    for nights, _, members in parts:
        node = nights.history.node.codes[members]
        present = np.flatnonzero(np.bincount(node))
        names.update(nights.history.node.names[code] for code in present)
        visits = np.bincount(node * nights.count + nights.member_night[members])
        measured += int(np.count_nonzero(visits))
        possible += len(present) * (int(nights.days[-1]) + 1)
    return len(names), measured / possible if possible else None
