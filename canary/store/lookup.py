"""Finding rows by many keys at once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import ARRAY, ColumnElement, Connection, Row, Select, Table, func, literal, select
from sqlalchemy.types import NullType

from canary.store import bulk

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=tuple[Any, ...])
_MAX_ID = 2**31 - 1


def chunks(items: Iterable[_Item], size: int = 5000) -> Iterator[list[_Item]]:
    """Both databases limit the parameters of one statement."""
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def among(
    connection: Connection, column: ColumnElement[int], ids: Iterable[int]
) -> ColumnElement[bool]:
    """Any number of ids as one parameter. Thousands of parameters cost more than their rows."""
    listed = ",".join(map(str, sorted(ids)))
    if connection.dialect.name == "postgresql":
        return column == func.any(literal(f"{{{listed}}}", NullType()))
    return column.in_(select(func.json_each(f"[{listed}]").table_valued("value")))


def rows_with(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    column: ColumnElement[_Item],
    values: Iterable[_Item],
) -> Sequence[Row[*tuple[Any, ...]]]:
    """For any number of names or digests. `among` is quicker for ids."""
    rows: list[Row[*tuple[Any, ...]]] = []
    for chunk in chunks(values):
        if connection.dialect.name == "postgresql":  # psycopg is slow with many parameters.
            wanted = column == func.any(literal(chunk, ARRAY(column.type)))
        else:
            wanted = column.in_(chunk)
        rows += connection.execute(query.where(wanted)).all()
    return rows


def could_be_id(number: int) -> bool:
    """A larger number is an error to the database, rather than a row that is not there."""
    return 0 < number <= _MAX_ID


def ids_of(
    connection: Connection,
    table: Table,
    columns: Sequence[str],
    keys: Iterable[_Key],
    other_values: Mapping[_Key, Mapping[str, Any]] | None = None,
) -> dict[_Key, int]:
    """The id of the row with each key, inserting those that are missing."""
    wanted = dict.fromkeys(keys)
    found = _existing(connection, table, columns, wanted)
    if missing := [key for key in wanted if key not in found]:
        rows = [
            {**dict(zip(columns, key, strict=True)), **(other_values[key] if other_values else {})}
            for key in missing
        ]
        bulk.insert(connection, table, rows)
        found |= _existing(connection, table, columns, missing)
    return {key: found[key] for key in wanted}


def _existing(
    connection: Connection, table: Table, columns: Sequence[str], keys: Iterable[tuple[Any, ...]]
) -> dict[tuple[Any, ...], int]:
    query = select(table.c.id, *(table.c[name] for name in columns))
    rows = rows_with(connection, query, table.c[columns[0]], {key[0] for key in keys})
    return {row[1:]: row[0] for row in rows}
