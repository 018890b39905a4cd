"""The cell gate, and the record of both gates' decisions."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from shlex import quote

from canary.drift.gate import open_drifts
from canary.gates.rules.cell import Audit, audit_cell, gap_objection, weigh_findings
from canary.gates.rules.evidence import FAILED
from canary.gates.survey import CellSurvey, survey
from canary.model.decisions import Decision, Gate, Objection
from canary.model.nodes import Fleet, Node
from canary.model.runs import Target
from canary.model.scope import covers
from canary.site import Site
from canary.store import decisions, runs


def decide_cell(
    site: Site,
    cell: str,
    nodes: Sequence[Node] | None,
    no_cluster_because: str = "",
    seen: CellSurvey | None = None,
) -> Decision:
    """`nodes` may hold other cells too. With None there is no inventory, so it never opens.

    A caller that has surveyed the cell with these nodes already passes that as `seen`.
    """
    audit = _audit(site, cell, nodes, no_cluster_because, seen)
    audit.reasons += [
        Objection("drift", drift.summary, drift.next_step, closes=True, rail=drift.rail or None)
        for drift in open_drifts(site, cell)
    ]
    return Decision(
        Gate.CELL,
        cell,
        site.clock.now(),
        tuple(sorted(audit.reasons, key=lambda reason: not reason.closes)),
        tuple(sorted(audit.evidence)),
        tuple(dict.fromkeys(audit.notes)),
        tuple(sorted(audit.baselines)),
    )


def lacking(site: Site, cell: str, nodes: Sequence[Node]) -> dict[str, list[Target]]:
    """The targets, by node, whose runs the gate lacks or whose findings passes would close."""
    return _audit(site, cell, nodes, "", None).wanted


def gaps_to_fill(site: Site, cell: str, fleet: Fleet) -> Iterator[dict[str, list[Target]]]:
    """What to probe; then, once that is done, the partners that it has left in doubt.

    No target is given twice, so a failure is never tried again until it happens to pass.
    """
    asked: set[Target] = set()
    while new := {
        name: left
        for name, targets in lacking(site, cell, fleet.nodes()).items()
        if (left := [target for target in targets if target not in asked])
    }:
        asked.update(*new.values())
        yield new


def record(site: Site, decision: Decision, unless_same: bool = False) -> Decision:
    """With `unless_same`, a poller that gets the same answer again adds no row."""
    if unless_same:
        with site.store.read() as connection:
            for last in decisions.search(connection, decision.gate, decision.subject, limit=1):
                if last == replace(decision, id=last.id, at=last.at):
                    return replace(decision, id=last.id)
    with site.store.write() as connection:
        return decisions.add(connection, decision)


def history(site: Site, subject: str | None, limit: int) -> list[Decision]:
    with site.store.read() as connection:
        return decisions.search(connection, subject=subject, limit=limit)


def _audit(
    site: Site,
    cell: str,
    nodes: Sequence[Node] | None,
    no_cluster_because: str,
    seen: CellSurvey | None,
) -> Audit:
    members = [node for node in nodes or () if node.cell == cell]
    seen = seen or survey(site, cell, {node.name for node in members})
    if members or (nodes is not None and seen.strays):
        return audit_cell(cell, members, seen.strays, seen.findings, seen.waivers, seen.examiner)
    audit = _from_the_store(cell, seen)
    if nodes is None:
        audit.reasons.append(
            Objection(
                "no_inventory",
                f"Without a cluster, the cell's nodes are not known. {no_cluster_because}".strip(),
                "Run the gate with the configuration and a kubeconfig.",
            )
        )
    if nodes is not None or not seen.measured:
        with site.store.read() as connection:
            known = {*runs.cells(connection), *(node.cell for node in nodes or ())} - {"", cell}
        close = difflib.get_close_matches(cell, known, n=1)
        remedy = f"Did you mean {close[0]}?" if close else "Check the name, and `labels.cell`."
        audit.reasons.append(Objection("empty_cell", f"The cell {cell!r} has no node.", remedy))
    return audit


def _from_the_store(cell: str, seen: CellSurvey) -> Audit:
    """All that can close the gate without an inventory."""
    audit = Audit()
    weigh_findings(audit, seen.findings, seen.waivers, None)
    for name in seen.measured:
        waived = {waiver.rail for waiver in seen.waivers if waiver.node == name}
        for target in (each.target for each in seen.port_histories.records_of(name)):
            if waived & {"", target.rail} or any(covers(f, target) for f in seen.findings):
                continue
            evidence = seen.examiner.evidence(target, None)
            if evidence.gap == FAILED and evidence.measurement:
                audit.reasons.append(
                    gap_objection(evidence, f"Run `canary gate cell {quote(cell)} --run`.")
                )
                audit.evidence.add(evidence.measurement.run.id)
    return audit
