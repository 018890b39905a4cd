"""Stores and judges logs that were made elsewhere."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from canary.drift import gate as drift_gate
from canary.ingest.batches import BATCH_RUNS, Batch, Entry, ReadRun, judged_batches
from canary.ingest.labels import LogLabels
from canary.ingest.rejudge import review_cells_of, stored_context
from canary.inputs.files import Unread, display_name
from canary.model.baselines import Baseline
from canary.model.runs import Run, RunDetail, SeriesKey
from canary.site import Site
from canary.store import baselines, recording, runs
from canary.store.database import Connection
from canary.verdicts.rules.judge import judge


class Ingested(NamedTuple):
    run: Run
    notes: tuple[str, ...]
    file: str
    is_new: bool


@dataclass(slots=True)
class IngestResult:
    runs: list[Ingested] = field(default_factory=list)
    unread: Unread = field(default_factory=Unread)


def ingest(site: Site, entries: Sequence[Entry], show_done: Callable[[int], None]) -> IngestResult:
    """Each batch is stored whole, so after an interruption the same command finishes the job."""
    result, done = IngestResult(), 0
    with site.store.read() as connection:
        in_force = baselines.in_force(connection)
    with closing(judged_batches(site, entries, in_force)) as batches:
        for batch in batches:
            if batch.runs:
                result.runs += _store(site, entries, batch, in_force)
            result.unread.problems += batch.unread.problems
            result.unread.skipped += batch.unread.skipped
            done += batch.files
            show_done(done)
    review_cells_of(site, [each.run for each in result.runs])
    # For a few logs it would double the time, and a script may be ingesting them one by one.
    if len(result.runs) > BATCH_RUNS:
        drift_gate.prepare(site, (each.run.cell for each in result.runs))
    return result


def _store(
    site: Site, entries: Sequence[Entry], batch: Batch, in_force: Mapping[SeriesKey, Baseline]
) -> list[Ingested]:
    ingested = []
    with site.store.write() as connection:
        saved = recording.save(connection, [each.judged for each in batch.runs], site.clock.now())
        known = {each.id for each in saved if not each.is_new}
        stored = {each.run.id: each for each in runs.details(connection, known)} if known else {}
        for read, (run_id, is_new) in zip(batch.runs, saved, strict=True):
            found, labels = entries[read.entry]
            detail = read.judged.detail
            if not is_new:
                detail = _relabelled(site, connection, stored[run_id], read, labels, in_force)
                stored[run_id] = detail
            run = detail.run._replace(id=run_id)
            ingested.append(Ingested(run, detail.notes, display_name(found.path), is_new))
    return ingested


def _labelling(run: Run) -> tuple[object, ...]:
    return run.key, run.cell, run.states


def _relabelled(
    site: Site,
    connection: Connection,
    stored: RunDetail,
    again: ReadRun,
    labels: LogLabels,
    in_force: Mapping[SeriesKey, Baseline],
) -> RunDetail:
    """A run that comes again with another SKU, fabric or cell is corrected, not doubled."""
    if _labelling(again.judged.detail.run) == _labelling(stored.run):
        return stored
    parsed = again.parsed()
    labels = replace(labels, nodes=())  # the same nodes, perhaps in another order
    context = labels.over(stored_context(stored, parsed), parsed)
    fresh = judge(parsed, context, site.catalog, in_force)
    if _labelling(fresh.run) == _labelling(stored.run):
        return stored
    corrected = replace(stored, run=fresh.run._replace(id=stored.run.id), notes=fresh.notes)
    recording.replace_judgement(connection, corrected, site.clock.now())
    return corrected
