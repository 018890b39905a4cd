"""A backup of either database is one SQLite file, which is itself a store."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import URL, Connection, Integer, Table, func, select

from canary.errors import StoreError, UsageError
from canary.store import bulk
from canary.store.database import Store, open_store
from canary.store.schema import metadata
from canary.store.schema.base import settings

_ROWS_AT_A_TIME = 500


def back_up(store: Store, path: Path) -> None:
    """One consistent snapshot, taken while others write. The file appears only when whole."""
    if os.path.lexists(path):
        raise UsageError(f"{path} exists", "Name a new file; a backup is never overwritten.")
    if not path.absolute().parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}", "Make it, or name another.")
    with tempfile.TemporaryDirectory(prefix=".canary-", dir=path.absolute().parent) as folder:
        partial = Path(folder, "backup.db")
        if store.is_sqlite:
            with store.outside_transaction() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(partial),))
        else:
            with closing(_open_file(partial)) as copy:
                _copy(store, copy)
        partial.chmod(0o600)
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.rename(path)


def restore(path: Path, store: Store) -> None:
    """Fill an empty store, on either database. It takes the backup's identity."""
    if not path.is_file() or not path.stat().st_size:
        raise UsageError(f"{path} is not a backup", "Name a file made by `canary db backup`.")
    with closing(_open_file(path)) as backup:
        _copy(backup, store)


def _open_file(path: Path) -> Store:
    return open_store(URL.create("sqlite", database=str(path.absolute())).render_as_string())


def _copy(source: Store, target: Store) -> None:
    tables = metadata.sorted_tables
    with source.read() as reading, target.write() as writing:
        if any(writing.execute(t.select().limit(1)).first() for t in tables if t is not settings):
            raise StoreError(
                f"The store at {target.location} is not empty", "Restore into a new database."
            )
        writing.execute(settings.delete())
        for table in tables:
            query = table.select().order_by(*table.primary_key)
            rows = reading.execute(query.execution_options(yield_per=_ROWS_AT_A_TIME))
            for part in rows.mappings().partitions():
                bulk.insert(writing, table, [dict(row) for row in part])
            if not target.is_sqlite:
                _continue_numbering(writing, table)


def _continue_numbering(connection: Connection, table: Table) -> None:
    if (column := table.autoincrement_column) is not None and isinstance(column.type, Integer):
        sequence = func.pg_get_serial_sequence(table.name, column.name)
        connection.execute(select(func.setval(sequence, func.max(column))))
