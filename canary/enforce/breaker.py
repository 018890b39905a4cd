"""Limits how much of a cell we take out of service. Many faults at once may be our own error."""

import math
from collections.abc import Sequence

from canary.model.control import is_held
from canary.model.findings import EventKind, Finding, Kind, Origin
from canary.model.nodes import FAULT_TAINT, QUARANTINE_TAINT, Node
from canary.model.scope import RECOVERED
from canary.site import Site
from canary.store import events, findings
from canary.wording import some_of

_NAMES_SHOWN = 5


def admit(site: Site, cell_nodes: Sequence[Node], wanted: Sequence[str], subject: str) -> list[str]:
    """Those of `wanted` that may be taken out, the first ones first.

    A finding stands for as long as any is held back. `subject` names the action, so that each has
    a finding of its own; the allowance is common to all.
    """
    if not cell_nodes:
        return []
    cell = cell_nodes[0].cell
    limit = max(1, math.floor(site.config.breaker.share * len(cell_nodes) + 1e-9))
    out = _out_of_service(site, cell_nodes) if wanted else set()
    admitted, held = [], []
    for name in wanted:
        if name in out or len(out) < limit:
            out.add(name)
            admitted.append(name)
        else:
            held.append(name)

    with site.store.read() as connection:
        tripped = findings.open_findings(connection, cell, Origin.BREAKER)
    known = next((finding for finding in tripped if finding.subject == subject), None)
    if held and (known is None or known.nodes != tuple(held)):
        with site.store.write() as connection:
            findings.save(connection, _tripped(site, cell, subject, held, limit, len(cell_nodes)))
    elif known and not held:
        with site.store.write() as connection:
            findings.close(connection, known.id, site.clock.now(), RECOVERED)
    return admitted


def _out_of_service(site: Site, nodes: Sequence[Node]) -> set[str]:
    """The nodes that we took out of service. What a person cordoned does not count."""
    kinds = (EventKind.QUARANTINE, EventKind.RETURN_TO_SERVICE)
    kept_off = [node.name for node in nodes if node.cordoned or is_held(node, QUARANTINE_TAINT)]
    with site.store.read() as connection:
        happened = events.search(connection, None, kept_off, kinds)
    last = {event.node: event for event in happened}
    return {
        *(node for node, event in last.items() if event.data.get("automatic")),
        *(node.name for node in nodes if is_held(node, FAULT_TAINT)),
    }


def _tripped(
    site: Site, cell: str, subject: str, held: Sequence[str], limit: int, size: int
) -> Finding:
    names = some_of(held, _NAMES_SHOWN)
    return Finding(
        kind=Kind.FLEET,
        origin=Origin.BREAKER,
        cause="breaker_open",
        cell=cell,
        nodes=tuple(held),
        rail="",
        summary=(
            f"The circuit breaker is open: at most {limit} of the cell's {size} nodes may be taken "
            f"out of service, so {len(held)} with findings got no {subject} ({names})."
        ),
        next_step=(
            "Look for a common cause. Repair or waive the findings, cordon these nodes by hand, "
            "or raise `breaker.share`."
        ),
        opened_at=site.clock.now(),
        subject=subject,
        likely_causes=("A fault that many nodes share", "A baseline or floor that is too high"),
    )
