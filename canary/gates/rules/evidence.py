"""Whether one target has a pass that still counts, and if not, why not."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from canary.findings.rules.measurements import Measurement, Result, voided_by
from canary.findings.rules.port_histories import PortHistories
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
    measurement: Measurement | None = None
    voided_by: str = ""


class Examiner:
    def __init__(
        self,
        port_histories: PortHistories,
        events: Iterable[Event],
        baselines: Mapping[SeriesKey, Baseline],
        fresh_for: timedelta,
        now: datetime,
    ) -> None:
        self._port_histories, self._baselines = port_histories, baselines
        self._oldest, self._newest = now - fresh_for, now + _CLOCK_SKEW
        self._events: dict[str, list[Event]] = {}
        for event in events:
            self._events.setdefault(event.node, []).append(event)

    def evidence(self, node: Node, target: Target) -> Evidence:
        record = self._port_histories.record(target)
        if record is None:
            return Evidence(target, UNTESTED)
        if record.unexplained_failures:
            last = record.unexplained_failures[-1]
            failed = any(m.run.verdict is Verdict.FAIL for m in record.unexplained_failures)
            current = record.failing and not voided_by(last, node, self._events.get(node.name, ()))
            return Evidence(target, FAILED if failed and current else IN_DOUBT, last)
        newest = runner_up = None
        for measurement in reversed(record.passes):
            if measurement.result is not Result.PASS or measurement.at > self._newest:
                continue
            found = self._weigh(node, target, measurement)
            if found.gap is None and measurement.run.key in self._baselines:
                return found
            # An older pass never outweighs a newer one that falls short.
            if found.gap == UNDER_BASELINE:
                return found
            newest = newest or found
            # What voids it voids all before it, though an ingested log has no boot id to show so.
            if found.gap == VOIDED:
                break
            runner_up = runner_up or (found if found.gap is None else None)
        attempt = record.ignored[-1] if record.ignored else None
        return runner_up or newest or Evidence(target, UNTESTED, attempt)

    def is_old(self, measurement: Measurement) -> bool:
        return measurement.at < self._oldest

    def _weigh(self, node: Node, target: Target, measurement: Measurement) -> Evidence:
        judgement, baseline = measurement.run.judgement, self._baselines.get(measurement.run.key)
        if cause := voided_by(measurement, node, self._events.get(node.name, ())):
            return Evidence(target, VOIDED, measurement, cause)
        # It may have passed on the floor alone, before the baseline was approved.
        if baseline and (judgement.busbw or 0) < baseline.limit:
            return Evidence(target, UNDER_BASELINE, measurement)
        if not judgement.proven:
            return Evidence(target, UNPROVEN, measurement)
        return Evidence(target, STALE if self.is_old(measurement) else None, measurement)
