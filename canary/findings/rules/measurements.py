"""What one run says about the hardware that took part in it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import Enum

from canary.model.findings import VOIDS_EVIDENCE, Event
from canary.model.nodes import Node
from canary.model.reasons import REASONS, Weight
from canary.model.runs import ALL_REDUCE, Run, Source, Verdict

WRONG_VALUES = "wrong_values"
# The table was finished, but its figure could not be judged.
_UNJUDGED = frozenset({"no_reference", "sizes_too_small"})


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
    at: datetime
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


def measurement_of(run: Run) -> Measurement:
    nodes = tuple([state.name for state in run.states])
    if run.judgement.verdict is Verdict.PASS and run.key.collective == ALL_REDUCE:
        return Measurement(run, run.at, nodes, Result.PASS, False)
    result = _result(run)
    return Measurement(run, run.at, nodes, result, result not in (Result.WORKS, Result.VOID))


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


def voided_by(measurement: Measurement, node: Node, events: Iterable[Event]) -> str | None:
    """Why the run no longer speaks for the node as it is now, given that node's events."""
    state = measurement.run.states[measurement.nodes.index(node.name)]
    if state.uid and node.uid:
        if state.uid != node.uid:
            return "replaced"
    elif node.created_at and measurement.at < node.created_at:
        return "replaced"
    if state.boot_id and node.boot_id and state.boot_id != node.boot_id:
        return "reboot"
    if state.driver and node.driver and state.driver != node.driver:
        return "driver_change"
    for event in events:
        if event.kind in VOIDS_EVIDENCE and event.at > measurement.at:
            # A group's run uses every rail, so one rail's flap voids it too.
            on_every_rail = len(measurement.nodes) > 1 and not measurement.run.rail
            if not event.rail or event.rail == measurement.run.rail or on_every_rail:
                return event.kind.value
    return None
