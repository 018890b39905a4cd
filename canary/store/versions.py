"""The schema's version, and upgrades."""

import uuid

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection, inspect

from canary.errors import StoreError
from canary.resources import shipped
from canary.store import settings


def known() -> list[str]:
    """Oldest first. A migration's file name begins with its revision."""
    files = (shipped("migrations") / "versions").glob("[0-9]*.py")
    return sorted(file.name.partition("_")[0] for file in files)


def stored(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def is_current(connection: Connection, location: str) -> bool:
    """Raises for a database that this version must not touch."""
    version, revisions = stored(connection), known()
    if version is None and connection.dialect.name == "sqlite":
        if inspect(connection).get_table_names():
            raise StoreError(
                f"{location} is another program's database", "Point --db or CANARY_DB elsewhere."
            )
    elif version is not None and version not in revisions:
        raise StoreError(
            f"The store at {location} has schema {version}, which is newer than this version of "
            f"nccl-canary knows ({revisions[-1]})",
            "Upgrade nccl-canary. The store was not changed.",
        )
    return version == revisions[-1]


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(shipped("migrations")).replace("%", "%%"))
    return config


def upgrade(connection: Connection, location: str, *, simulated: bool = False) -> None:
    """Runs inside the caller's transaction, so an interrupted upgrade leaves the old version."""
    if is_current(connection, location):  # Another process got there first.
        return
    command.upgrade(alembic_config(connection), "head")
    if settings.get(connection, settings.STORE_ID) is None:
        settings.put(connection, settings.STORE_ID, uuid.uuid4().hex)
        settings.put(connection, settings.SIMULATED, simulated)
