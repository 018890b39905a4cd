"""The nodes that the scheduler has seen, and the tests that they are owed."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import Connection, Row, select

from canary.model.jobs import Trigger
from canary.model.triggers import KnownNode
from canary.store.lookup import chunks, rows_with
from canary.store.schema.triggers import known_nodes


def names(connection: Connection) -> set[str]:
    return set(connection.scalars(select(known_nodes.c.name)))


def named(connection: Connection, wanted: Collection[str]) -> dict[str, KnownNode]:
    rows = rows_with(connection, select(known_nodes), known_nodes.c.name, wanted)
    return {row.name: _known(row) for row in rows}


def owed_a_test(connection: Connection) -> list[KnownNode]:
    query = select(known_nodes).where(known_nodes.c.owed.is_not(None))
    return [_known(row) for row in connection.execute(query)]


def put(connection: Connection, known: Sequence[KnownNode]) -> None:
    if known:
        forget(connection, [node.name for node in known])
        rows = [asdict(node) | {"owed": node.owed and node.owed.value} for node in known]
        connection.execute(known_nodes.insert(), rows)


def forget(connection: Connection, gone: Collection[str]) -> None:
    for chunk in chunks(gone):
        connection.execute(known_nodes.delete().where(known_nodes.c.name.in_(chunk)))


def _known(row: Row[Any]) -> KnownNode:
    """A debt that makes no sense is read as the fullest test."""
    owed = Trigger(row.owed) if row.owed in set(Trigger) else row.owed and Trigger.JOIN
    return replace(KnownNode(**row._asdict()), owed=owed)
