"""Shows conclusions on the nodes: an annotation and an Event, and under `enforce` a taint."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from canary.cluster.api import Api, Json
from canary.cluster.editing import edit_node, post_event, taints_of, with_taint, without_taints
from canary.cluster.errors import ApiError
from canary.enforce import breaker
from canary.findings.waivers import standing
from canary.model.findings import Finding, Origin
from canary.model.jobs import Request
from canary.model.nodes import FAULT_TAINT, PREFIX, Node, Taint
from canary.model.runs import Verdict
from canary.model.scope import BLAMING
from canary.site import Site
from canary.store import findings, settings

VERDICT = PREFIX + "verdict"
REASON = PREFIX + "reason"
# The stamp of the cordon during which the node gate passed. The admission policy reads it.
PASSED_CORDON = PREFIX + "passed-cordon"

_MARKED = "marked_nodes"  # what blamed nodes were last told, so that a quiet call asks nothing
# A GPU's fault has a setting of its own, and a node that could not be tested is not at fault.
_TAINTING = (Origin.RUNS, Origin.FLAP)
# These say that the node was not reached, which is no verdict on it.
_UNREACHED = {
    "busy",
    "deadline",
    "paused",
    "interrupted",
    "no_partner",
    "node_deleted",
    "quarantined",
    "superseded",
}
_EVENTS = {
    Verdict.PASS: "CanaryPassed",
    Verdict.FAIL: "CanaryFailed",
    Verdict.UNKNOWN: "CanaryInconclusive",
    None: "CanaryCleared",
}


class _Mark(NamedTuple):
    verdict: Verdict | None  # None takes the annotations away
    reason: str


def act(site: Site, api: Api, nodes: Sequence[Node], settled: Iterable[Request] = ()) -> list[str]:
    """Call it after a review, with whole cells. Returns a sentence for each taint set or lifted."""
    blamed: dict[str, Finding] = {}
    for finding in sorted(standing(site), key=lambda f: (f.origin not in _TAINTING, f.id)):
        if finding.kind in BLAMING and finding.origin is not Origin.JOIN:
            blamed.setdefault(finding.nodes[0], finding)
    at_fault = [name for name, finding in blamed.items() if finding.origin in _TAINTING]
    with site.store.read() as connection:
        marked: dict[str, str] = settings.get(connection, _MARKED) or {}
        tripped = {f.cell for f in findings.open_findings(connection, origin=Origin.BREAKER)}
    concluded = {request.node: mark for request in settled if (mark := _mark_of(request))}

    said: list[str] = []
    told: dict[str, str | None] = {}
    refusals: list[ApiError] = []
    cells = defaultdict(list)
    for node in nodes:
        cells[node.cell].append(node)
    for cell, members in cells.items():
        names = {node.name for node in members}
        wanted = [name for name in at_fault if name in names] if site.config.enforce else []
        to_taint = _admitted(site, members, wanted) if wanted or cell in tripped else []
        for node in members:
            name, accused = node.name, blamed.get(node.name)
            mark = concluded.get(name)
            if accused:
                mark = _Mark(Verdict.FAIL, f"Finding {accused.id}: {accused.summary}")
            elif not mark and name in marked:
                mark = _Mark(None, "No finding stands against the node any more.")
            memo = f"{node.uid} {mark.reason}" if mark and accused else None
            tainted = any(taint.key == FAULT_TAINT for taint in node.taints)
            taint = name in to_taint or (tainted and name in at_fault)
            if name in concluded or marked.get(name) != memo or taint != tainted:
                try:
                    said += _apply(api, node, mark, taint=taint)
                except ApiError as error:  # One refused node must not keep the others waiting.
                    refusals.append(error)
                    continue
            if marked.get(name) != memo:
                told[name] = memo
    if told:
        _remember(site, told)
    if refusals:
        raise refusals[0]
    return said


def _mark_of(request: Request) -> _Mark | None:
    if request.verdict is None or (
        request.verdict is Verdict.UNKNOWN and _UNREACHED.issuperset(request.reasons)
    ):
        return None
    if request.verdict is Verdict.PASS:
        probes = ", ".join(dict.fromkeys(target.probe for target in request.targets))
        rails = " ".join(target.rail for target in request.targets if target.rail)
        return _Mark(Verdict.PASS, f"Passed {probes}{f' (rails {rails})' if rails else ''}.")
    return _Mark(request.verdict, f"{', '.join(request.reasons)}; no finding blames this node.")


def _admitted(site: Site, members: Sequence[Node], wanted: Sequence[str]) -> list[str]:
    # Taints that are about to be lifted leave room.
    after_lifting = [n if n.name in wanted else replace(n, taints=()) for n in members]
    return breaker.admit(site, after_lifting, wanted, "taint")


def _apply(api: Api, node: Node, mark: _Mark | None, *, taint: bool) -> list[str]:
    before: Json = {}

    def change(raw: Json) -> Json | None:
        if raw["metadata"]["uid"] != node.uid:
            return None
        before.update(raw)
        patch: Json = {}
        has = raw["metadata"].get("annotations", {})
        wanted: dict[str, str | None] = {}
        if mark:
            wanted = {VERDICT: mark.verdict, REASON: mark.verdict and mark.reason}
            if mark.verdict is Verdict.FAIL:
                wanted[PASSED_CORDON] = None
        if differing := {key: value for key, value in wanted.items() if has.get(key) != value}:
            patch["metadata"] = {"annotations": differing}
        if taint != _is_tainted(raw):
            fault = Taint(FAULT_TAINT, "true", "NoSchedule")
            taints = with_taint(raw, fault) if taint else without_taints(raw, [FAULT_TAINT])
            patch["spec"] = {"taints": taints}
        return patch

    after = edit_node(api, node.name, change)
    if after is None:
        return []
    if mark and before["metadata"].get("annotations", {}).get(VERDICT) != mark.verdict:
        post_event(
            api, after, _EVENTS[mark.verdict], mark.reason, warning=mark.verdict is Verdict.FAIL
        )
    if _is_tainted(before) == taint:
        return []
    sentence = f"{'Set' if taint else 'Lifted'} the taint {FAULT_TAINT} on {node.name}."
    post_event(api, after, "CanaryTainted" if taint else "CanaryUntainted", sentence, warning=taint)
    return [sentence]


def _is_tainted(raw: Json) -> bool:
    return any(taint["key"] == FAULT_TAINT for taint in taints_of(raw))


def _remember(site: Site, told: Mapping[str, str | None]) -> None:
    with site.store.write() as connection:
        marked = {**(settings.get(connection, _MARKED) or {}), **told}
        settings.put(connection, _MARKED, {k: v for k, v in marked.items() if v} or None)
