"""Upkeep of the store: its schema, backups and pruning."""

from datetime import datetime
from pathlib import Path
from typing import TypedDict

from canary.site import Site
from canary.store import backups, versions
from canary.store.database import Store
from canary.triggers import retention


class StoreSchema(TypedDict):
    store: str
    schema: str | None


def schema_of(store: Store) -> StoreSchema:
    """The store's place and schema. Opening it has brought that up to date."""
    with store.read() as connection:
        return {"store": store.location, "schema": versions.stored(connection)}


class WrittenBackup(TypedDict):
    file: str
    bytes: int


def back_up(store: Store, file: Path) -> WrittenBackup:
    backups.back_up(store, file)
    return {"file": str(file), "bytes": file.stat().st_size}


def prune(
    site: Site, runs_before: datetime | None, logs_before: datetime | None, *, dry_run: bool
) -> dict[str, int]:
    """The counts of what was removed and kept. A time not given comes from `retention`."""
    now, keep = site.clock.now(), site.config.retention
    before = (runs_before or now - keep.runs, logs_before or now - keep.logs)
    return {**retention.prune(site, *before, dry_run=dry_run), "dry_run": dry_run}
