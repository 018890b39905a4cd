"""Status and gate decisions, for a person."""

from collections.abc import Iterator, Sequence

from canary.cli.output import print_table, say
from canary.clock import rfc3339
from canary.findings.rules.waiving import describe
from canary.model.decisions import Answer, Decision, Objection
from canary.model.findings import Finding
from canary.operations.status import Status
from canary.wording import node_list

_MOST_LINES = 10


def print_status(status: Status) -> None:
    if status.cells:
        headers = ("CELL", "NODES", "COVERED", "FAILING", "STALE", "UNTESTED", "BUSY")
        print_table((*headers, "OLDEST EVIDENCE"), status.cells)
        if not status.inventory:
            say("With no cluster to ask, this counts only the nodes and probes in the store.")
    else:
        say("Nothing has been measured. Start with `canary run` or `canary ingest`.")
    for finding in status.findings:
        say()
        print_finding(finding)
    if status.cells and not status.findings:
        say("\nNo finding is open.")
    for finding, waiver in status.waived:
        say(f"\nFinding {finding.id}, waived: {finding.summary}\n  {describe(waiver)}")
    if status.unexplained_failures:
        say("\nCannot tell yet; `canary run --node NODE` retests with other partners:")
        print_table(
            ("NODES", "PROBE", "RAIL", "REASONS", "RUNS"),
            (
                (node_list(d.nodes), d.probe, d.rail, ",".join(d.reasons), _ids(d.evidence))
                for d in status.unexplained_failures[:_MOST_LINES]
            ),
        )
        if more := len(status.unexplained_failures[_MOST_LINES:]):
            say(f"And {more} more; --json lists them all.")
    say()
    for sentence in (*status.scheduler.warnings, status.silicon):
        say(sentence)


def print_finding(finding: Finding) -> None:
    cell = f" in {finding.cell}" if finding.cell else ""
    say(f"Finding {finding.id}: {finding.kind}{cell}, since {rfc3339(finding.opened_at)}")
    say(f"  {finding.summary}")
    if len(finding.nodes) > 2:
        say(f"  Nodes: {node_list(finding.nodes)}")
    if finding.evidence:
        say(f"  Evidence: runs {_ids(finding.evidence)}")
    if finding.likely_causes:
        say(f"  Likely causes: {'; '.join(finding.likely_causes)}")
    say(f"  Next: {finding.next_step}")


def print_decision(decision: Decision) -> None:
    by_remedy: dict[tuple[str, str], list[Objection]] = {}
    for reason in decision.reasons:
        by_remedy.setdefault((reason.code, reason.remedy), []).append(reason)
    for (code, remedy), alike in by_remedy.items():
        say(f"{code}:")
        for line in _lines(alike):
            say(f"  {line}")
        say(f"  Next: {remedy}")
    for note in decision.notes:
        say(note)
    proof = f", on {len(decision.evidence)} runs" if decision.decision is Answer.OPEN else ""
    gap = "\n" if decision.reasons or decision.notes else ""
    number = f" (decision {decision.id})" if decision.id else ""
    say(f"{gap}{decision.decision.upper()}: {decision.gate} {decision.subject}{proof}{number}.")


def _lines(alike: Sequence[Objection]) -> Iterator[str]:
    """A line for each reason; for many gaps, one for each missing probe, with its nodes."""
    if len(alike) <= _MOST_LINES or not all(reason.probe for reason in alike):
        for reason in alike:
            yield (f"Finding {reason.finding_id}: " if reason.finding_id else "") + reason.message
        return
    of_node: dict[str, list[Objection]] = {}
    for reason in alike:
        of_node.setdefault(str(reason.node), []).append(reason)
    lacking: dict[str, list[str]] = {}
    for node, reasons in of_node.items():
        rails = " ".join(reason.rail for reason in reasons if reason.rail)
        parts = dict.fromkeys(f"rail {rails}" if r.rail else str(r.probe) for r in reasons)
        lacking.setdefault(", ".join(parts), []).append(node)
    for what, nodes in lacking.items():
        yield f"{what}: {' '.join(nodes)}"
    yield f"For example: {alike[0].message}"


def _ids(evidence: Sequence[int]) -> str:
    return ", ".join(map(str, evidence))
