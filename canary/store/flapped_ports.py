"""The ports that have flapped lately, or that still have a finding for it."""

from collections.abc import Collection
from dataclasses import asdict, replace
from datetime import datetime

from sqlalchemy import Connection, select, tuple_

from canary.model.triggers import FlappedPort, Signal
from canary.store.lookup import chunks
from canary.store.schema.triggers import flapped_ports

PortName = tuple[str, str]  # node and rail


def load(connection: Connection) -> dict[PortName, FlappedPort]:
    ports = {}
    for row in connection.execute(select(flapped_ports)):
        try:
            signals = tuple(Signal(datetime.fromisoformat(at), *rest) for at, *rest in row.signals)
        except (TypeError, ValueError):  # The port is still known to have flapped.
            signals = ()
        ports[row.node, row.rail] = replace(FlappedPort(**row._asdict()), signals=signals)
    return ports


def replace_all(
    connection: Connection,
    before: dict[PortName, FlappedPort],
    after: dict[PortName, FlappedPort],
) -> None:
    """Write the difference. `before` is what `load` gave in this transaction."""
    _delete(connection, [name for name, port in before.items() if after.get(name) != port])
    rows = [
        asdict(port) | {"signals": [[at.isoformat(), *rest] for at, *rest in port.signals]}
        for name, port in after.items()
        if before.get(name) != port
    ]
    if rows:
        connection.execute(flapped_ports.insert(), rows)


def _delete(connection: Connection, names: Collection[PortName]) -> None:
    key = tuple_(flapped_ports.c.node, flapped_ports.c.rail)
    for chunk in chunks(names, 500):
        connection.execute(flapped_ports.delete().where(key.in_(chunk)))
