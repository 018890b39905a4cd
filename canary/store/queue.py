"""Requests for evidence."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, func, select

from canary.model.jobs import Request, Trigger
from canary.model.runs import Source, Target, Verdict
from canary.probes.kinds import KINDS
from canary.store import jobs
from canary.store.lookup import among, rows_with
from canary.store.schema.queue import requests

_IS_OPEN = requests.c.finished_at.is_(None)


def enqueue(connection: Connection, asked: Sequence[Request], source: Source) -> int:
    """Add those whose node is not in their batch already. Returns how many that was."""
    present = select(requests.c.batch, requests.c.node)
    seen = {
        tuple(row)
        for batch in {request.batch for request in asked}
        for row in connection.execute(present.where(requests.c.batch == batch))
    }
    after_job = jobs.newest(connection)
    rows = {
        (request.batch, request.node): {
            "batch": request.batch,
            "node": request.node,
            "source": source.value,
            "trigger": request.trigger.value,
            "targets": [[target.probe, target.rail] for target in request.targets],
            "partners": request.partners,
            "patient": request.patient,
            "created_at": request.created_at,
            "deadline": request.deadline,
            "reasons": "",
            "after_job": after_job,
            "configuration": request.configuration,
        }
        for request in asked
        if (request.batch, request.node) not in seen
    }
    if rows:
        connection.execute(requests.insert(), list(rows.values()))
    return len(rows)


def open_requests(
    connection: Connection, source: Source, batch: str | None = None, had: Sequence[Request] = ()
) -> list[Request]:
    """An open request never changes, so those in `had` are not read again: a night has many."""
    query = select(requests.c.id, requests.c.batch)
    query = query.where(_IS_OPEN, requests.c.source == source.value).order_by(requests.c.id)
    if batch is not None:
        query = query.where(requests.c.batch == batch)
    # With the batch, since a store that was restored from a backup gives out its ids again.
    keys = connection.execute(query).all()
    found = {(request.id, request.batch): request for request in had}
    if unseen := [number for number, name in keys if (number, name) not in found]:
        rows = connection.execute(select(requests).where(among(connection, requests.c.id, unseen)))
        found |= {(row.id, row.batch): _request(row) for row in rows}
    return [found[number, name] for number, name in keys]


def batches_configured_otherwise(connection: Connection, configuration: str) -> set[str]:
    """The open batches that only a process with another configuration may serve."""
    other = requests.c.configuration.not_in(["", configuration])
    return set(connection.scalars(select(requests.c.batch).where(_IS_OPEN, other).distinct()))


def revision(connection: Connection, source: Source) -> tuple[Any, ...]:
    """Changes whenever the set of open requests does, and costs far less than reading them."""
    query = select(func.count(), func.max(requests.c.id))
    return tuple(connection.execute(query.where(_IS_OPEN, requests.c.source == source.value)).one())


def still_open(connection: Connection, asked: Sequence[Request]) -> list[Request]:
    of_these = among(connection, requests.c.id, (request.id for request in asked))
    ids = set(connection.scalars(select(requests.c.id).where(_IS_OPEN, of_these)))
    return [request for request in asked if request.id in ids]


def of_batch(connection: Connection, batch: str) -> list[Request]:
    query = select(requests).where(requests.c.batch == batch).order_by(requests.c.id)
    return [_request(row) for row in connection.execute(query)]


def by_batch(connection: Connection, batches: Iterable[str]) -> dict[str, Request]:
    """For batches of one request each."""
    rows = rows_with(connection, select(requests), requests.c.batch, batches)
    return {row.batch: _request(row) for row in rows}


def ended_since(connection: Connection, first: Request) -> list[Request]:
    """This request and the later ones for its node, if they have ended, in the order made."""
    later = select(requests).where(requests.c.id >= first.id, requests.c.node == first.node)
    rows = connection.execute(later.where(~_IS_OPEN).order_by(requests.c.id))
    return [_request(row) for row in rows]


def supersede(connection: Connection, batch: str, at: datetime) -> bool:
    """End a batch whose place a newer one will take. False if it had ended already."""
    still_open = requests.update().where(requests.c.batch == batch, _IS_OPEN)
    ending = {"verdict": Verdict.UNKNOWN.value, "reasons": "superseded", "finished_at": at}
    return bool(connection.execute(still_open, ending).rowcount)


def has_open(connection: Connection, batch: str) -> bool:
    query = select(requests.c.id).where(requests.c.batch == batch, _IS_OPEN).limit(1)
    return connection.scalar(query) is not None


def backlog(connection: Connection) -> dict[str, tuple[int, datetime]]:
    """For each trigger, how many requests are open and when the oldest was made."""
    query = select(requests.c.trigger, func.count(), func.min(requests.c.created_at))
    rows = connection.execute(query.where(_IS_OPEN).group_by(requests.c.trigger))
    return {trigger: (count, oldest) for trigger, count, oldest in rows}


def finish(
    connection: Connection, request_id: int, verdict: Verdict, reasons: Iterable[str], at: datetime
) -> bool:
    """False if it had ended already: a request ends exactly once."""
    still_open = requests.update().where(requests.c.id == request_id, _IS_OPEN)
    ending = {"verdict": verdict.value, "reasons": ",".join(reasons), "finished_at": at}
    return bool(connection.execute(still_open, ending).rowcount)


def _request(row: Row[Any]) -> Request:
    """A row that makes no sense, from a newer version or an edit by hand, must not stop the queue.

    It is read as asking for nothing, and so ends as unknown.
    """
    try:
        trigger, partners = Trigger(row.trigger), tuple(row.partners)
        targets = tuple(Target(row.node, KINDS[probe].name, rail) for probe, rail in row.targets)
    except (KeyError, ValueError, TypeError):
        trigger, partners, targets = Trigger.MANUAL, (), ()
    return Request(
        row.node,
        trigger,
        targets,
        row.created_at,
        row.deadline,
        row.batch,
        row.patient,
        partners,
        row.id,
        Verdict(row.verdict) if row.verdict else None,
        tuple(row.reasons.split(",")) if row.reasons else (),
        row.finished_at,
        row.after_job,
        row.configuration,
    )
