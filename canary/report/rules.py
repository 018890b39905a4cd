"""Each node's NVLink, ports and place in the fabric against the baseline, grouped by leaf."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from canary.gates.rules import evidence as gaps
from canary.gates.rules.evidence import Examiner
from canary.model.findings import Finding
from canary.model.nodes import Node
from canary.model.runs import Run, Target, Verdict
from canary.model.scope import BLAMING, by_node, covers, shows_a_fault
from canary.probes.kinds import shape_of
from canary.proof import rules as proof


class Standing(StrEnum):
    PASSED = "passed"
    BLAMED = "blamed"
    DOUBTED = "doubted"  # it failed, or a finding names it among others
    STALE = "stale"  # its pass is old, or void after a reboot, a flap or a new driver
    UNPROVEN = "unproven"  # it passed in a log from elsewhere
    UNTESTED = "untested"


class Tile(NamedTuple):
    standing: Standing
    run: Run | None = None
    change: float | None = None  # against the baseline in force, as a fraction


class MapColumn(NamedTuple):
    probe: str
    rail: str


@dataclass(frozen=True, slots=True)
class HeatMap:
    columns: list[MapColumn]
    leaves: dict[str, dict[str, list[Tile | None]]]  # by leaf and node; None where a node lacks it

    @property
    def tiles(self) -> list[Tile]:
        rows = (row for nodes in self.leaves.values() for row in nodes.values())
        return [tile for row in rows for tile in row if tile]


_STANDING = {
    None: Standing.PASSED,
    proof.INGESTED: Standing.UNPROVEN,
    proof.UNPROVEN: Standing.UNPROVEN,
    proof.STALE: Standing.STALE,
    proof.VOIDED: Standing.STALE,
    proof.UNWATCHED: Standing.STALE,
    gaps.UNTESTED: Standing.UNTESTED,
}


def heat_map(
    targets: Mapping[Node, Sequence[Target]],
    examiner: Examiner,
    findings: Sequence[Finding],
) -> HeatMap:
    """A node of no pool is known from the store alone."""
    port_histories, baselines = examiner.port_histories, examiner.rule.baselines
    named = by_node(filter(shows_a_fault, findings))

    def tile(node: Node, target: Target) -> Tile:
        evidence = examiner.evidence(target, node if node.pool else None)
        record = port_histories.record(target)
        standing = _STANDING.get(evidence.gap, Standing.DOUBTED)
        measurement = evidence.measurement
        if standing is Standing.UNPROVEN and measurement and examiner.rule.is_old(measurement.run):
            standing = Standing.STALE  # an unproven pass ages too
        run = measurement.run if measurement and standing is not Standing.UNTESTED else None
        if about := [finding for finding in named.get(node.name, ()) if covers(finding, target)]:
            blamed = any(finding.kind in BLAMING for finding in about)
            standing = Standing.BLAMED if blamed else Standing.DOUBTED
            tried = [m.run for m in (*record.results, *record.ignored)] if record else []
            judged = (each for each in tried if each.verdict is not Verdict.UNKNOWN)
            run = max(judged, key=lambda each: (each.at, each.id), default=run)
        if run and run.judgement.busbw and (baseline := baselines.get(run.key)):
            return Tile(standing, run, run.judgement.busbw / baseline.busbw - 1)
        return Tile(standing, run)

    used = {MapColumn(target.probe, target.rail) for own in targets.values() for target in own}
    columns = sorted(
        used, key=lambda column: (shape_of(column.probe), column.probe, natural(column.rail))
    )
    leaves: dict[str, dict[str, list[Tile | None]]] = defaultdict(dict)
    for node in sorted(targets, key=lambda node: (natural(node.leaf), natural(node.name))):
        row = (Target(node.name, *column) for column in columns)
        leaves[node.leaf][node.name] = [tile(node, t) if t in targets[node] else None for t in row]
    return HeatMap(columns, dict(leaves))


def natural(name: str) -> str:
    """Sorts leaf-2 before leaf-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
