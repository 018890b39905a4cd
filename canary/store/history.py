"""Reads a cell's history as NumPy columns.

The database joins each column into one string. That is several times faster than a Python object
for each row, and it works the same on SQLite and PostgreSQL.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from sqlalchemy import BigInteger, ColumnElement, Connection, Text, cast, extract, func, or_, select

from canary.model.history import History, TextColumn
from canary.model.runs import SeriesKey, Verdict
from canary.store.lookup import among
from canary.store.schema.runs import node_states, run_nodes, runs, series, setups

# The figure of a run that is unknown, or that failed by an error, is not to be trusted.
_MEASURED = (
    runs.c.busbw > 0,
    or_(runs.c.verdict == Verdict.PASS.value, runs.c.reasons.startswith("below_")),
)


def read(connection: Connection, cell: str, since: datetime, until: datetime) -> list[History]:
    """One history for each series that the cell's runs belong to."""
    if connection.dialect.name == "postgresql":
        # Compiling this query takes longer than running it.
        connection.exec_driver_sql("SET LOCAL jit = off")
    # As a join, PostgreSQL would read through the members of the whole history.
    states = select(_joined(run_nodes.c.state_id)).where(run_nodes.c.run_id == runs.c.id)
    alike = (runs.c.series_id, runs.c.rail, runs.c.setup_id)
    query = select(
        *alike,
        func.max(runs.c.floor).label("floor"),
        _joined(runs.c.id),
        _joined(cast(extract("epoch", runs.c.at), BigInteger)),
        _joined(cast(runs.c.busbw * 1000 + 0.25, BigInteger)),
        _joined(func.coalesce(states.scalar_subquery().concat(",0"), "0")),  # 0 ends a run's list
    ).where(runs.c.cell == cell, runs.c.at.between(since, until), *_MEASURED)
    by_series = defaultdict(list)
    for group in connection.execute(query.group_by(*alike)):
        by_series[group.series_id].append(group)
    keys = connection.execute(select(series).where(series.c.id.in_(by_series))).all()
    histories = [
        _history(connection, cell, SeriesKey(*key), by_series[series_id])
        for series_id, *key in keys
    ]
    return sorted(histories, key=lambda history: history.key)


def _history(connection: Connection, cell: str, key: SeriesKey, groups: Sequence[Any]) -> History:
    parts = [[np.fromstring(text, np.int64, sep=",") for text in group[-4:]] for group in groups]
    ids, at, busbw, listed = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.lexsort((ids, at))
    group = np.repeat(np.arange(len(groups)), [len(part[0]) for part in parts])[order]
    run = np.argsort(order)[np.cumsum(listed == 0)[listed > 0]]
    by_run = np.argsort(run, kind="stable")
    run = run[by_run]
    state_ids, state = np.unique(listed[listed > 0][by_run], return_inverse=True)
    seen = select(node_states).where(among(connection, node_states.c.id, state_ids.tolist()))
    states = connection.execute(seen.order_by(node_states.c.id)).all()
    versions = select(setups.c.id, setups.c.nccl_version, setups.c.image)
    used = among(connection, setups.c.id, {group.setup_id for group in groups})
    setup = {row.id: row for row in connection.execute(versions.where(used))}

    def of_states(name: str) -> TextColumn:
        return TextColumn.of([getattr(known, name) for known in states], state)

    def of_setups(name: str) -> TextColumn:
        return TextColumn.of([getattr(setup[alike.setup_id], name) for alike in groups], group[run])

    return History(
        cell=cell,
        key=key,
        floor=groups[group[-1]].floor,
        at=at[order],
        busbw=busbw[order].clip(min=1) / 1000,
        rail=TextColumn.of([alike.rail for alike in groups], group),
        run=run,
        node=of_states("name"),
        leaf=of_states("leaf"),
        software={
            "driver": of_states("driver"),
            "kernel": of_states("kernel"),
            "nccl": of_setups("nccl_version"),
            "image": of_setups("image"),
        },
    )


def _joined(column: ColumnElement[Any]) -> ColumnElement[str]:
    return func.aggregate_strings(cast(column, Text), ",")
