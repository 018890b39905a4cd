"""Builds the Job that runs a probe on the nodes that the planner has put together."""

from datetime import datetime

from canary.config.pools import Pool
from canary.config.site import Config
from canary.model.jobs import Assignment, ProbeJob
from canary.probes.kinds import KINDS


def build_job(
    config: Config, assignment: Assignment, pool: Pool, cell: str, name: str, now: datetime
) -> ProbeJob:
    timeout_s = max(1, round(config.timeouts.measure.total_seconds()))
    measure = KINDS[assignment.probe].measurement
    measurements = tuple(measure(pool, rail, timeout_s) for rail in assignment.rails or [""])
    # Rails that share a GPU would slow each other down, and on EFA two GPUs may share a NIC.
    gpus = {pool.rails[rail].gpu for rail in assignment.rails}
    concurrent = pool.concurrent_rails and len(gpus) == len(assignment.rails) and not pool.is_efa
    return ProbeJob(
        name, assignment.probe, pool.name, cell, assignment.nodes, measurements, concurrent, now
    )


def out_of_reach(pool: Pool, job: ProbeJob) -> str | None:
    """Why the Job is not launched, if it needs a network that the pool's pods cannot reach."""
    return pool.unreachable if any(each.network for each in job.measurements) else None
