"""Each port's results in order, with every failure charged to the ends that may have caused it.

A failure between two clean ports is charged to both. A clean port that is lent to a doubtful one
as its partner is not charged, so that it stays known good, unless the other goes on to pass.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

from canary.analysis.scope import RECOVERED, by_node, covers
from canary.analysis.trials import Result, Trial, partners_in, trial_of
from canary.model.findings import Finding, Origin
from canary.model.runs import Probe, Run, Target

JUST_BEFORE = timedelta(minutes=15)


@dataclass(slots=True, eq=False)
class Record:
    """The history of one target: a port, a node's NVLink, or its place in groups."""

    node: str
    lane: "Lane"
    results: list[Trial] = field(default_factory=list)  # successes, and failures charged to it
    doubts: list[Trial] = field(default_factory=list)  # failures that passes have not yet answered
    aside: list[Trial] = field(default_factory=list)  # void, or another's failure

    @property
    def target(self) -> Target:
        return Target(self.node, self.lane.probe, self.lane.rail)

    @property
    def failing(self) -> bool:
        return bool(self.results) and self.results[-1].failed

    @property
    def good(self) -> bool:
        return bool(self.results) and not self.results[-1].failed

    @property
    def failures(self) -> list[Trial]:
        return [trial for trial in self.results if trial.failed]

    @property
    def passes(self) -> list[Trial]:
        """The successes since its last failure."""
        start = len(self.results)
        while start and not self.results[start - 1].failed:
            start -= 1
        return self.results[start:]

    @property
    def sku(self) -> str:
        return (self.results or self.aside)[-1].run.key.sku

    @property
    def leaf(self) -> str:
        trial = (self.results or self.aside)[-1]
        return trial.run.states[trial.nodes.index(self.node)].leaf

    @property
    def peers(self) -> int:
        """How many partners it could have, as far as the runs show."""
        if self.lane.probe is Probe.NVLINK:
            return 0
        return self.lane.sizes[self.sku] - 1

    @property
    def partners_to_close(self) -> int:
        """How many more distinct partners it must pass with to close a finding."""
        wanted = min(self.lane.passes_to_close, self.peers)
        return max(0, wanted - len(partners_in(self.passes, self.node)))

    @property
    def cleared(self) -> bool:
        return len(self.passes) >= self.lane.passes_to_close and not self.partners_to_close

    def passed_just_before(self, trial: Trial) -> bool:
        return self.good and trial.at - self.results[-1].at <= JUST_BEFORE

    def measured_after(self, trial: Trial) -> bool:
        return bool(self.results) and self.results[-1].order > trial.order

    def add(self, trial: Trial) -> None:
        if trial.result is Result.WORKS and any(t.result is Result.SLOW for t in self.results):
            self.aside.append(trial)
            return
        self.results.append(trial)
        if trial.failed:
            self.doubts.append(trial)
        elif self.doubts and self._doubts_are_answered():
            self.doubts = []

    def excuse(self, failures: Iterable[Trial]) -> None:
        """Take back the charge for failures that something else explains."""
        if excused := [trial for trial in failures if trial in self.results]:
            self.aside += excused
            self._replay([trial for trial in self.results if trial not in excused])

    def charge(self, failure: Trial) -> None:
        self.aside.remove(failure)
        self._replay(sorted([*self.results, failure], key=lambda trial: trial.order))

    def _replay(self, results: list[Trial]) -> None:
        self.results, self.doubts = [], []
        for trial in results:
            self.add(trial)

    def _doubts_are_answered(self) -> bool:
        """A pass for each failure; after many failures, as many as would close a finding."""
        needed = min(len(self.doubts), self.lane.passes_to_close)
        passes = self.passes
        if len(passes) < needed or len(self.doubts) < 3:
            return len(passes) >= needed
        failed_with = partners_in(self.doubts, self.node)
        return len(partners_in(passes, self.node)) >= min(needed, len(failed_with))


