"""Reads history, and says what changed in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from canary.drift.rules import wording
from canary.drift.rules.detect import by_urgency, find_drifts
from canary.drift.rules.nights import Nights
from canary.errors import UsageError
from canary.model.drift import Drift, Extent, OpenDrift
from canary.site import Site
from canary.store import baselines, history
from canary.store import drift as stored
from canary.store.database import Connection


@dataclass(frozen=True, slots=True)
class DriftFilter:
    since: datetime | None = None  # by default, `drift.window` before each cell's newest run
    cell: str | None = None
    sku: str | None = None
    topology: str | None = None
    rail: str | None = None
    node: str | None = None


@dataclass(frozen=True, slots=True)
class DriftSurvey:
    histories: list[Nights]
    drifts: list[Drift]
    newest_run_at: datetime | None


def survey(site: Site, where: DriftFilter | None = None) -> DriftSurvey:
    """The histories and drifts that match. Whole cells are analysed, and filtered afterwards."""
    where, now = where or DriftFilter(), site.clock.now()
    histories: list[Nights] = []
    drifts: list[Drift] = []
    with site.store.read() as connection:
        cells = stored.cells_with_runs(connection)
        if where.cell is not None:
            require_cell(where.cell, cells)
            cells = [where.cell]
        if where.node is not None:
            cells = [cell for cell in stored.cells_of_node(connection, where.node) if cell in cells]
            if not cells:
                raise UsageError(f"No run is of the node {where.node!r}", "See `canary runs list`.")
        ends = {cell: stored.newest_run_at(connection, cell, now) for cell in cells}
        for cell, until in ends.items():
            if until is None:
                continue
            since = where.since or until - site.config.drift.window
            read, found = analyse(site, connection, cell, since, until)
            histories += [nights for nights in read if _is_wanted(nights, where)]
            drifts += found
    shown = {(nights.history.cell, nights.history.key) for nights in histories}
    drifts = [d for d in drifts if (d.cell, d.key) in shown and _concerns(d, where)]
    newest = max(filter(None, ends.values()), default=None)
    return DriftSurvey(histories, sorted(drifts, key=by_urgency), newest)


def analyse(
    site: Site,
    connection: Connection,
    cell: str,
    since: datetime,
    until: datetime,
    *,
    wide_only: bool = False,
) -> tuple[list[Nights], list[Drift]]:
    in_force = baselines.in_force(connection)
    histories = [
        Nights(series, in_force.get(series.key))
        for series in history.read(connection, cell, since, until)
    ]
    accepted = stored.acknowledgements(connection, cell)
    return histories, find_drifts(histories, accepted, site.config.drift, wide_only=wide_only)


def closing(drifts: Sequence[Drift]) -> list[OpenDrift]:
    return [
        OpenDrift(
            cell=drift.cell,
            rail=drift.rail,
            baseline_id=drift.baseline.id,
            since=drift.since,
            change_pct=round(100 * drift.change, 2),
            busbw=drift.busbw_now,
            summary=wording.summary(drift),
            next_step=wording.next_step(drift),
        )
        for drift in drifts
        if drift.needs_acceptance and drift.baseline
    ]


def require_cell(cell: str, cells: Sequence[str]) -> None:
    if cell not in cells:
        known = ", ".join(filter(None, cells))
        remedy = f"The store has {known}." if known else "No stored run names a cell."
        raise UsageError(f"No run is of the cell {cell!r}", remedy)


def _is_wanted(nights: Nights, where: DriftFilter) -> bool:
    series = nights.history
    return (
        where.sku in (None, series.key.sku)
        and where.topology in (None, series.key.topology)
        and where.rail in (None, *series.rail.names)
        and where.node in (None, *series.node.names)
    )


def _concerns(drift: Drift, where: DriftFilter) -> bool:
    of_all_nodes = drift.extent in (Extent.CELL, Extent.RAIL)
    of_node = of_all_nodes or where.node in (None, *drift.nodes)
    return of_node and (not drift.rail or where.rail in (None, drift.rail))
