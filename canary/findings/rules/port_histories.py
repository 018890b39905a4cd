"""Each port's results in order, with every failure counted against the ends that may be its cause.

A failure between two healthy ports counts against both. It does not count against a healthy port
that partners a suspect one, so that the partner stays known good, unless the suspect later passes.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

from canary.config.site import Config
from canary.findings.rules.measurements import Measurement, Result, in_order, partners_in
from canary.model.findings import Finding, Origin
from canary.model.runs import Run, Target
from canary.model.scope import RECOVERED, SHARED, by_node, covers
from canary.probes.kind import Shape
from canary.probes.kinds import KINDS, in_groups, shape_of

JUST_BEFORE = timedelta(minutes=15)


@dataclass(slots=True, eq=False)
class Record:
    """The history of one target: a port, a node's NVLink, or its place in groups."""

    node: str
    series: "Series"
    results: list[Measurement] = field(
        default_factory=list
    )  # successes, and failures that count against it
    unexplained_failures: list[Measurement] = field(
        default_factory=list
    )  # with too few passes since
    ignored: list[Measurement] = field(
        default_factory=list
    )  # our own trouble, or another's failure

    @property
    def target(self) -> Target:
        return Target(self.node, self.series.probe, self.series.rail)

    @property
    def failing(self) -> bool:
        return bool(self.results) and self.results[-1].failed

    @property
    def good(self) -> bool:
        return bool(self.results) and not self.results[-1].failed

    @property
    def failures(self) -> list[Measurement]:
        return [m for m in self.results if m.failed]

    @property
    def passes(self) -> list[Measurement]:
        """The successes since its last failure."""
        start = len(self.results)
        while start and not self.results[start - 1].failed:
            start -= 1
        return self.results[start:]

    @property
    def sku(self) -> str:
        return (self.results or self.ignored)[-1].run.key.sku

    @property
    def leaf(self) -> str:
        measurement = (self.results or self.ignored)[-1]
        return measurement.run.states[measurement.nodes.index(self.node)].leaf

    @property
    def peers(self) -> int:
        """How many partners it could have, as far as the runs show."""
        if self.series.alone:
            return 0
        return self.series.sizes[self.sku] - 1

    @property
    def partners_to_close(self) -> int:
        """How many more distinct partners it must pass with to close a finding."""
        wanted = min(self.series.passes_to_close, self.peers)
        return max(0, wanted - len(partners_in(self.passes, self.node)))

    @property
    def cleared(self) -> bool:
        return len(self.passes) >= self.series.passes_to_close and not self.partners_to_close

    def passed_just_before(self, measurement: Measurement) -> bool:
        return self.good and measurement.at - self.results[-1].at <= JUST_BEFORE

    def measured_after(self, measurement: Measurement) -> bool:
        return bool(self.results) and self.results[-1].order > measurement.order

    def add(self, measurement: Measurement) -> None:
        weak = not measurement.failed and (
            measurement.ingested or measurement.result is Result.WORKS
        )
        if weak and not all(self._can_answer(measurement, f) for f in self.failures):
            self.ignored.append(measurement)
            return
        self.results.append(measurement)
        if measurement.failed:
            self.unexplained_failures.append(measurement)
        elif self.unexplained_failures and self._failures_are_explained():
            self.unexplained_failures = []

    def excuse(self, failures: Iterable[Measurement]) -> None:
        """Stop counting failures that something else explains."""
        if excused := [m for m in failures if m in self.results]:
            self.ignored += excused
            self._replay([m for m in self.results if m not in excused])

    def count(self, failure: Measurement) -> None:
        self.ignored.remove(failure)
        self._replay(sorted([*self.results, failure], key=lambda m: m.order))

    def _can_answer(self, success: Measurement, failure: Measurement) -> bool:
        """False for a run of unknown speed after a slow one, or a log from elsewhere after ours."""
        if success.result is Result.WORKS and failure.result is Result.SLOW:
            return False
        return failure.ingested or not success.ingested or self.series.accept_ingested

    def _replay(self, results: list[Measurement]) -> None:
        self.results, self.unexplained_failures = [], []
        for measurement in results:
            self.add(measurement)

    def _failures_are_explained(self) -> bool:
        """True after a pass for each failure, up to as many as would close a finding."""
        needed = min(len(self.unexplained_failures), self.series.passes_to_close)
        passes = self.passes
        if len(passes) < needed or len(self.unexplained_failures) < 3:
            return len(passes) >= needed
        failed_with = partners_in(self.unexplained_failures, self.node)
        return len(partners_in(passes, self.node)) >= min(needed, len(failed_with))


