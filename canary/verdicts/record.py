"""Turns the logs of our own Jobs into judged runs, and a stored run back into its context."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from canary.catalog.catalog import Catalog
from canary.errors import InputError
from canary.model.baselines import Baseline
from canary.model.jobs import Outcome, Output, PlannedMeasurement
from canary.model.runs import UNKNOWN, RunDetail, SeriesKey, Source, Topology
from canary.model.table import ParsedRun
from canary.nccl.parse import parse_text
from canary.nccl.secrets import scrub
from canary.store import logs, recording
from canary.store.jobs import QueuedJob
from canary.store.recording import Judged
from canary.verdicts.rules.identify import Context
from canary.verdicts.rules.judge import judge


def judge_outcome(
    queued: QueuedJob,
    outcome: Outcome,
    source: Source,
    catalog: Catalog,
    baselines: Mapping[SeriesKey, Baseline],
) -> list[Judged]:
    """One run for each of a Job's measurements, however the Job ended."""
    job, judged = queued.job, []
    for measurement in job.measurements:
        output = outcome.outputs[measurement.name]
        text = scrub(output.log)
        try:
            parsed = sole_run(parse_text(text))
        except InputError as error:
            parsed, output = ParsedRun(), Output(text, output.problem or "log_lost", str(error))
        context = Context(
            at=job.created_at,
            source=source,
            cell=job.cell,
            rail=measurement.rail,
            states=queued.states,
            sku=queued.sku,
            fabric=queued.fabric,
            image=queued.image,
            probe=job.probe,
            measurement=measurement,
            problem=output.problem,
            job_id=queued.id,
        )
        detail = judge(parsed, context, catalog, baselines)
        said = (scrub(output.detail),) if output.detail else ()
        judged.append(
            Judged(
                recording.fingerprint(job.name, measurement.name),
                replace(detail, notes=(*said, *detail.notes)),
                logs.pack(text, f"{job.name}/{measurement.name}") if text else None,
            )
        )
    return judged


def sole_run(parsed: Sequence[ParsedRun]) -> ParsedRun:
    """One measurement prints one table. Several mean a binary without MPI, which proves nothing."""
    if not parsed:
        return ParsedRun()
    tables = [run for run in parsed if run.started] or parsed
    failed = next((run for run in parsed if run.failure), tables[0])
    return replace(
        tables[0],
        complete=tables[0].complete and (len(tables) == 1 or len(tables[0].hosts) == 1),
        wrong=any(run.wrong for run in parsed),
        failure=failed.failure,
        failure_line=failed.failure_line,
    )


def context_of(detail: RunDetail) -> Context:
    """What was known of a stored run, to judge its log again."""
    run, key = detail.run, detail.run.key
    fabric = Topology.parse(key.topology).fabric
    measurement = PlannedMeasurement.from_json(detail.command) if detail.command else None
    return Context(
        at=run.at,
        source=run.source,
        cell=run.cell,
        rail=run.rail,
        states=run.states,
        sku=None if key.sku == UNKNOWN else key.sku,
        fabric=None if fabric == UNKNOWN else fabric,
        algorithm=None if key.algorithm == "auto" else key.algorithm,
        collective=None if key.collective == UNKNOWN else key.collective,
        image=run.image,
        probe=run.probe if measurement else None,
        measurement=measurement,
        problem=detail.problem,
        job_id=run.job_id,
    )
