"""The GPUs themselves: their health, taking a node out of service, and the pools' headroom."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from canary.capacity.review import pool_json, review
from canary.capacity.rules import fit
from canary.enforce.quarantine import Quarantine, quarantine
from canary.gpu_health.health import Health
from canary.gpu_health.readings import gpu_json
from canary.model.capacity import CapacityReview
from canary.model.control import Drained, NodeControl
from canary.model.nodes import Node
from canary.model.runs import Verdict
from canary.operations import Tell
from canary.operations.status import finding_json
from canary.site import Site


def health_json(found: Health) -> dict[str, Any]:
    return {
        "verdict": found.verdict,
        "gpus": [gpu_json(gpu) | {"verdict": found.verdict_of(gpu)} for gpu in found.gpus],
        "unreported": found.unreported,
        "findings": list(map(finding_json, found.findings)),
    }


class QuarantinedNode(NamedTuple):
    record: Quarantine
    drained: Drained | None  # None if no drain was asked for

    def to_json(self) -> dict[str, Any]:
        record, drained = self.record, self.drained and self.drained._asdict()
        return {"node": record.node, **record.to_json(), "at": record.at, "drain": drained}


def quarantine_node(
    site: Site,
    control: NodeControl,
    node: str,
    reason: str,
    uuid: str | None,
    drain_for: timedelta | None,
    tell: Tell,
) -> QuarantinedNode:
    """Cordons and labels the node, and with `drain_for` tries that long to evict its pods."""
    record = quarantine(site, control, node, reason, uuid)
    if drain_for is None:
        return QuarantinedNode(record, None)
    tell(f"{node} is cordoned; evicting its pods.")
    return QuarantinedNode(record, control.drain(node, site.clock, drain_for, tell))


class CapacityReport(NamedTuple):
    review: CapacityReview
    verdict: Verdict  # whether the GPUs that were asked for fit; a pass if none were
    fits: dict[str, Any] | None

    def to_json(self) -> dict[str, Any]:
        return {
            "at": self.review.at,
            "pools": list(map(pool_json, self.review.pools)),
            "gates": [gate.to_json() for gate in self.review.gates.values()],
            "fits": self.fits,
            "notes": self.review.notes,
        }


def show_capacity(
    site: Site,
    nodes: Sequence[Node] | None,
    cell: str | None,
    metrics: Sequence[Path],
    gpus: int | None,
) -> CapacityReport:
    """Each pool's headroom, and with `gpus` whether so many are healthy and idle in one pool."""
    found = review(site, nodes, cell, metrics)
    if not gpus:
        return CapacityReport(found, Verdict.PASS, None)
    best = fit(found.pools, gpus)
    pool, why = best.pool, "The cluster's allocation is not known."
    if pool and pool.allocation.free is not None:
        why = (
            f"The pool {pool.pool} of cell {pool.cell} has the most: {pool.allocation.free} free "
            f"with no known fault, {pool.allocation.free_proven} of them proven."
        )
        if pool.allocation.free >= gpus > (pool.allocation.free_proven or 0):
            why += " The others lack fresh passes or DCGM's readings."
    answer = {"pass": "yes", "fail": "no"}.get(best.verdict, "unknown")
    place = {"cell": pool and pool.cell, "pool": pool and pool.pool}
    return CapacityReport(
        found, best.verdict, {"gpus": gpus, "answer": answer, **place, "why": why}
    )
