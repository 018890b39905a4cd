"""Bytes per run: all tables and indexes but the raw logs, after simulated sweeps of 512 nodes.

The sweeps go through the real dispatcher, so Jobs and requests count too. The figure is the growth
over ten nights that follow a first one. PostgreSQL's is higher over the first few, while the
tables that each night rewrites grow to their lasting size.
"""

import tempfile
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from uuid import uuid4

from benchmarks.year import CONFIG, FLEET, sweep
from canary.baselines import approval
from canary.catalog.catalog import load_catalog
from canary.clock import VirtualClock
from canary.site import Site
from canary.store.database import Store, open_store
from tests.support.postgres import postgres_server

_SQLITE = """SELECT sum(pgsize) FROM dbstat JOIN sqlite_master USING (name)
             WHERE tbl_name <> 'logs'"""
_POSTGRESQL = """SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables
                 WHERE relname <> 'logs'"""


def size(store: Store) -> int:
    with store.outside_transaction() as connection:
        if not store.is_sqlite:  # As autovacuum does between nights.
            connection.exec_driver_sql("VACUUM")
        return int(connection.exec_driver_sql(_SQLITE if store.is_sqlite else _POSTGRESQL).scalar())


def bytes_per_run(url: str) -> float:
    nodes = [replace(node, uid=str(uuid4()), boot_id=str(uuid4())) for node in FLEET[:512]]
    with closing(open_store(url, simulated=True)) as store:
        site = Site(CONFIG, load_catalog(), store, VirtualClock(datetime(2026, 3, 1, tzinfo=UTC)))
        sweep(site, nodes)
        for proposal in approval.propose(site).proposed:
            approval.approve(site, proposal.id, "benchmark", "first night")
        before, count = size(store), 0
        for _ in range(10):
            site.clock.sleep(86_400)
            count += len(sweep(site, nodes))
            after = size(store)
        return (after - before) / count


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, postgres_server() as server:
        urls = {"SQLite": f"sqlite:///{folder}/canary.db", "PostgreSQL": server.new_database()}
        for name, url in urls.items():
            print(f"{name}: {bytes_per_run(url):.0f} bytes a run (target: under 1,200)")


if __name__ == "__main__":
    main()
