"""Which nodes, probes and rails a finding speaks of."""

from collections.abc import Iterable

from canary.model.findings import Finding, Kind, Origin
from canary.model.runs import Probe, Target

BLAMING = frozenset({Kind.PORT, Kind.NODE})
SHARED = frozenset({Kind.LEAF, Kind.RAIL, Kind.FLEET})

RECOVERED = "recovered"
SUPERSEDED = "superseded"


def subject_of(probes: Iterable[Probe], name: str) -> str:
    """A finding from runs keeps its probes in its subject, as `nvlink+rail/node-7`."""
    return f"{'+'.join(sorted(probes))}/{name}"


def probes_of(finding: Finding) -> tuple[Probe, ...]:
    if finding.origin is Origin.RUNS:
        named = finding.subject.partition("/")[0].split("+")
        if probes := tuple(probe for probe in Probe if probe in named):
            return probes
    return (Probe.RAIL,) if finding.rail else tuple(Probe)


def covers(finding: Finding, target: Target) -> bool:
    return (
        target.node in finding.nodes
        and finding.rail in ("", target.rail)
        and target.probe in probes_of(finding)
    )


def by_node(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    index: dict[str, list[Finding]] = {}
    for finding in findings:
        for node in finding.nodes:
            index.setdefault(node, []).append(finding)
    return index