@dataclass(eq=False)
class Series:
    """One probe on one rail, across the cell."""

    probe: str
    rail: str
    passes_to_close: int
    accept_ingested: bool
    records: dict[str, Record] = field(default_factory=dict)
    successes: list[Measurement] = field(default_factory=list)
    failures: list[Measurement] = field(default_factory=list)

    @property
    def alone(self) -> bool:
        return shape_of(self.probe) is Shape.ALONE

    @cached_property
    def sizes(self) -> Counter[str]:
        """How many nodes of each SKU it has. Not to be read while runs are still added."""
        return Counter(record.sku for record in self.records.values())

    def add(self, measurement: Measurement, known_suspects: Collection[str] = ()) -> None:
        records = self.records
        for node in measurement.nodes:
            if node not in records:
                records[node] = Record(node, self)
        if measurement.result is Result.PASS or measurement.result is Result.WORKS:
            self.successes.append(measurement)
            for node in measurement.nodes:
                records[node].add(measurement)
            return
        ends = self.ends(measurement)
        counted: list[Record] = []
        if measurement.failed:
            self.failures.append(measurement)
            suspects = (
                [end for end in ends if end.failing]
                or [end for end in ends if end.unexplained_failures]
                or [end for end in ends if not end.passed_just_before(measurement)]
            )
            counted = [end for end in ends if end.node in known_suspects] or [
                end for end in ends if not suspects or end in suspects or not end.results
            ]
        for end in ends:
            if end in counted:
                end.add(measurement)
            else:
                end.ignored.append(measurement)

    def count_against_partners(self, explained: Collection[Measurement]) -> None:
        """Once a failure's suspects have passed, it counts against their partner instead."""
        answered = [
            m
            for m in self.failures
            if m not in explained and not any(m in end.unexplained_failures for end in self.ends(m))
        ]
        for measurement in answered:
            for end in self.ends(measurement):
                if measurement in end.ignored:
                    end.count(measurement)

    def ends(self, measurement: Measurement) -> list[Record]:
        return [self.records[node] for node in measurement.nodes]


class PortHistories:
    def __init__(self, runs: Sequence[Run], findings: Iterable[Finding], config: Config) -> None:
        """A failure that a recovered finding explains stays only for ports with no pass since."""
        self.all_series: dict[tuple[str, str], Series] = {}
        # For a place in a group, the last failure that the node's other fault explains.
        self.slowed_groups: dict[Target, Measurement] = {}
        from_runs = [finding for finding in findings if finding.origin is Origin.RUNS]
        self.recovered = by_node(f for f in from_runs if f.closed_why == RECOVERED)
        shared = by_node(f for f in from_runs if f.kind in SHARED and f.closed_at is None)
        measurements = [m for m in in_order(runs) if _fits_its_probe(m.run)]
        last_pass = {
            Target(node, m.run.probe, m.run.rail): m.order
            for m in (measurements if self.recovered else ())
            if m.result in (Result.PASS, Result.WORKS)
            for node in m.nodes
            if node in self.recovered
        }
        explained = set()
        for m in measurements:
            key = m.run.probe, m.run.rail
            repaired = _named_for(m, self.recovered)
            left = [t.node for t in repaired if last_pass.get(t, m.order) <= m.order]
            if repaired and not left:
                continue
            if not repaired and (mended := self._repaired_members(m)):
                self.note_slowed_group(m, mended)
                continue
            if left := left or [target.node for target in _named_for(m, shared)]:
                explained.add(m)
            if key not in self.all_series:
                settings = config.findings.passes_to_close, config.gates.accept_ingested
                self.all_series[key] = Series(*key, *settings)
            self.all_series[key].add(m, left)
        for series in self.all_series.values():
            series.count_against_partners(explained)

    def record(self, target: Target) -> Record | None:
        series = self.all_series.get((target.probe, target.rail))
        return series.records.get(target.node) if series else None

    def records_of(self, node: str) -> Iterator[Record]:
        return (
            series.records[node] for series in self.all_series.values() if node in series.records
        )

    def covered_by(self, finding: Finding) -> list[Record]:
        records = (record for node in finding.nodes for record in self.records_of(node))
        return [record for record in records if covers(finding, record.target)]

    def route(self, nodes: Sequence[str], rail: str) -> list[Measurement]:
        """The results of exactly these nodes together, oldest first."""
        group = set(nodes)
        measurements = [
            m
            for record in self.records_of(nodes[0])
            if record.series.rail == rail
            for m in (*record.results, *record.ignored)
            if m.result is not Result.VOID and group == set(m.nodes)
        ]
        return sorted(measurements, key=lambda m: m.order)

    def note_slowed_group(self, failure: Measurement, by_nodes: Iterable[str]) -> None:
        for target in (Target(node, failure.run.probe) for node in by_nodes):
            last = self.slowed_groups.get(target, failure)
            self.slowed_groups[target] = max(last, failure, key=lambda m: m.order)

    def _repaired_members(self, measurement: Measurement) -> list[str]:
        """The members of a failed group that had a fault then, which has since been repaired."""
        run = measurement.run
        return [
            node
            for node in (measurement.nodes if measurement.failed and in_groups(run.probe) else ())
            if any(run.id <= max(f.evidence, default=0) for f in self.recovered.get(node, ()))
        ]


def _fits_its_probe(run: Run) -> bool:
    """False for a run that names no node, or whose probe this version does not have."""
    known = run.probe in KINDS and bool(run.states)
    return known and (len(run.states) == 1) == (shape_of(run.probe) is Shape.ALONE)


def _named_for(failure: Measurement, findings: Mapping[str, Sequence[Finding]]) -> list[Target]:
    """The ends of a failed run that one of these findings, by node, took to be its cause."""
    run = failure.run
    return [
        target
        for node in (failure.nodes if failure.failed else ())
        for target in [Target(node, run.probe, run.rail)]
        if any(
            covers(f, target) and run.id <= max(f.evidence, default=0)
            for f in findings.get(node, ())
        )
    ]
