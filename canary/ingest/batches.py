"""Reads, parses and judges logs that were made elsewhere, on several cores where there are many."""

import struct
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import partial
from itertools import cycle
from operator import attrgetter
from typing import Any, NamedTuple

from canary import forked
from canary.errors import InputError
from canary.ingest.labels import LogLabels
from canary.ingest.storable import StorableLog, read_storable
from canary.inputs.files import Found, Unread
from canary.model.baselines import Baseline
from canary.model.runs import Run, SeriesKey, Source
from canary.model.table import ParsedRun, Row
from canary.site import Site
from canary.store import sizes
from canary.store.lookup import chunks
from canary.store.recording import Judged, fingerprint
from canary.verdicts.rules.identify import Context
from canary.verdicts.rules.judge import judge

Entry = tuple[Found, LogLabels]

# A transaction stays short enough for the scheduler's writes to get their turn.
BATCH_RUNS = 500
_BATCH_BYTES = 32 << 20
_MOST_READERS = 3  # With more, they wait for the store.


# A ParsedRun takes several times as long to pickle as these and the stored form of its rows.
_all_but_rows = attrgetter(*(each.name for each in fields(ParsedRun)[1:]))


class ReadRun(NamedTuple):
    entry: int  # its number among the entries
    judged: Judged
    facts: tuple[Any, ...]

    def parsed(self) -> ParsedRun:
        return ParsedRun(sizes.decode(self.judged.sizes), *self.facts)


@dataclass(slots=True)
class Batch:
    runs: list[ReadRun] = field(default_factory=list)
    unread: Unread = field(default_factory=Unread)
    files: int = 0
    log_bytes: int = 0


def judged_batches(
    site: Site, entries: Sequence[Entry], in_force: Mapping[SeriesKey, Baseline]
) -> Generator[Batch, None, None]:
    """In the order of the entries. The readers take turns, each with a share of them."""
    shares = list(chunks(enumerate(entries), BATCH_RUNS))
    count = min(forked.cores(), _MOST_READERS, len(shares))
    site.store.close()  # A connection that a reader inherits could outlive us, with our lock.
    with ExitStack() as stack:
        work = (partial(_read, site, shares[first::count], in_force) for first in range(count))
        readers = [stack.enter_context(forked.ahead(each, fork=count > 1)) for each in work]
        for share, reader in zip(shares, cycle(readers)):
            files_left = len(share)
            while files_left:
                batch = next(reader)
                files_left -= batch.files
                yield batch


def _read(
    site: Site, shares: Iterable[list[tuple[int, Entry]]], in_force: Mapping[SeriesKey, Baseline]
) -> Iterator[Batch]:
    for share in shares:
        batch = Batch()
        for number, (found, labels) in share:
            if len(batch.runs) >= BATCH_RUNS or batch.log_bytes >= _BATCH_BYTES:
                yield batch
                batch = Batch()
            batch.files += 1
            try:
                log = read_storable(found.path)
            except InputError as error:
                batch.unread.add(found, error)
                continue
            if not log.runs:
                batch.unread.add(found)
                continue
            judged = zip(_judge_log(site, log, labels, in_force), log.runs, strict=True)
            batch.runs += (ReadRun(number, each, _all_but_rows(run)) for each, run in judged)
            batch.log_bytes += len(log.packed.body)
        yield batch


def _judge_log(
    site: Site, log: StorableLog, labels: LogLabels, in_force: Mapping[SeriesKey, Baseline]
) -> Iterator[Judged]:
    now = site.clock.now()
    repeats: Counter[bytes] = Counter()
    for position, parsed in enumerate(log.runs):
        context = labels.over(Context(min(parsed.started_at or now, now), Source.INGEST), parsed)
        detail = judge(parsed, context, site.catalog, in_force)
        identity = _identity(parsed, labels, detail.run, log.packed.digest)
        repeats[identity] += 1
        mark = fingerprint(identity.hex(), repeats[identity])
        yield Judged.of(mark, replace(detail, log_position=position), log.packed)


def _identity(parsed: ParsedRun, labels: LogLabels, run: Run, log_digest: bytes) -> bytes:
    """No two runs print the same times, so a table is known again in a quoted or a longer log."""
    content = _packed(parsed.rows) if parsed.rows else log_digest
    ending = (parsed.collective, parsed.gpu, parsed.complete, parsed.avg_busbw, parsed.failure)
    at: datetime | None = labels.at or parsed.started_at
    return fingerprint(content.hex(), ending, at, sorted(run.nodes), labels.rail)


def _packed(rows: Sequence[Row]) -> bytes:
    """Every cell, without the cost of printing its figures."""
    parts = []
    for row in rows:
        parts.append(f"{row.size_bytes} {row.dtype} {row.redop}".encode())
        for time_us, algbw, busbw, wrong in row.halves:
            parts.append(struct.pack("<4d", time_us, algbw, busbw, -1 if wrong is None else wrong))
    return b"".join(parts)
