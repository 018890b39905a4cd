"""What a request still needs, target by target: its conclusion, or the next run to make."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

from canary.findings.rules import blame
from canary.findings.rules.diagnosis import Diagnosis
from canary.findings.rules.measurements import Measurement, Result, partners_in
from canary.findings.rules.port_histories import Record
from canary.model.findings import Finding, Kind, Origin
from canary.model.jobs import Request, Trigger
from canary.model.nodes import Node
from canary.model.runs import Target, Verdict, worst
from canary.model.scope import BLAMING, SHARED, by_node, covers
from canary.probes.kinds import in_groups
from canary.proof.rules import Claim, Subjects, follows

ROUNDS = 4
CANNOT_TELL = "cannot_tell"
NO_PARTNER = "no_partner"
_NEED_A_PERSON = {"network_unreachable", "rails_mismatch"}  # so trying again cannot help
_BACK_OFF = (timedelta(minutes=1), timedelta(minutes=5), timedelta(minutes=25))


class Conclusion(NamedTuple):
    verdict: Verdict
    reasons: tuple[str, ...] = ()


def combined(conclusions: Sequence[Conclusion]) -> Conclusion:
    verdict = worst(conclusion.verdict for conclusion in conclusions)
    reasons = (code for each in conclusions if each.verdict is verdict for code in each.reasons)
    return Conclusion(verdict, tuple(dict.fromkeys(reasons)))


@dataclass(frozen=True, slots=True)
class Need:
    """A run that a target should have."""

    target: Target
    otherwise: Conclusion | None = None  # what stands without it; None if there is no result yet
    tried: frozenset[str] = frozenset()  # partners that would add little
    new_partner: bool = False  # those partners would add nothing
    group: tuple[str, ...] = ()  # exactly these nodes, to try a route again
    failures: int = 0  # in a row, during this request
    optional: bool = False  # not worth waiting for a tenant
    not_before: datetime | None = None

    @property
    def retest(self) -> bool:
        return self.otherwise is not None


class Assessor:
    def __init__(self, diagnosis: Diagnosis, subjects: Subjects) -> None:
        self._port_histories = diagnosis.port_histories
        self._findings = by_node(diagnosis.open)
        self._subjects = subjects

    def assess(self, request: Request, node: Node, target: Target) -> Conclusion | Need:
        record = self._port_histories.record(target)
        if record is None:
            return Need(target)
        own = self._since(request, node, target, record.results)
        ignored = self._since(request, node, target, record.ignored)
        step = self._next(request, record, own, ignored)
        if isinstance(step, Conclusion) or not ignored:
            return step

        newest = own[-1].run.id if own else -1
        voids = [m for m in ignored if m.result is Result.VOID and m.run.id > newest]
        spent = len(voids) > len(_BACK_OFF) or any(
            _NEED_A_PERSON.intersection(m.run.judgement.reasons) for m in voids
        )
        if voids and (step.optional or not request.patient or spent):
            ours = voids[-1].run.judgement.reasons
            if step.otherwise and (step.optional or step.otherwise.verdict is Verdict.FAIL):
                return step.otherwise
            return Conclusion(Verdict.UNKNOWN, ours)
        if sum(m.result is not Result.VOID for m in ignored) >= 2 * ROUNDS:
            return step.otherwise or Conclusion(Verdict.UNKNOWN, (CANNOT_TELL,))
        if voids:
            step = replace(step, not_before=voids[-1].at + _BACK_OFF[len(voids) - 1])
        if step.new_partner:
            return step
        return replace(step, tried=step.tried | partners_in(ignored, node.name))

    def partner_retests(self, request: Request, target: Target) -> Iterator[Need]:
        """Runs for a suspect's partners, which may have no request of their own."""
        record = self._port_histories.record(target)
        if record is None or self._covering(target, SHARED):
            return
        # A blamed target explains its own failures, but not those that count against a partner.
        blamed = bool(self._covering(target, BLAMING))
        for failure in [m for m in record.ignored if m.failed] if blamed else record.failures:
            for end in record.series.ends(failure) if _answers(failure, request) else ():
                since = [m for m in (*end.results, *end.ignored) if _answers(m, request)]
                if (
                    end is not record
                    and len(since) < ROUNDS
                    and all(m.result is not Result.VOID for m in since)
                    and not self._covering(end.target, BLAMING | SHARED)
                    and (
                        end.unexplained_failures
                        or (not blamed and _must_show_itself_good(end, record, failure))
                    )
                ):
                    yield Need(
                        end.target,
                        Conclusion(Verdict.UNKNOWN),
                        frozenset(partners_in([failure, *end.unexplained_failures], end.node)),
                        new_partner=True,
                        failures=len(end.unexplained_failures) or ROUNDS,
                        optional=True,
                    )

    def _since(
        self, request: Request, node: Node, target: Target, measurements: Sequence[Measurement]
    ) -> list[Measurement]:
        return [
            m
            for m in measurements
            if _answers(m, request)
            and (m.result is Result.VOID or not self._subjects.outdated(Claim(m.run, target, node)))
        ]

    def _covering(self, target: Target, kinds: Iterable[Kind]) -> list[Finding]:
        return [
            finding
            for finding in self._findings.get(target.node, ())
            if finding.origin is Origin.RUNS and finding.kind in kinds and covers(finding, target)
        ]

    def _next(
        self, request: Request, record: Record, own: list[Measurement], ignored: list[Measurement]
    ) -> Conclusion | Need:
        target = record.target
        lost = [m for m in ignored if m.failed]
        if lost and (explained := self._explained(target, lost)):
            return explained
        if not own:
            unjudged = [m for m in ignored if m.result is Result.WORKS]
            return _verdict_of(unjudged[-1]) if unjudged else Need(target)
        failures = [m for m in own if m.failed]
        if own[-1].result is Result.WORKS and not failures:
            return _verdict_of(own[-1])

        if blaming := self._covering(target, BLAMING):
            return _closing(request, record, failures, blaming[0])
        if record.unexplained_failures:
            return self._retest(request, record, own, lost)
        return self._recheck(request, record, own) or _verdict_of(own[-1])

    def _explained(self, target: Target, lost: list[Measurement]) -> Conclusion | None:
        """The conclusion, if a finding of its path or of its node explains the failed runs."""
        for finding in self._findings.get(target.node, ()):
            if finding.origin is not Origin.RUNS:
                continue
            for measurement in lost:
                if finding.kind is Kind.PATH:
                    if set(measurement.nodes) == set(finding.nodes) and covers(finding, target):
                        return Conclusion(Verdict.FAIL, measurement.run.judgement.reasons)
                elif in_groups(target.probe) and not covers(finding, target):
                    return _verdict_of(measurement)
        return None

    def _retest(
        self, request: Request, record: Record, own: list[Measurement], lost: list[Measurement]
    ) -> Conclusion | Need:
        failures = [m for m in own if m.failed]
        shared = self._covering(record.target, SHARED)
        if shared and failures and shared[0].opened_at <= request.created_at:
            return _verdict_of(failures[-1])
        failed = record.failing and any(m.run.verdict is Verdict.FAIL for m in failures)
        reasons = [
            *(m.reason for m in failures),
            *[CANNOT_TELL] * (not shared or not failures),
        ]
        otherwise = Conclusion(
            Verdict.FAIL if failed else Verdict.UNKNOWN, tuple(dict.fromkeys(reasons))
        )

        in_a_row = sum(1 for _ in takewhile(lambda m: m.failed, reversed(own)))
        hopeless = in_a_row >= ROUNDS - 1 and not blame.controlled(record.series, failures[0])
        inherited = not _answers(record.unexplained_failures[0], request)
        spent = [*own, *lost] if inherited else _episode([*own, *lost])
        if len(spent) >= ROUNDS or (shared and hopeless):
            return otherwise
        if len(failures) > 1 and (again := self._suspect_route(request, record, failures[-1])):
            return replace(again, otherwise=otherwise, optional=False)
        tried = frozenset(partners_in([*own, *record.unexplained_failures], record.node))
        need = Need(record.target, otherwise, tried, failures=in_a_row)
        # One run of the same group clears all its members of chance; apart, they need one each.
        # A member that was only lent has no failure yet, and gets it once the others have passed.
        last = own[-1]
        alike = all(end.unexplained_failures in ([], [last]) for end in record.series.ends(last))
        if len(last.nodes) > 2 and record.unexplained_failures == [last] and alike:
            return replace(need, group=last.nodes)
        return need

    def _recheck(self, request: Request, record: Record, own: list[Measurement]) -> Need | None:
        """Runs beyond a pass: for a route that failed, and for findings that passes close."""
        target, passed = record.target, _verdict_of(own[-1])
        # A route that kept failing until an earlier sweep ran out of rounds is taken up again.
        repeats = Counter(m.nodes for m in record.failures if not m.ingested)
        for measurement in record.failures:
            unsettled = measurement in own or repeats[measurement.nodes] > 1
            if unsettled and (again := self._suspect_route(request, record, measurement)):
                return replace(again, otherwise=passed)
        needed = record.series.passes_to_close
        for finding in self._findings.get(target.node, ()):
            if not covers(finding, target):
                continue
            if finding.kind is Kind.PATH and finding.origin is Origin.RUNS:
                # Passes add up over nights, so only someone who waits needs them all now.
                can_wait = request.trigger is Trigger.NIGHTLY
                if can_wait and self._rounds(request, target.node, target.probe) >= ROUNDS:
                    continue
                if sum(set(m.nodes) == set(finding.nodes) for m in own) < needed:
                    return Need(target, passed, group=finding.nodes, optional=True)
            elif finding.kind is Kind.PORT and finding.origin is Origin.FLAP:
                tried = frozenset(partners_in(own, target.node))
                if len(tried) < needed:
                    return Need(target, passed, tried, new_partner=True, optional=True)
        return None

    def _suspect_route(self, request: Request, record: Record, failure: Measurement) -> Need | None:
        """The same pair again, if both ends passed with others: it tells chance from a bad path."""
        if len(failure.nodes) != 2:
            return None
        series = record.series
        route = self._port_histories.route(failure.nodes, series.rail)
        failures = blame.route_failures(route, series.passes_to_close)
        if not failures or not blame.ends_work_elsewhere(self._port_histories, failures):
            return None
        # Retests of the ends themselves come first.
        for node in failure.nodes:
            for other in self._port_histories.records_of(node):
                if any(set(m.nodes) != set(failure.nodes) for m in other.unexplained_failures):
                    return None
        # A first repeat that fails needs a round after it.
        rounds_left = ROUNDS - max(self._rounds(request, n, series.probe) for n in failure.nodes)
        if rounds_left < (2 if len(failures) == 1 else 1):
            return None
        return Need(record.target, group=failure.nodes, optional=True)

    def _rounds(self, request: Request, node: str, probe: str) -> int:
        """The Jobs that the node has been in: a new one brings a new partner or repeats a rail."""
        measurements = [
            m
            for record in self._port_histories.records_of(node)
            if record.series.probe == probe
            for m in (*record.results, *record.ignored)
            if _answers(m, request)
        ]
        rounds, nodes, rails = 0, set[str](), set[str]()
        for measurement in sorted(measurements, key=lambda m: m.run.id):
            if set(measurement.nodes) != nodes or measurement.run.rail in rails:
                rounds, nodes, rails = rounds + 1, set(measurement.nodes), set()
            rails.add(measurement.run.rail)
        return rounds


