"""The node gate in a cluster: test the node, decide, and only then let it back."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from canary.cluster.api import Api, Json
from canary.cluster.editing import edit_node, post_event, taints_of, without_taints
from canary.cluster.nodes import read_node
from canary.cluster.paths import path_of
from canary.dispatch.dispatcher import Tick
from canary.dispatch.foreground import Errand, probe_now
from canary.enforce.acting import PASSED_CORDON, act
from canary.errors import ClusterError
from canary.gates import cell as gates
from canary.gates import node as node_gate
from canary.launch import Launcher
from canary.model.decisions import Answer, Decision
from canary.model.jobs import Trigger
from canary.model.nodes import FAULT_TAINT, Fleet, Node
from canary.model.silicon import QUARANTINE
from canary.site import Site

_CORDON = "node.kubernetes.io/unschedulable"
_STAMP_WAIT_S = 5


def gate_node(
    site: Site,
    api: Api,
    fleet: Fleet,
    launcher: Launcher,
    node: Node,
    *,
    uncordon: bool,
    timeout: timedelta,
    metrics_files: Sequence[Path],
    on_tick: Callable[[Tick], None],
) -> Decision:
    """Returns the recorded decision; its notes say what was changed on the node."""
    cordon = _await_stamp(api, node)
    # An earlier pass must not outlive this attempt, however it ends.
    edit_node(api, node.name, _forget_pass)
    targets = {node.name: node_gate.targets_for_return(site.config, node)}
    errand = Errand(targets, Trigger.RETURN_TO_SERVICE, timeout, patient=True)
    result = probe_now(site, fleet, launcher, errand, on_tick)
    (request,) = result.requests
    if "api_unreachable" in request.reasons:
        return gates.record(site, node_gate.decide_node(site, node, node, request, result.runs))

    nodes = fleet.nodes()
    after = next((other for other in nodes if other.name == node.name), None)
    decision = node_gate.decide_node(site, node, after, request, result.runs, metrics_files)

    def changes(raw: Json | None) -> list[str]:
        found = node_gate.changes(node, read_node(site.config, raw) if raw else None)
        if raw and not found and _stamp(raw) not in (cordon, None):
            found.append("it was cordoned anew")
        return found

    def refused(what: Sequence[str]) -> Decision:
        return replace(decision, reasons=(node_gate.changed_objection(node.name, what),))

    if decision.decision is Answer.OPEN and (what := changes(api.find(path_of("Node", node.name)))):
        decision = refused(what)
    # The record comes first: no node goes back to tenants on a decision that could be lost.
    decision = gates.record(site, decision)
    done: list[str] = []
    if decision.decision is Answer.OPEN:
        late = ["it has left its pool"]

        def release(raw: Json) -> Json | None:
            late[:] = changes(raw)
            return None if late else _release(site, raw, cordon, done, uncordon=uncordon)

        released = edit_node(api, node.name, release)
        if late:
            decision, done = gates.record(site, refused(late)), []
        else:
            node_gate.return_to_service(site, node, decision, request)
            if released and done:
                post_event(api, released, "CanaryReturnedToService", " ".join(done))
            nodes = fleet.nodes()
    try:
        done += act(site, api, [other for other in nodes if other.cell == node.cell], [request])
    except ClusterError as error:
        done.append(f"The nodes' annotations were not updated: {error}")
    return replace(decision, notes=(*decision.notes, *done))


def _release(site: Site, raw: Json, cordon: str | None, done: list[str], *, uncordon: bool) -> Json:
    """The patch that takes off what is ours. `done` gets a sentence for each part."""
    done.clear()
    ours = {FAULT_TAINT, site.config.join.startup_taint or FAULT_TAINT}
    metadata: Json = {}
    spec: Json = {}
    if lifted := [taint["key"] for taint in taints_of(raw) if taint["key"] in ours]:
        spec["taints"] = without_taints(raw, ours)
        done += (f"Lifted the taint {key}." for key in lifted)
    if QUARANTINE in raw["metadata"].get("labels", {}):
        metadata = {"labels": {QUARANTINE: None}, "annotations": {QUARANTINE: None}}
        done.append("Ended the quarantine.")
    if raw.get("spec", {}).get("unschedulable"):
        if cordon:
            metadata.setdefault("annotations", {})[PASSED_CORDON] = cordon
        if uncordon:
            spec["unschedulable"] = False
        done.append("Uncordoned." if uncordon else "It stays cordoned until you uncordon it.")
    return {part: value for part, value in (("metadata", metadata), ("spec", spec)) if value}


def _forget_pass(raw: Json) -> Json | None:
    passed = PASSED_CORDON in raw["metadata"].get("annotations", {})
    return {"metadata": {"annotations": {PASSED_CORDON: None}}} if passed else None


def _stamp(raw: Json) -> str | None:
    """Kubernetes dates each cordon on its taint, unless the node registered with it."""
    stamps = (t.get("timeAdded") or "registration" for t in taints_of(raw) if t["key"] == _CORDON)
    return next(stamps, None)


def _await_stamp(api: Api, node: Node) -> str | None:
    """The taint follows `kubectl cordon` by a moment."""
    deadline = time.monotonic() + _STAMP_WAIT_S
    while node.cordoned:
        stamp = _stamp(api.get(path_of("Node", node.name)))
        if stamp or time.monotonic() > deadline:
            return stamp
        time.sleep(0.1)
    return None
