"""Single values that belong to the store as a whole."""

from typing import Any

from sqlalchemy import Connection, select

from canary.store.schema.base import settings

STORE_ID = "store_id"
SIMULATED = "simulated"
PAUSED = "paused"  # who paused, why and when; absent while probing is allowed
MARKED = "marked_nodes"  # what each blamed node shows, so that no change means no request


def get(connection: Connection, name: str) -> Any:
    return connection.scalar(select(settings.c.value).where(settings.c.name == name))


def put(connection: Connection, name: str, value: Any) -> None:
    """None removes the setting."""
    connection.execute(settings.delete().where(settings.c.name == name))
    if value is not None:
        connection.execute(settings.insert().values(name=name, value=value))


def remove_under(connection: Connection, prefix: str) -> None:
    connection.execute(settings.delete().where(settings.c.name.startswith(prefix, autoescape=True)))
