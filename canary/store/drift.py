"""The stored drifts that close a gate, whether they are current, and their acknowledgements."""

from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime

from sqlalchemy import Connection, func, select

from canary.model.baselines import BaselineState
from canary.model.drift import Acknowledgement, OpenDrift
from canary.store.schema.baselines import baselines
from canary.store.schema.drift import drift_acks, drift_checks, open_drifts
from canary.store.schema.runs import past_verdicts, run_nodes, runs, targets


def cells_with_runs(connection: Connection) -> list[str]:
    """Also those whose logs name no node. Hops along the index rather than read it through."""
    cells: list[str] = []
    lowest = select(func.min(runs.c.cell))
    cell = connection.scalar(lowest)
    while cell is not None:
        cells.append(cell)
        cell = connection.scalar(lowest.where(runs.c.cell > cell))
    return sorted(cells)


def cells_measured_after(connection: Connection, run_id: int) -> set[str]:
    # With DISTINCT, SQLite would read the whole index of cells.
    return set(connection.scalars(select(runs.c.cell).where(runs.c.id > run_id)))


def cells_of_node(connection: Connection, node: str) -> list[str]:
    """Every cell in which the node was ever measured."""
    its_runs = select(run_nodes.c.run_id).join(targets).where(targets.c.node == node)
    return sorted(connection.scalars(select(runs.c.cell).where(runs.c.id.in_(its_runs)).distinct()))


def newest_run_at(connection: Connection, cell: str, until: datetime) -> datetime | None:
    query = select(runs.c.at).where(runs.c.cell == cell, runs.c.at <= until)
    newest: datetime | None = connection.scalar(query.order_by(runs.c.at.desc()).limit(1))
    return newest


def inputs(connection: Connection, cell: str, since: datetime, until: datetime) -> list[object]:
    """Figures that change whenever anything does that the cell's drift is derived from."""
    counted = select(func.count()).where(runs.c.cell == cell, runs.c.at.between(since, until))
    return [
        connection.scalar(counted),
        connection.scalar(select(func.max(drift_acks.c.id)).where(drift_acks.c.cell == cell)),
        *shared_inputs(connection),
    ]


def shared_inputs(connection: Connection) -> list[object]:
    """Those that are the same for every cell."""
    in_force = select(baselines.c.id).where(baselines.c.state == BaselineState.APPROVED.value)
    last_rejudgement = connection.scalar(select(func.max(past_verdicts.c.id)))
    return [last_rejudgement, sorted(connection.scalars(in_force))]


def checked(connection: Connection, cell: str, watermark: str) -> list[OpenDrift] | None:
    """None unless the cell was last checked at this watermark."""
    stored = select(drift_checks.c.watermark).where(drift_checks.c.cell == cell)
    if connection.scalar(stored) != watermark:
        return None
    query = select(open_drifts).where(open_drifts.c.cell == cell).order_by(open_drifts.c.id)
    return [OpenDrift(*row[1:]) for row in connection.execute(query)]


def open_counts(connection: Connection) -> dict[str, int]:
    """For each cell, as of its last check."""
    query = select(open_drifts.c.cell, func.count()).group_by(open_drifts.c.cell)
    return dict(connection.execute(query).tuples().all())


def save_check(
    connection: Connection, cell: str, watermark: str, drifts: Iterable[OpenDrift]
) -> None:
    for table in (open_drifts, drift_checks):
        connection.execute(table.delete().where(table.c.cell == cell))
    connection.execute(drift_checks.insert().values(cell=cell, watermark=watermark))
    for drift in drifts:
        connection.execute(open_drifts.insert(), asdict(drift))


def acknowledgements(connection: Connection, cell: str) -> list[Acknowledgement]:
    """Oldest first."""
    query = select(drift_acks).where(drift_acks.c.cell == cell).order_by(drift_acks.c.id)
    return [Acknowledgement(*row[1:]) for row in connection.execute(query)]


def acknowledge(connection: Connection, acknowledgement: Acknowledgement) -> None:
    values = asdict(acknowledgement)
    values["acked_by"] = values.pop("by")
    connection.execute(drift_acks.insert(), values)
