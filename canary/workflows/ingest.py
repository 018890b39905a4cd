"""Stores and judges logs that were made elsewhere."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from canary.analysis.identify import Context
from canary.analysis.verdict import judge
from canary.errors import InputError
from canary.model.baselines import Baseline
from canary.model.runs import Run, RunDetail, SeriesKey, Source
from canary.model.table import ParsedRun, Row
from canary.store import baselines, recording, runs
from canary.store.database import Connection
from canary.workflows.files import Found, Unread
from canary.workflows.labels import Labels
from canary.workflows.record import Judged, save
from canary.workflows.rejudge import review_cells_of, stored_context
from canary.workflows.site import Site
from canary.workflows.storable import StorableLog, read_storable

# A transaction stays short enough for the scheduler's writes to get their turn.
_BATCH_RUNS = 500
_BATCH_BYTES = 32 << 20


class Ingested(NamedTuple):
    run: Run
    notes: tuple[str, ...]
    file: str
    is_new: bool


@dataclass(slots=True)
class IngestResult:
    runs: list[Ingested] = field(default_factory=list)
    unread: Unread = field(default_factory=Unread)


class _Pending(NamedTuple):
    judged: Judged
    parsed: ParsedRun
    labels: Labels
    file: str


def ingest(site: Site, entries: Iterable[tuple[Found, Labels]]) -> IngestResult:
    """Each batch is stored whole, so after an interruption the same command finishes the job."""
    result = IngestResult()
    with site.store.read() as connection:
        in_force = baselines.in_force(connection)
    for logs in _read_in_batches(entries, result.unread):
        batch = [run for log, labels in logs for run in _judge_log(site, log, labels, in_force)]
        result.runs += _store(site, batch, in_force)
    review_cells_of(site, [each.run for each in result.runs])
    return result


def _read_in_batches(
    entries: Iterable[tuple[Found, Labels]], unread: Unread
) -> Iterator[list[tuple[StorableLog, Labels]]]:
    batch, held_runs, held_bytes = [], 0, 0
    for found, labels in entries:
        try:
            log = read_storable(found.path)
        except InputError as error:
            unread.add(found, error)
            continue
        if not log.runs:
            unread.add(found)
            continue
        batch.append((log, labels))
        held_runs += len(log.runs)
        held_bytes += len(log.packed.body)
        if held_runs >= _BATCH_RUNS or held_bytes >= _BATCH_BYTES:
            yield batch
            batch, held_runs, held_bytes = [], 0, 0
    if batch:
        yield batch


def _judge_log(
    site: Site, log: StorableLog, labels: Labels, in_force: Mapping[SeriesKey, Baseline]
) -> Iterator[_Pending]:
    now = site.clock.now()
    repeats: Counter[bytes] = Counter()
    for position, parsed in enumerate(log.runs):
        context = labels.over(Context(min(parsed.started_at or now, now), Source.INGEST), parsed)
        detail = replace(judge(parsed, context, site.catalog, in_force), log_position=position)
        identity = _identity(parsed, labels, detail.run, log.packed.digest)
        repeats[identity] += 1
        mark = recording.fingerprint(identity.hex(), repeats[identity])
        yield _Pending(Judged(mark, detail, log.packed), parsed, labels, log.packed.name)


def _identity(parsed: ParsedRun, labels: Labels, run: Run, log_digest: bytes) -> bytes:
    """No two runs print the same times, so a table is known again in a quoted or a longer log."""
    content = _packed(parsed.rows) if parsed.rows else log_digest
    ending = (parsed.collective, parsed.gpu, parsed.complete, parsed.avg_busbw, parsed.failure)
    at: datetime | None = labels.at or parsed.started_at
    return recording.fingerprint(content.hex(), ending, at, sorted(run.nodes), labels.rail)


def _packed(rows: Sequence[Row]) -> bytes:
    """Every cell, without the cost of printing its figures."""
    parts = []
    for row in rows:
        parts.append(f"{row.size_bytes} {row.dtype} {row.redop}".encode())
        for time_us, algbw, busbw, wrong in row.halves:
            parts.append(struct.pack("<4d", time_us, algbw, busbw, -1 if wrong is None else wrong))
    return b"".join(parts)


def _store(
    site: Site, batch: Sequence[_Pending], in_force: Mapping[SeriesKey, Baseline]
) -> list[Ingested]:
    first = {each.judged.fingerprint: each.judged for each in reversed(batch)}
    with site.store.write() as connection:
        known = recording.known(connection, first)
        stored = {each.run.id: each for each in runs.details(connection, known.values())}
        judged = [first[each.judged.fingerprint] for each in batch]
        ingested = []
        for each, run_id in zip(batch, save(connection, judged, site.clock.now()), strict=True):
            is_new, detail = run_id not in stored, each.judged.detail
            if is_new:
                stored[run_id] = replace(detail, run=replace(detail.run, id=run_id))
            else:
                stored[run_id] = _relabelled(site, connection, stored[run_id], each, in_force)
            ingested.append(Ingested(stored[run_id].run, stored[run_id].notes, each.file, is_new))
    return ingested


def _relabelled(
    site: Site,
    connection: Connection,
    stored: RunDetail,
    again: _Pending,
    in_force: Mapping[SeriesKey, Baseline],
) -> RunDetail:
    """A run that comes again with another SKU, fabric or cell is corrected, not doubled."""
    labels = replace(again.labels, nodes=())  # the same nodes, perhaps in another order
    context = labels.over(stored_context(stored, again.parsed), again.parsed)
    fresh = judge(again.parsed, context, site.catalog, in_force)
    old, new = stored.run, fresh.run
    if (new.key, new.cell, new.states) == (old.key, old.cell, old.states):
        return stored
    [kept] = runs.details(connection, [old.id])
    corrected = replace(kept, run=replace(new, id=old.id), notes=fresh.notes)
    recording.replace_judgement(connection, corrected, site.clock.now())
    return corrected
