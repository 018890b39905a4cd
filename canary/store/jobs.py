"""Jobs on their way from planned to done. Each step happens once, whoever attempts it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter
from sqlalchemy import Connection, Row, bindparam, func, select, text

from canary.model.jobs import Outcome, PlannedMeasurement, ProbeJob, Trigger
from canary.model.nodes import NodeState
from canary.model.runs import UNKNOWN, Source
from canary.store.schema.queue import job_plans, jobs, node_locks
from canary.store.schema.triggers import gpu_time

# Spelt as in the partial index, which SQLite would not use for a bound value.
_IS_ACTIVE = text("state <> 'done'")


class JobState(StrEnum):
    PLANNED = "planned"  # it holds its nodes, and may or may not exist in the cluster
    STARTED = "started"
    COLLECTED = "collected"  # its runs are stored; its objects may still exist
    DONE = "done"


@dataclass(frozen=True, slots=True)
class QueuedJob:
    """A Job with all that judging it needs, so that any process can finish it."""

    job: ProbeJob
    batch: str
    trigger: Trigger
    states: tuple[NodeState, ...]
    sku: str
    fabric: str
    image: str
    gpus: int  # reserved, over all its nodes
    state: JobState = JobState.PLANNED
    id: int = 0
    damaged: bool = False  # its row makes no sense, so all that can be done is to end it


@dataclass(frozen=True, slots=True)
class _Plan:
    measurements: Annotated[tuple[PlannedMeasurement, ...], Field(min_length=1)]
    concurrent: bool
    states: Annotated[tuple[NodeState, ...], Field(min_length=1)]
    sku: str
    fabric: str
    image: str


_read_plan = TypeAdapter(_Plan).validate_python


class Launched(NamedTuple):
    name: str
    trigger: str
    manifest_id: int | None
    facts: Mapping[str, str]


def add(connection: Connection, planned: Sequence[QueuedJob], source: Source) -> None:
    if not planned:
        return
    rows: list[dict[str, Any]] = [
        {
            "name": queued.job.name,
            "state": JobState.PLANNED.value,
            "source": source.value,
            "batch": queued.batch,
            "trigger": queued.trigger.value,
            "probe": queued.job.probe,
            "pool": queued.job.pool,
            "cell": queued.job.cell,
            "created_at": queued.job.created_at,
            "gpus": queued.gpus,
            "gpu_seconds": 0.0,
            "facts": {},
        }
        for queued in planned
    ]
    inserted = connection.execute(jobs.insert().returning(jobs.c.name, jobs.c.id), rows)
    ids: dict[str, int] = dict(inserted.all())
    connection.execute(
        job_plans.insert(), [{"job_id": ids[q.job.name], "plan": _plan(q)} for q in planned]
    )
    connection.execute(
        node_locks.insert(),
        [{"node": node, "job_id": ids[q.job.name]} for q in planned for node in q.job.nodes],
    )


def active(connection: Connection, source: Source) -> list[QueuedJob]:
    query = select(jobs, job_plans.c.plan).outerjoin(job_plans)
    query = query.where(_IS_ACTIVE, jobs.c.source == source.value)
    found = [_queued(connection, row) for row in connection.execute(query).all()]
    return sorted(found, key=lambda queued: queued.id)


def newest(connection: Connection) -> int:
    """The last Job's id. Every Job with a higher one is made later, whatever the clocks say."""
    return connection.scalar(select(func.max(jobs.c.id))) or 0


def locks(connection: Connection) -> dict[str, int]:
    """The Job that holds each node."""
    return dict(connection.execute(select(node_locks.c.node, node_locks.c.job_id)).all())


def mark_started(connection: Connection, job_ids: Collection[int]) -> None:
    planned = jobs.update().where(jobs.c.id.in_(job_ids), jobs.c.state == JobState.PLANNED.value)
    connection.execute(planned.values(state=JobState.STARTED.value))


def awaiting_result(connection: Connection, job_ids: Collection[int]) -> set[int]:
    running = jobs.c.state.in_([JobState.PLANNED.value, JobState.STARTED.value])
    return set(connection.scalars(select(jobs.c.id).where(jobs.c.id.in_(job_ids), running)))


