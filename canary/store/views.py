"""Reads the reviewers' views, which the migrations define."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Boolean, Connection, column, inspect, select, table

from canary.errors import UsageError
from canary.store.schema.base import Moment

_PREFIX = "review_"
_ORDER = ("at", "replaced_at", "position", "size_bytes", "node", "run_id")


def names(connection: Connection) -> list[str]:
    views = inspect(connection).get_view_names()
    return sorted(name.removeprefix(_PREFIX) for name in views if name.startswith(_PREFIX))


def read(
    connection: Connection, name: str, since: datetime | None = None
) -> tuple[list[str], Iterator[Sequence[Any]]]:
    """The column names, and the rows as they are fetched. `since` is on the first time column."""
    name = name.removeprefix(_PREFIX)
    if name not in (known := names(connection)):
        raise UsageError(f"There is no view {name!r}", f"Use one of {', '.join(known)}.")
    headers = [each["name"] for each in inspect(connection).get_columns(_PREFIX + name)]
    times = [header for header in headers if header == "at" or header.endswith("_at")]
    kinds: dict[str, Any] = {"proven": Boolean(), **dict.fromkeys(times, Moment())}
    view = table(_PREFIX + name, *(column(header, kinds.get(header)) for header in headers))
    order = [header for header in headers[1:] if header in _ORDER]
    query = select(view).order_by(view.c[0], *(view.c[header] for header in order))
    if since:
        query = query.where(view.c[times[0]] >= since)
    return headers, iter(connection.execute(query.execution_options(yield_per=2000)))
