"""Reads and writes what happened to nodes."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, false, or_, select

from canary.model.findings import Event, EventKind
from canary.model.jobs import Request
from canary.model.runs import Run
from canary.store import jobs
from canary.store.lookup import rows_with
from canary.store.schema.findings import events

_KINDS = {kind.value: kind for kind in EventKind}


def add(connection: Connection, event: Event) -> bool:
    """False if an event with this key is stored already."""
    if event.key and connection.scalar(select(events.c.id).where(events.c.key == event.key)):
        return False
    plain = {name: getattr(event, name) for name in ("at", "node", "rail", "subject", "key")}
    order = {"after_job": jobs.newest(connection) if event.after_job is None else event.after_job}
    connection.execute(
        events.insert(), {**plain, **order, "kind": event.kind.value, "data": dict(event.data)}
    )
    return True


def search(
    connection: Connection,
    since: datetime | None = None,
    nodes: Collection[str] | None = None,
    kinds: Collection[EventKind] | None = None,
    or_since_job: int | None = None,
) -> list[Event]:
    """Oldest first. `or_since_job` adds those stored after that Job, whatever their time."""
    query = select(events)
    if since is not None:
        stored_later = false() if or_since_job is None else events.c.after_job >= or_since_job
        query = query.where(or_(events.c.at >= since, stored_later))
    if kinds is not None:
        query = query.where(events.c.kind.in_([kind.value for kind in kinds]))
    if nodes is None:
        rows = connection.execute(query).all()
    else:
        rows = rows_with(connection, query, events.c.node, nodes)
    found = [_event(row) for row in rows]
    found = [event for event in found if kinds is None or event.kind in kinds]
    return sorted(found, key=lambda event: (event.at, event.id))


def _event(row: Row[*tuple[Any, ...]]) -> Event:
    """A damaged row is read as a reboot, which voids the node's earlier evidence and no more."""
    event = Event(**row._asdict())
    if row.kind in _KINDS and isinstance(row.data, dict):
        return replace(event, kind=_KINDS[row.kind])
    return replace(event, kind=EventKind.REBOOT, data={})


def since_runs(connection: Connection, runs: Sequence[Run]) -> list[Event]:
    """What has happened to these runs' nodes since the first of them, by the clock or the store."""
    if not runs:
        return []
    first_job = min(filter(None, (run.job_id for run in runs)), default=None)
    nodes = {state.name for run in runs for state in run.states}
    return search(connection, min(run.at for run in runs), nodes, or_since_job=first_job)


def since_request(
    connection: Connection, request: Request, kinds: Collection[EventKind]
) -> list[Event]:
    """What was stored of its node after the first Job that could serve it was made."""
    first_job = (request.after_job or 0) + 1
    found = search(connection, request.created_at, [request.node], kinds, first_job)
    return [event for event in found if event.after_job is None or event.after_job >= first_job]
