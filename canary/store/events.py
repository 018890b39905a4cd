"""Reads and writes what happened to nodes."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from sqlalchemy import Connection, select

from canary.model.findings import Event, EventKind
from canary.store.lookup import rows_with
from canary.store.schema.findings import events


def add(connection: Connection, event: Event) -> bool:
    """False if an event with this key is stored already."""
    if event.key and connection.scalar(select(events.c.id).where(events.c.key == event.key)):
        return False
    plain = {name: getattr(event, name) for name in ("at", "node", "rail", "subject", "key")}
    connection.execute(
        events.insert(), {**plain, "kind": event.kind.value, "data": dict(event.data)}
    )
    return True


def search(
    connection: Connection,
    since: datetime | None = None,
    nodes: Collection[str] | None = None,
    kinds: Collection[EventKind] | None = None,
) -> list[Event]:
    """Oldest first."""
    query = select(events)
    if since is not None:
        query = query.where(events.c.at >= since)
    if kinds is not None:
        query = query.where(events.c.kind.in_([kind.value for kind in kinds]))
    if nodes is None:
        rows = connection.execute(query).all()
    else:
        rows = rows_with(connection, query, events.c.node, nodes)
    found = [replace(Event(**row._asdict()), kind=EventKind(row.kind)) for row in rows]
    return sorted(found, key=lambda event: (event.at, event.id))
