"""Each target's newest pass or fail. These queries grow with the fleet, never with its history."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from canary.model.runs import Probe, Target
from canary.store.lookup import chunks
from canary.store.schema.runs import past_verdicts, runs, targets


class Result(NamedTuple):
    node: str
    probe: str
    rail: str
    at: int  # Unix seconds
    busbw: float | None
    floor: float | None
    baseline: float | None


def measured_at(connection: Connection, nodes: Collection[str]) -> dict[Target, datetime]:
    query = select(targets.c.node, targets.c.probe, targets.c.rail, runs.c.at).join_from(
        targets, runs, targets.c.last_run_id == runs.c.id
    )
    return {
        Target(node, Probe(probe), rail): at
        for chunk in chunks(nodes)
        for node, probe, rail, at in connection.execute(query.where(targets.c.node.in_(chunk)))
    }


def results(connection: Connection) -> Iterator[Result]:
    query = select(
        *(targets.c[name] for name in ("node", "probe", "rail", "last_at")),
        *(runs.c[name] for name in ("busbw", "floor", "baseline")),
    ).join_from(targets, runs, targets.c.last_run_id == runs.c.id)
    for rows in connection.execute(query).partitions(5000):
        yield from map(Result._make, rows)


def revision(connection: Connection) -> tuple[int | None, ...]:
    """Changes whenever a run is stored or judged again."""
    return tuple(connection.scalar(select(func.max(table.c.id))) for table in (runs, past_verdicts))
