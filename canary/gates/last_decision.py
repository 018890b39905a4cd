"""The node gate for someone who only reads: its last decision, as far as that still holds."""

from dataclasses import replace

from canary.clock import rfc3339
from canary.findings.waivers import standing
from canary.gates.rules.cell import finding_objection, obstacle_objection
from canary.model.decisions import Decision, Gate, Objection
from canary.model.findings import VOIDS_EVIDENCE, EventKind
from canary.model.nodes import UNFIT, Node
from canary.model.scope import BLAMING
from canary.site import Site
from canary.store import decisions, events, runs


def last_node_decision(site: Site, node: Node) -> Decision:
    """Launches and records nothing. What has happened since can shut a gate, but never open it."""
    now, again = site.clock.now(), f"Run `canary gate node {node.name}`."
    with site.store.read() as connection:
        found = decisions.search(connection, Gate.NODE, node.name, limit=1)
        last = found[0] if found else Decision(Gate.NODE, node.name, now, ())
        # A flap or an XID during the probes may be stored only after the decision.
        began = min((run.at for run in runs.by_ids(connection, last.evidence)), default=last.at)
        happened = events.search(connection, began, [node.name], {*VOIDS_EVIDENCE, EventKind.JOIN})
    lapses = []
    if not found:
        lapses.append(("not_asked", "The gate has never been asked about it."))
    elif abs(now - last.at) > site.config.gates.fresh_for:
        lapses.append(("stale", f"The decision of {rfc3339(last.at)} is too old."))
    if kinds := sorted({event.kind.value for event in happened}):
        lapses.append(("node_changed", f"Since its test began there was: {', '.join(kinds)}."))
    since = [
        Objection(code, f"{node.name}: {said}", again, node=node.name) for code, said in lapses
    ]
    if node.obstacle in UNFIT:
        since.append(obstacle_objection(node))
    cited = {reason.finding_id for reason in last.reasons}
    since += [
        finding_objection(finding)
        for finding in standing(site)
        if finding.kind in BLAMING and node.name in finding.nodes and finding.id not in cited
    ]
    reasons = sorted((*last.reasons, *since), key=lambda reason: not reason.closes)
    return replace(last, reasons=tuple(reasons))
