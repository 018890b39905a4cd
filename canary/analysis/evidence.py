"""Whether one target has a pass that still counts, and if not, why not."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from canary.analysis.ledger import Ledger
from canary.analysis.trials import Result, Trial, voided_by
from canary.model.baselines import Baseline
from canary.model.findings import Event
from canary.model.nodes import Node
from canary.model.runs import SeriesKey, Target, Verdict

UNTESTED = "untested"
STALE = "stale"
VOIDED = "voided"
UNPROVEN = "unproven"
FAILED = "failed"
IN_DOUBT = "in_doubt"
UNDER_BASELINE = "below_baseline"

_CLOCK_SKEW = timedelta(minutes=5)


class Evidence(NamedTuple):
    target: Target
    gap: str | None  # None for a pass that counts
    trial: Trial | None = None
    voided_by: str = ""


class Examiner:
    def __init__(
        self,
        ledger: Ledger,
        events: Iterable[Event],
        baselines: Mapping[SeriesKey, Baseline],
        fresh_for: timedelta,
        now: datetime,
    ) -> None:
        self._ledger, self._baselines = ledger, baselines
        self._oldest, self._newest = now - fresh_for, now + _CLOCK_SKEW
        self._events: dict[str, list[Event]] = {}
        for event in events:
            self._events.setdefault(event.node, []).append(event)

    def evidence(self, node: Node, target: Target) -> Evidence:
        record = self._ledger.record(target)
        if record is None:
            return Evidence(target, UNTESTED)
        if record.doubts:
            last = record.doubts[-1]
            failed = any(trial.run.verdict is Verdict.FAIL for trial in record.doubts)
            current = record.failing and not voided_by(last, node, self._events.get(node.name, ()))
            return Evidence(target, FAILED if failed and current else IN_DOUBT, last)
        newest = runner_up = None
        for trial in reversed(record.passes):
            if trial.result is not Result.PASS or trial.at > self._newest:
                continue
            found = self._weigh(node, target, trial)
            if found.gap is None and trial.run.key in self._baselines:
                return found
            # An older pass never outweighs a newer one that falls short.
            if found.gap == UNDER_BASELINE:
                return found
            newest = newest or found
            # What voids it voids all before it, though an ingested log has no boot id to show so.
            if found.gap == VOIDED:
                break
            runner_up = runner_up or (found if found.gap is None else None)
        attempt = record.aside[-1] if record.aside else None
        return runner_up or newest or Evidence(target, UNTESTED, attempt)

    def is_old(self, trial: Trial) -> bool:
        return trial.at < self._oldest

    def _weigh(self, node: Node, target: Target, trial: Trial) -> Evidence:
        judgement, baseline = trial.run.judgement, self._baselines.get(trial.run.key)
        if cause := voided_by(trial, node, self._events.get(node.name, ())):
            return Evidence(target, VOIDED, trial, cause)
        # It may have passed on the floor alone, before the baseline was approved.
        if baseline and (judgement.busbw or 0) < baseline.limit:
            return Evidence(target, UNDER_BASELINE, trial)
        if not judgement.proven:
            return Evidence(target, UNPROVEN, trial)
        return Evidence(target, STALE if self.is_old(trial) else None, trial)
