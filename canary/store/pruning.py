"""Removes old runs and raw logs, but never what a baseline, a finding or a gate rests on."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, Table, and_, func, or_, select

from canary.model.baselines import BaselineState
from canary.store.database import Store
from canary.store.lookup import among, chunks
from canary.store.schema import metadata
from canary.store.schema.baselines import baseline_runs, baselines
from canary.store.schema.findings import findings
from canary.store.schema.queue import jobs, requests
from canary.store.schema.runs import logs, runs, targets

_Spared = Callable[[Connection], set[int]]


def prune(
    store: Store, runs_before: datetime, logs_before: datetime, *, dry_run: bool = False
) -> dict[str, int]:
    """How many runs and logs were removed, and how many old runs were kept as evidence."""
    logs_before = max(logs_before, runs_before)
    in_use = or_(jobs.c.state != "done", jobs.c.created_at >= logs_before)
    # A log that was ingested lately stays for its full time, unless its runs go.
    needed = or_(
        runs.c.at >= logs_before, and_(logs.c.stored_at >= logs_before, runs.c.at >= runs_before)
    )
    old_log = and_(
        ~select(runs.c.id).where(runs.c.log_id == logs.c.id, needed).exists(),
        ~select(jobs.c.id).where(jobs.c.manifest_id == logs.c.id, in_use).exists(),
    )
    old_job = and_(
        jobs.c.state == "done",
        jobs.c.created_at < runs_before,
        ~select(runs.c.id).where(runs.c.job_id == jobs.c.id).exists(),
    )
    removed: Counter[str] = Counter()
    with store.read() as connection:
        old_runs = connection.scalar(select(func.count()).where(runs.c.at < runs_before)) or 0
    for table, old, spared in (
        (runs, runs.c.at < runs_before, _cited_runs),
        (logs, old_log, _cited_logs),
        (jobs, old_job, lambda _: set()),
        (requests, requests.c.finished_at < runs_before, lambda _: set()),
    ):
        removed[table.name] = sum(_remove(store, table, old, spared, dry_run))
    return {
        "runs": removed["runs"],
        "logs": removed["logs"],
        "kept_as_evidence": old_runs - removed["runs"],
    }


def _remove(
    store: Store, table: Table, old: ColumnElement[bool], spared: _Spared, dry_run: bool
) -> Iterator[int]:
    """In short transactions. Each looks again at what is cited, since a gate may have run."""
    with store.read() as connection:
        candidates = set(connection.scalars(select(table.c.id).where(old))) - spared(connection)
    if dry_run:
        yield len(candidates)
        return
    for chunk in chunks(sorted(candidates), 10_000):
        with store.write() as connection:
            doomed = table.c.id.in_(set(chunk) - spared(connection))
            yield connection.execute(table.delete().where(doomed, old)).rowcount


def _cited_runs(connection: Connection) -> set[int]:
    # A baseline that was in force once can be put back, so its runs stay too.
    may_be_in_force = or_(
        baselines.c.approved_at.is_not(None), baselines.c.state == BaselineState.PROPOSED.value
    )
    queries = [
        select(baseline_runs.c.run_id).join(baselines).where(may_be_in_force),
        select(targets.c.last_run_id).where(targets.c.last_run_id.is_not(None)),
        # Such as the evidence of gate decisions: the database itself would refuse to delete it.
        *(
            select(key.parent).distinct()
            for table in metadata.tables.values()
            for key in table.foreign_keys
            if key.column is runs.c.id and key.ondelete is None
        ),
    ]
    cited = {run_id for query in queries for run_id in connection.scalars(query)}
    return cited.union(*connection.scalars(select(findings.c.evidence))) - {None}


def _cited_logs(connection: Connection) -> set[int]:
    query = select(runs.c.log_id, jobs.c.manifest_id).select_from(runs.outerjoin(jobs))
    rows = connection.execute(query.where(among(connection, runs.c.id, _cited_runs(connection))))
    return {log_id for row in rows for log_id in row if log_id}
