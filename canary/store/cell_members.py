"""The nodes that each cell is remembered to have."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from canary.store.schema.gates import cell_members

Membership = tuple[str, str]  # a cell and a node


def load(connection: Connection, cell: str | None = None) -> set[Membership]:
    query = select(cell_members)
    rows = connection.execute(query if cell is None else query.where(cell_members.c.cell == cell))
    return {(row.cell, row.node) for row in rows}


def add(connection: Connection, cell: str, nodes: Collection[str]) -> None:
    if new := {(cell, node) for node in nodes} - load(connection, cell):
        connection.execute(cell_members.insert(), [{"cell": c, "node": n} for c, n in new])


def remove(connection: Connection, cell: str, node: str) -> None:
    same = cell_members.c.cell == cell, cell_members.c.node == node
    connection.execute(cell_members.delete().where(*same))
