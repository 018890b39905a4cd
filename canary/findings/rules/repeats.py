"""Repeat offenders: nodes and ports whose fault came back after a repair."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from canary.model.findings import Finding
from canary.model.scope import BLAMING, RECOVERED, by_node, shows_a_fault


class Repeat(NamedTuple):
    node: str
    rail: str | None  # None unless it is the very port that had been repaired
    findings: tuple[int, ...]  # those that opened after a repair
    is_open: bool

    @property
    def summary(self) -> str:
        what = f"{self.node} on rail {self.rail}" if self.rail else self.node
        times = {1: "once", 2: "twice"}.get(len(self.findings), f"{len(self.findings)} times")
        return f"{what} failed again after a repair, {times}."


def repeats(findings: Iterable[Finding]) -> list[Repeat]:
    """The most frequent first. `findings` are open and closed."""
    found: list[Repeat] = []
    for node, own in by_node(f for f in findings if f.kind in BLAMING and shows_a_fault(f)).items():
        repaired = [(f.closed_at, f.rail) for f in own if f.closed_at and f.closed_why == RECOVERED]
        again: dict[str | None, list[Finding]] = defaultdict(list)
        for finding in own:
            if rails := {rail for at, rail in repaired if at <= finding.opened_at}:
                again[finding.rail if finding.rail in rails - {""} else None].append(finding)
        found += (
            Repeat(node, rail, tuple(f.id for f in back), any(not f.closed_at for f in back))
            for rail, back in again.items()
        )
    return sorted(found, key=lambda each: (-len(each.findings), each.node))
