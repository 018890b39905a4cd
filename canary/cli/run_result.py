"""The answer of `canary run`: its runs, each node's conclusion, and the findings about them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from canary.cli.output import exit_for, print_table, say
from canary.cli.run_output import explain, print_runs, run_json
from canary.cli.session import Session
from canary.errors import Exit
from canary.model.findings import Finding
from canary.model.nodes import Node
from canary.model.runs import Verdict

if TYPE_CHECKING:
    from canary.dispatch.foreground import ProbeResult

_MOST_NOTES = 10


class _Conclusion(NamedTuple):
    node: str
    verdict: Verdict
    reasons: tuple[str, ...]
    detail: str
    tested: bool


def report_result(session: Session, result: "ProbeResult", fleet: Sequence[Node]) -> Exit:
    from canary.findings.waivers import standing
    from canary.operations.status import finding_json
    from canary.store import runs

    doubtful = [run.id for run in result.runs if run.verdict is not Verdict.PASS]
    with session.store.read() as connection:
        notes = {detail.run.id: detail.notes for detail in runs.details(connection, doubtful)}
    measured = {node for run in result.runs for node in run.nodes}
    by_name = {node.name: node for node in fleet}
    conclusions = [
        _Conclusion(
            node.name,
            request.verdict or Verdict.UNKNOWN,
            request.reasons,
            node.obstacle_detail if node.obstacle in request.reasons else "",
            node.name in measured,
        )
        for request in result.requests
        for node in [by_name[request.node]]
    ]
    asked = {conclusion.node for conclusion in conclusions}
    findings = [finding for finding in standing(session.site) if asked & set(finding.nodes)]
    payload = {
        "verdict": result.verdict,
        "runs": [{**run_json(run), "notes": notes.get(run.id, ())} for run in result.runs],
        "nodes": [conclusion._asdict() for conclusion in conclusions],
        "untested": [conclusion._asdict() for conclusion in conclusions if not conclusion.tested],
        "findings": [finding_json(finding) for finding in findings],
    }
    session.report(payload, lambda: _print(result, notes, conclusions, findings))
    return exit_for(result.verdict)


def _print(
    result: "ProbeResult",
    notes: Mapping[int, Sequence[str]],
    conclusions: Sequence[_Conclusion],
    findings: Sequence[Finding],
) -> None:
    from canary.cli.gate_output import print_finding

    if result.runs:
        print_runs(result.runs)
    first_with = {said[0]: run_id for run_id, said in reversed(list(notes.items())) if said}
    for note, run_id in sorted(first_with.items(), key=lambda item: item[1])[:_MOST_NOTES]:
        say(f"Run {run_id}: {note}")
    not_passed = [each for each in conclusions if each.verdict is not Verdict.PASS]
    if not_passed:
        say()
        print_table(
            ("NODE", "CONCLUSION", "REASON", "DETAIL"),
            (
                (c.node, c.verdict if c.tested else "untested", ",".join(c.reasons), c.detail)
                for c in not_passed
            ),
        )
    explain(code for each in conclusions for code in each.reasons)
    for finding in findings:
        say()
        print_finding(finding)
    passed = len(conclusions) - len(not_passed)
    say(f"\n{result.verdict.upper()}: {passed} of {len(conclusions)} nodes passed after retests.")
