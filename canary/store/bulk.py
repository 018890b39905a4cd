"""Inserts many rows at once. PostgreSQL takes them several times faster by COPY."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from sqlalchemy import Connection, Table
from sqlalchemy.exc import DBAPIError


def insert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """`rows` is not empty, and each has the same keys."""
    dialect = connection.dialect
    if dialect.name != "postgresql":
        connection.execute(table.insert(), rows)
        return
    encoders = {
        name: table.c[name].type.dialect_impl(dialect).bind_processor(dialect) for name in rows[0]
    }
    driver_error = connection.dialect.loaded_dbapi.Error
    names = ", ".join(f'"{name}"' for name in encoders)
    cursor = connection.connection.cursor()
    try:
        with closing(cursor), cursor.copy(f'COPY "{table.name}" ({names}) FROM STDIN') as stream:
            for row in rows:
                stream.write_row([to(row[n]) if to else row[n] for n, to in encoders.items()])
    except driver_error as error:
        # As SQLAlchemy raises them, so that the store tells an outage from a refusal.
        raise DBAPIError.instance(None, None, error, driver_error) from None
