"""Drops the constraints that list probes and sources, so that a new one needs no migration."""

import re

from alembic import op
from sqlalchemy import text

revision = "0003"
down_revision = "0002"

_DROPPED = ("ck_runs_probe", "ck_runs_source")


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name != "sqlite":
        for name in _DROPPED:
            op.drop_constraint(op.f(name), "runs", type_="check")
        return
    # Copying the table would cascade into the rows that refer to it. For a change that leaves
    # every row valid, SQLite documents editing the schema: sqlite.org/lang_altertable.html.
    where = "WHERE type = 'table' AND name = 'runs'"
    definition = connection.scalar(text(f"SELECT sql FROM sqlite_master {where}"))
    for name in _DROPPED:
        definition = re.sub(rf",\s*CONSTRAINT {name} CHECK \(\w+ IN \([^)]*\)\)", "", definition)
    version = connection.scalar(text("PRAGMA schema_version"))
    connection.execute(text("PRAGMA writable_schema = ON"))
    connection.execute(text(f"UPDATE sqlite_master SET sql = :sql {where}"), {"sql": definition})
    connection.execute(text(f"PRAGMA schema_version = {version + 1}"))
    connection.execute(text("PRAGMA writable_schema = RESET"))