@dataclass(eq=False)
class Lane:
    """One probe on one rail, across the cell."""

    probe: Probe
    rail: str
    passes_to_close: int
    records: dict[str, Record] = field(default_factory=dict)
    successes: list[Trial] = field(default_factory=list)
    failures: list[Trial] = field(default_factory=list)

    @cached_property
    def sizes(self) -> Counter[str]:
        """How many nodes of each SKU it has. Not to be read while trials are still added."""
        return Counter(record.sku for record in self.records.values())

    def add(self, trial: Trial) -> None:
        records = self.records
        for node in trial.nodes:
            if node not in records:
                records[node] = Record(node, self)
        if trial.result is Result.PASS or trial.result is Result.WORKS:
            self.successes.append(trial)
            for node in trial.nodes:
                records[node].add(trial)
            return
        ends = self.ends(trial)
        charged: list[Record] = []
        if trial.failed:
            self.failures.append(trial)
            suspects = (
                [end for end in ends if end.failing]
                or [end for end in ends if end.doubts]
                or [end for end in ends if not end.passed_just_before(trial)]
            )
            charged = [end for end in ends if not suspects or end in suspects or not end.results]
        for end in ends:
            if end in charged:
                end.add(trial)
            else:
                end.aside.append(trial)

    def recharge(self) -> None:
        """A failure that its suspects have answered falls back on the partner lent to them."""
        answered = [t for t in self.failures if not any(t in end.doubts for end in self.ends(t))]
        for trial in answered:
            for end in self.ends(trial):
                if trial in end.aside:
                    end.charge(trial)

    def ends(self, trial: Trial) -> list[Record]:
        return [self.records[node] for node in trial.nodes]


class Ledger:
    def __init__(
        self, runs: Sequence[Run], findings: Iterable[Finding], passes_to_close: int
    ) -> None:
        """`runs` are oldest first. The failures behind a finding that has recovered are spent."""
        self.lanes: dict[tuple[Probe, str], Lane] = {}
        self.recovered = by_node(
            finding
            for finding in findings
            if finding.origin is Origin.RUNS and finding.closed_why == RECOVERED
        )
        for run in runs:
            trial = trial_of(run)
            if not trial.nodes or (len(trial.nodes) == 1) != (run.probe is Probe.NVLINK):
                continue
            if trial.failed and self._spent(trial):
                continue
            lane = self.lanes.get((run.probe, run.rail))
            if lane is None:
                lane = self.lanes[run.probe, run.rail] = Lane(run.probe, run.rail, passes_to_close)
            lane.add(trial)
        for lane in self.lanes.values():
            lane.recharge()

    def record(self, target: Target) -> Record | None:
        lane = self.lanes.get((target.probe, target.rail))
        return lane.records.get(target.node) if lane else None

    def records_of(self, node: str) -> Iterator[Record]:
        return (lane.records[node] for lane in self.lanes.values() if node in lane.records)

    def covered_by(self, finding: Finding) -> list[Record]:
        records = (record for node in finding.nodes for record in self.records_of(node))
        return [record for record in records if covers(finding, record.target)]

    def route(self, nodes: Sequence[str], rail: str) -> list[Trial]:
        """The results of exactly these nodes together, oldest first."""
        group = set(nodes)
        trials = [
            trial
            for record in self.records_of(nodes[0])
            if record.lane.rail == rail
            for trial in (*record.results, *record.aside)
            if trial.result is not Result.VOID and group == set(trial.nodes)
        ]
        return sorted(trials, key=lambda trial: trial.order)

    def _spent(self, trial: Trial) -> bool:
        run = trial.run
        for node in trial.nodes:
            for finding in self.recovered.get(node, ()):
                if run.id in finding.evidence:
                    return True
                # A bad port also slowed the groups that its node was in.
                same = covers(finding, Target(node, run.probe, run.rail))
                if (same or run.probe is Probe.FABRIC) and run.id < max(
                    finding.evidence, default=0
                ):
                    return True
        return False
