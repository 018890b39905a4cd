"""Stores and judges logs that were made elsewhere."""

import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from canary.drift import gate as drift_gate
from canary.errors import InputError
from canary.ingest.labels import LogLabels
from canary.ingest.rejudge import judged_again, review_cells_of, stored_context
from canary.ingest.storable import StorableLog, read_storable
from canary.inputs.files import Found, Unread
from canary.model.runs import Run, RunDetail
from canary.model.table import ParsedRun, Row
from canary.nccl.signatures import SIGNATURES
from canary.site import Site
from canary.store import recording, runs
from canary.store.database import Connection
from canary.store.recording import Judged, fingerprint
from canary.verdicts.judging import Judge

# A transaction stays short enough for the scheduler's writes to get their turn.
BATCH_RUNS = 500
_BATCH_BYTES = 32 << 20
_FAILURES = (None, *{each.reason for each in SIGNATURES.values() if each.when == "failure"})


class Ingested(NamedTuple):
    run: Run
    notes: tuple[str, ...]
    file: str
    is_new: bool


class _ReadRun(NamedTuple):
    file: str
    labels: LogLabels
    parsed: ParsedRun
    judged: Judged


def import_logs(
    site: Site,
    entries: Sequence[tuple[Found, LogLabels]],
    unread: Unread,
    on_progress: Callable[[int, int], None],
) -> list[Ingested]:
    """Every run in these files, as stored. A file that gives none is added to `unread`.

    Each batch is stored whole, so after an interruption the same command finishes the job.
    """
    judge = Judge(site)
    ingested: list[Ingested] = []
    batch: list[_ReadRun] = []
    log_bytes = 0
    for done, (found, labels) in enumerate(entries, 1):
        try:
            log = read_storable(found.path)
        except InputError as error:
            unread.add(found, error)
        else:
            if not log.runs:
                unread.add(found)
            batch += _judge_log(site, log, labels, judge)
            log_bytes += len(log.packed.body)
        if batch and (
            len(batch) >= BATCH_RUNS or log_bytes >= _BATCH_BYTES or done == len(entries)
        ):
            ingested += _store(site, batch, judge)
            batch, log_bytes = [], 0
        on_progress(done, len(entries))
    review_cells_of(site, [each.run for each in ingested])
    # For a few logs it would double the time, and a script may be ingesting them one by one.
    if len(ingested) > BATCH_RUNS:
        drift_gate.prepare(site, (each.run.cell for each in ingested))
    return ingested


def _judge_log(site: Site, log: StorableLog, labels: LogLabels, judge: Judge) -> Iterator[_ReadRun]:
    now = site.clock.now()
    repeats: Counter[bytes] = Counter()
    for position, parsed in enumerate(log.runs):
        context = labels.context(parsed, now)
        detail = replace(judge(parsed, context), log_position=position)
        identity = _identity(parsed, labels, detail.run, log.identity)
        repeats[identity] += 1
        mark = fingerprint(identity.hex(), repeats[identity])
        # An earlier release may have known the failure by another name, or not at all.
        others = (replace(parsed, failure=name) for name in _FAILURES if parsed.failure)
        former = (_identity(other, labels, detail.run, log.identity).hex() for other in others)
        marks = tuple(fingerprint(each, repeats[identity]) for each in former)
        yield _ReadRun(log.packed.name, labels, parsed, Judged(mark, detail, log.packed, marks))


def _identity(parsed: ParsedRun, labels: LogLabels, run: Run, log_digest: bytes) -> bytes:
    """A digest that is the same for this run in a quoted or a longer log.

    It rests on the table, since no two runs print the same times. Stores hold it, so it is fixed.
    """
    content = _packed(parsed.rows) if parsed.rows else log_digest
    ending = (parsed.collective, parsed.gpu, parsed.complete, parsed.avg_busbw, parsed.failure)
    at = labels.at or parsed.started_at
    return fingerprint(content.hex(), ending, at, sorted(run.nodes), labels.rail)


def _packed(rows: Sequence[Row]) -> bytes:
    parts = []
    for row in rows:
        parts.append(f"{row.size_bytes} {row.dtype} {row.redop}".encode())
        for time_us, algbw, busbw, wrong in row.halves:
            parts.append(struct.pack("<4d", time_us, algbw, busbw, -1 if wrong is None else wrong))
    return b"".join(parts)


def _store(site: Site, batch: Sequence[_ReadRun], judge: Judge) -> list[Ingested]:
    ingested = []
    with site.store.write() as connection:
        saved = recording.save(connection, [each.judged for each in batch], site.clock.now())
        known = {each.id for each in saved if not each.is_new}
        stored = {each.run.id: each for each in runs.details(connection, known)} if known else {}
        for read, (run_id, is_new) in zip(batch, saved, strict=True):
            detail = read.judged.detail
            if not is_new:
                detail = _relabelled(site, connection, stored[run_id], read, judge)
                stored[run_id] = detail
            run = detail.run._replace(id=run_id)
            ingested.append(Ingested(run, detail.notes, read.file, is_new))
    return ingested


def _labelling(detail: RunDetail) -> tuple[object, ...]:
    return detail.run.key, detail.run.cell, detail.run.states, detail.nics


def _relabelled(
    site: Site, connection: Connection, stored: RunDetail, again: _ReadRun, judge: Judge
) -> RunDetail:
    """The stored run, corrected in place if it has come again with other labels."""
    if _labelling(again.judged.detail) == _labelling(stored):
        return stored
    labels = replace(again.labels, nodes=())  # the same nodes, perhaps in another order
    context = labels.over(stored_context(stored, again.parsed), again.parsed)
    fresh = judge(again.parsed, context)
    if _labelling(fresh) == _labelling(stored):
        return stored
    corrected = judged_again(stored, fresh)
    recording.replace_judgement(connection, corrected, site.clock.now())
    return corrected
