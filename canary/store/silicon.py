"""Reads and writes what DCGM showed."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from canary.model.runs import Verdict
from canary.model.silicon import Gpu, XidScrape
from canary.store.lookup import among
from canary.store.schema.queue import jobs
from canary.store.schema.runs import runs
from canary.store.schema.silicon import gpu_readings, xid_scrapes


class Readings(NamedTuple):
    final: bool
    exact: bool
    gpus: tuple[Gpu, ...]


def failed_runs(
    connection: Connection, since: datetime, until: datetime, *, unread: bool, limit: int
) -> dict[int, datetime | None]:
    """The newest, each with the end of its Job. `unread` leaves out those with final readings."""
    query = (
        select(runs.c.id, jobs.c.finished_at)
        .select_from(runs.outerjoin(jobs).outerjoin(gpu_readings))
        .where(runs.c.at.between(since, until), runs.c.verdict == Verdict.FAIL.value)
    )
    if unread:
        query = query.where(gpu_readings.c.final.is_not(True))
    return dict(connection.execute(query.order_by(runs.c.at.desc()).limit(limit)).all())


def readings_of(connection: Connection, run_ids: Iterable[int]) -> dict[int, Readings]:
    query = select(gpu_readings).where(among(connection, gpu_readings.c.run_id, run_ids))
    return {
        row.run_id: Readings(row.final, row.exact, tuple(Gpu(**gpu) for gpu in row.gpus))
        for row in connection.execute(query)
    }


def put_readings(connection: Connection, by_run: Mapping[int, Readings]) -> None:
    """A run that was pruned in the meantime is passed over."""
    for run_id in connection.scalars(select(runs.c.id).where(runs.c.id.in_(by_run))).all():
        readings = by_run[run_id]
        row = readings._asdict() | {"run_id": run_id, "gpus": list(map(asdict, readings.gpus))}
        connection.execute(gpu_readings.delete().where(gpu_readings.c.run_id == run_id))
        connection.execute(gpu_readings.insert(), row)


def last_scrapes(connection: Connection) -> dict[str, XidScrape]:
    return {
        row.uuid: XidScrape(row.at, frozenset(row.last), {int(k): n for k, n in row.counts.items()})
        for row in connection.execute(select(xid_scrapes))
    }


def put_scrape(connection: Connection, uuid: str, scrape: XidScrape) -> None:
    row = {"uuid": uuid, "at": scrape.at, "last": sorted(scrape.last), "counts": scrape.counts}
    forget_scrape(connection, uuid)
    connection.execute(xid_scrapes.insert(), row)


def forget_scrape(connection: Connection, uuid: str) -> None:
    connection.execute(xid_scrapes.delete().where(xid_scrapes.c.uuid == uuid))
