"""A cell's recent runs, which the planner and the diagnosis ask for after every Job."""

import threading
from collections import defaultdict
from collections.abc import Collection
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from canary.model.runs import Run
from canary.store import newest, runs
from canary.store.lookup import among, rows_with
from canary.store.schema.gates import cell_members
from canary.store.schema.runs import nodes, run_nodes, targets

_DAY_S = 86_400
_MOST_RUNS_KEPT = 50_000  # about 30 MB, and a week of 1,024 nodes


class _Kept(NamedTuple):
    last_rejudgement: int
    runs: dict[int, Run]


class RecentRuns:
    """The store is always asked which runs count. Only those not seen lately are loaded."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cells: dict[str, _Kept] = {}  # the last one used comes last

    def of_cell(
        self, connection: Connection, cell: str, window: timedelta, also_nodes: Collection[str] = ()
    ) -> list[Run]:
        """The runs of a cell's nodes, oldest first.

        Each target gives at least `window` of history before its newest pass or fail, however long
        ago that was, and all since. A node that was not measured within `window` of the cell's
        newest run has probably left, and counts only if it is a member or among `also_nodes`.
        """
        times = _times_by_id(connection, cell, window, also_nodes)
        last_rejudgement = newest.revision(connection).last_rejudgement
        with self._lock:
            kept = self._cells.pop(cell, None)
        had = kept.runs if kept and kept.last_rejudgement == last_rejudgement else {}
        # With the time, since a store that was restored from a backup gives out its ids again.
        found = {i: run for i, run in had.items() if times.get(i) == int(run.at.timestamp())}
        found |= {run.id: run for run in runs.by_ids(connection, times.keys() - found.keys())}
        with self._lock:
            self._cells[cell] = _Kept(last_rejudgement, found)
            while sum(len(each.runs) for each in self._cells.values()) > _MOST_RUNS_KEPT:
                del self._cells[next(iter(self._cells))]
        return sorted(found.values(), key=lambda run: (run.at, run.id))


def _times_by_id(
    connection: Connection, cell: str, window: timedelta, also_nodes: Collection[str]
) -> dict[int, int]:
    query = select(targets.c.id, targets.c.last_at, targets.c.node)
    in_cell = nodes.c.cell == cell
    last = connection.scalar(select(func.max(nodes.c.cell_as_of)).where(in_cell)) or 0
    lately = nodes.c.cell_as_of >= last - int(window.total_seconds())
    found = list(connection.execute(query.join(nodes).where(in_cell, lately)).all())
    members = select(cell_members.c.node).where(cell_members.c.cell == cell)
    others = {*also_nodes, *connection.scalars(members)}.difference(row[2] for row in found)
    found += rows_with(connection, query, targets.c.node, others)
    # Targets share a query by the day, since a constant lets both databases use the index.
    by_start = defaultdict(list)
    for target_id, last_at, _ in found:
        start = (last_at or 0) - int(window.total_seconds())
        by_start[start - start % _DAY_S].append(target_id)
    times: dict[int, int] = {}
    for start, target_ids in by_start.items():
        of_targets = among(connection, run_nodes.c.target_id, target_ids)
        since = select(run_nodes.c.run_id, run_nodes.c.at).where(run_nodes.c.at >= start)
        times.update(connection.execute(since.where(of_targets).distinct()).all())
    return times
