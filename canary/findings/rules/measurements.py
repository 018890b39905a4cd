"""What one run says about the hardware that took part in it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum
from operator import attrgetter

from canary.model.reasons import REASONS, Weight
from canary.model.runs import ALL_REDUCE, Run, Source, Verdict

WRONG_VALUES = "wrong_values"
# The table was finished, but its figure could not be judged.
_UNJUDGED = frozenset({"no_reference", "sizes_too_small"})
_NEVER = datetime.max.replace(tzinfo=UTC)
_JOB = attrgetter("job_id")


class Result(Enum):
    PASS = "pass"
    WORKS = "works"  # it ended without an error, and says nothing about speed
    SLOW = "slow"
    ERROR = "error"
    SUSPECT = "suspect"  # a hang, or a missing HCA
    VOID = "void"  # our own trouble


@dataclass(slots=True, eq=False)
class Measurement:
    run: Run
    at: datetime  # the run's, unless the store's order contradicts it
    nodes: tuple[str, ...]
    result: Result
    failed: bool

    @property
    def order(self) -> tuple[datetime, int]:
        return self.at, self.run.id

    @property
    def reason(self) -> str:
        """The reason code that decided a run that did not pass."""
        return self.run.judgement.reasons[0]

    @property
    def ratio(self) -> float | None:
        """The figure over its baseline, or else over its floor."""
        judgement = self.run.judgement
        reference = judgement.baseline or judgement.floor
        return judgement.busbw / reference if reference and judgement.busbw is not None else None

    @property
    def corrupt(self) -> bool:
        return WRONG_VALUES in self.run.judgement.reasons

    @property
    def ingested(self) -> bool:
        return self.run.source is Source.INGEST


def in_order(runs: Sequence[Run]) -> list[Measurement]:
    """The runs as measurements, oldest first by the store's order where a clock disagrees.

    No run is later than a Job that was made after it was stored, so a clock that was fast, or a
    misdated log, cannot put a pass after a newer failure.
    """
    times: dict[int, datetime] = {}
    latest = _NEVER
    for run in sorted(filter(_JOB, runs), key=_JOB, reverse=True):
        times[run.id] = latest = min(run.at, latest)
    latest = _NEVER
    for run in sorted(runs, key=attrgetter("id"), reverse=True):
        if run.job_id:
            latest = min(times[run.id], latest)
        else:
            times[run.id] = min(run.at, latest)
    return sorted((_measurement(run, times[run.id]) for run in runs), key=attrgetter("order"))


def _measurement(run: Run, at: datetime) -> Measurement:
    passed = run.verdict is Verdict.PASS and run.key.collective == ALL_REDUCE
    result = Result.PASS if passed else _result(run)
    failed = result not in (Result.PASS, Result.WORKS, Result.VOID)
    return Measurement(run, at, run.nodes, result, failed)


def _result(run: Run) -> Result:
    if run.verdict is Verdict.PASS:
        return Result.WORKS
    weights = {code: REASONS[code].weight for code in run.judgement.reasons if code in REASONS}
    if run.verdict is Verdict.FAIL:
        if Weight.ERROR in weights.values():
            return Result.ERROR
        return Result.SLOW if run.key.collective == ALL_REDUCE else Result.WORKS
    codes = [code for code, weight in weights.items() if weight is not Weight.NOTE]
    if not codes:
        return Result.VOID
    if weights[codes[0]] is Weight.SUSPECT:
        return Result.SUSPECT
    # In a log made elsewhere, a hang leaves no trace but a table that never ends.
    if codes[0] == "incomplete" and run.source is Source.INGEST and len(run.states) > 1:
        return Result.SUSPECT
    return Result.WORKS if _UNJUDGED.issuperset(codes) else Result.VOID


def partners_in(measurements: Iterable[Measurement], node: str) -> set[str]:
    return {name for m in measurements for name in m.nodes} - {node}