def _answers(measurement: Measurement, request: Request) -> bool:
    """True if we launched it after the request was made."""
    run = measurement.run
    return not measurement.ingested and follows(run, request.after_job, request.created_at)


def _must_show_itself_good(partner: Record, suspect: Record, failure: Measurement) -> bool:
    if partner.measured_after(failure):
        return False
    # If the suspect passes, the failure is the partner's to answer. One pass is enough for the
    # suspect if its other failures were with a port that is about to be blamed.
    own = [
        each
        for each in suspect.unexplained_failures
        if each is failure
        or not any(
            end is not suspect and each in end.unexplained_failures[:-1]
            for end in suspect.series.ends(each)
        )
    ]
    if suspect.good or len(own) == 1:
        return True
    return not (
        blame.was_healthy(partner, failure)
        and blame.controlled(suspect.series, suspect.unexplained_failures[0])
    )


def _closing(
    request: Request, record: Record, failures: list[Measurement], finding: Finding
) -> Conclusion | Need:
    """The next step for a blamed target. Outside a nightly sweep, one failure may be chance."""
    if record.cleared:
        return _verdict_of(record.results[-1])
    otherwise = Conclusion(Verdict.UNKNOWN, (NO_PARTNER,))
    if failures:
        otherwise = Conclusion(Verdict.FAIL, failures[-1].run.judgement.reasons)
        new = finding.opened_at > request.created_at
        if new or len(failures) > 1 or failures[0].corrupt or request.trigger is Trigger.NIGHTLY:
            return otherwise
    passes = record.passes
    tried = frozenset(partners_in(passes or failures, record.node))
    return Need(
        record.target, otherwise, tried, new_partner=bool(passes) and record.partners_to_close > 0
    )


def _episode(measurements: list[Measurement]) -> list[Measurement]:
    """The runs since the present failures began. Two passes in a row end earlier ones."""
    measurements = sorted(measurements, key=lambda m: m.run.id)
    start = 0
    for index, measurement in enumerate(measurements):
        if measurement.failed and not any(
            before.failed for before in measurements[max(0, index - 2) : index]
        ):
            start = index
    return measurements[start:]


def _verdict_of(measurement: Measurement) -> Conclusion:
    return Conclusion(measurement.run.verdict, measurement.run.judgement.reasons)