def mark_collected(
    connection: Connection, ended: Sequence[tuple[QueuedJob, Outcome, int | None]], at: datetime
) -> None:
    """Each Job comes with its outcome and the id of its stored manifest."""
    rows = [
        {
            "job": queued.id,
            "state": JobState.COLLECTED.value,
            "finished_at": at,
            "gpu_seconds": queued.gpus * outcome.held_s,
            "manifest_id": manifest_id,
            "facts": dict(outcome.facts),
        }
        for queued, outcome, manifest_id in ended
    ]
    if rows:
        connection.execute(jobs.update().where(jobs.c.id == bindparam("job")), rows)
    spent: dict[tuple[str, str], float] = defaultdict(float)
    for queued, outcome, _ in ended:
        spent[queued.job.cell, queued.trigger.value] += queued.gpus * outcome.held_s
    for (cell, trigger), seconds in spent.items():
        total = gpu_time.update().where(gpu_time.c.cell == cell, gpu_time.c.trigger == trigger)
        if not connection.execute(total.values(seconds=gpu_time.c.seconds + seconds)).rowcount:
            connection.execute(
                gpu_time.insert().values(cell=cell, trigger=trigger, seconds=seconds)
            )


def mark_done(connection: Connection, job_ids: Collection[int]) -> None:
    for table in (node_locks, job_plans):
        connection.execute(table.delete().where(table.c.job_id.in_(job_ids)))
    connection.execute(jobs.update().where(jobs.c.id.in_(job_ids)), {"state": JobState.DONE.value})


def gpu_seconds(connection: Connection, batch: str) -> float:
    """What the batch's finished Jobs have spent."""
    spent = select(func.sum(jobs.c.gpu_seconds)).where(jobs.c.batch == batch)
    return connection.scalar(spent) or 0.0


def gpu_seconds_ever(connection: Connection) -> dict[tuple[str, str], float]:
    """By cell and trigger."""
    return {(row.cell, row.trigger): row.seconds for row in connection.execute(select(gpu_time))}


def count_active(connection: Connection) -> dict[str, int]:
    """By cell."""
    query = select(jobs.c.cell, func.count()).where(_IS_ACTIVE).group_by(jobs.c.cell)
    return dict(connection.execute(query).all())


def last_finished(connection: Connection, batch: str) -> datetime | None:
    query = select(func.max(jobs.c.finished_at)).where(jobs.c.batch == batch)
    at: datetime | None = connection.scalar(query)
    return at


def launched(connection: Connection, job_id: int | None) -> Launched | None:
    query = select(*(jobs.c[name] for name in Launched._fields)).where(jobs.c.id == job_id)
    row = connection.execute(query).first()
    return Launched(*row) if row else None


def _plan(queued: QueuedJob) -> dict[str, Any]:
    return {
        "measurements": [m.to_json() for m in queued.job.measurements],
        "concurrent": queued.job.concurrent,
        "states": queued.states,
        "sku": queued.sku,
        "fabric": queued.fabric,
        "image": queued.image,
    }


def _queued(connection: Connection, row: Row[Any]) -> QueuedJob:
    try:
        plan, trigger, damaged = _read_plan(row.plan), Trigger(row.trigger), False
    except ValueError:
        held = tuple(NodeState(node) for node, job in locks(connection).items() if job == row.id)
        nothing = PlannedMeasurement(row.probe, (), {}, 1, 1, 0)
        plan = _Plan((nothing,), False, held, UNKNOWN, UNKNOWN, "")
        trigger, damaged = Trigger.MANUAL, True
    nodes = tuple(state.name for state in plan.states)
    job = ProbeJob(
        row.name,
        row.probe,
        row.pool,
        row.cell,
        nodes,
        plan.measurements,
        plan.concurrent,
        row.created_at,
    )
    return QueuedJob(
        job,
        row.batch,
        trigger,
        plan.states,
        plan.sku,
        plan.fabric,
        plan.image,
        row.gpus,
        JobState(row.state),
        row.id,
        damaged,
    )
