"""NodeControl for Kubernetes: our marks are a node's annotations, taints, label and cordon.

Taints are one atomic list, so a patch that adds one replaces everybody's. Each patch therefore
carries the resourceVersion that it was computed from, and is computed again if that has passed.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from canary.clock import Clock, rfc3339
from canary.cluster.api import Api, Json
from canary.cluster.arrivals import read_arrival
from canary.cluster.drain import drain
from canary.cluster.errors import ConflictError, NotFoundError
from canary.cluster.nodes import read_node
from canary.cluster.paths import path_of
from canary.config.site import Config
from canary.errors import ClusterError
from canary.model.control import Drained, LiveNode, Marks, turn_deadline
from canary.model.nodes import FAULT_TAINT, PREFIX, QUARANTINE_TAINT, TURN_TAINT
from canary.model.runs import Source
from canary.model.silicon import QUARANTINE

VERDICT = PREFIX + "verdict"
REASON = PREFIX + "reason"
PASSED_CORDON = PREFIX + "passed-cordon"  # the admission policy reads it

_CORDON = "node.kubernetes.io/unschedulable"
_ATTEMPTS = 30
_LONGEST_MESSAGE = 1000


class KubernetesControl:
    source = Source.KUBERNETES

    def __init__(self, api: Api, config: Config) -> None:
        self._api, self._config = api, config

    def read(self, name: str) -> LiveNode | None:
        raw = self._api.find(path_of("Node", name))
        return self._live(raw) if raw else None

    def edit(self, name: str, change: Callable[[LiveNode], Marks]) -> LiveNode | None:
        path = path_of("Node", name)
        for _ in range(_ATTEMPTS):
            if not (raw := self._api.find(path)):
                return None
            node = self._live(raw)
            try:
                if (wanted := change(node)) != node.marks:
                    self._api.patch(path, _patch(raw, node.marks, wanted))
            except ConflictError:
                continue
            except NotFoundError:
                return None
            return node
        raise ClusterError(
            f"The node {name} changed {_ATTEMPTS} times while we tried to update it",
            "Look for a controller that rewrites it, then try again.",
        )

    def quarantined(self) -> Sequence[LiveNode]:
        return list(map(self._live, self._api.items(path_of("Node"), labelSelector=QUARANTINE)))

    def held_for_turns(self) -> Sequence[LiveNode]:
        nodes = map(self._live, self._api.items(path_of("Node")))
        return [node for node in nodes if node.marks.turn]

    def post_event(self, node: LiveNode, reason: str, message: str, warning: bool = False) -> None:
        now = rfc3339(datetime.now(UTC))
        about = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
        event = {
            "metadata": {"generateName": f"{node.name[:200]}-"},
            "involvedObject": about,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "source": {"component": "nccl-canary"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        # A node belongs to no namespace, so the API server takes its Events only in `default`.
        self._api.create(path_of("Event", namespace="default"), event)

    def drain(
        self, name: str, clock: Clock, timeout: timedelta, progress: Callable[[str], None]
    ) -> Drained:
        return drain(self._api, name, clock, timeout, progress)

    def _live(self, raw: Json) -> LiveNode:
        metadata, spec = raw["metadata"], raw.get("spec", {})
        notes = metadata.get("annotations", {})
        taints = {taint["key"]: taint for taint in spec.get("taints", ())}
        holds = {FAULT_TAINT, QUARANTINE_TAINT, self._config.join.startup_taint}
        marks = Marks(
            notes.get(VERDICT),
            notes.get(REASON),
            frozenset(taints.keys() & holds),
            spec.get("unschedulable", False),
            notes.get(QUARANTINE, "") if QUARANTINE in metadata.get("labels", {}) else None,
            notes.get(PASSED_CORDON),
            turn_deadline(taints[TURN_TAINT].get("value", "")) if TURN_TAINT in taints else None,
        )
        # Kubernetes dates each cordon on its taint, unless the node registered with it.
        cordon = (taints[_CORDON].get("timeAdded") or "registration") if _CORDON in taints else None
        member = read_node(self._config, raw)
        arrival = None if member else read_arrival(self._config, raw)
        cell = metadata.get("labels", {}).get(self._config.labels.cell, "")
        return LiveNode(metadata["name"], metadata["uid"], marks, cordon, member, arrival, cell)


def _patch(raw: Json, has: Marks, wanted: Marks) -> Json:
    """A merge patch of only what differs, since the admission policy checks each field."""
    notes = (
        (VERDICT, has.verdict, wanted.verdict),
        (REASON, has.reason, wanted.reason),
        (QUARANTINE, has.quarantine, wanted.quarantine),
        (PASSED_CORDON, has.passed_cordon, wanted.passed_cordon),
    )
    metadata: Json = {"resourceVersion": raw["metadata"]["resourceVersion"]}
    spec: Json = {}
    if differing := {key: new for key, old, new in notes if old != new}:
        metadata["annotations"] = differing
    if QUARANTINE in differing:
        metadata["labels"] = {QUARANTINE: None if wanted.quarantine is None else "true"}
    if has.cordoned != wanted.cordoned:
        spec["unschedulable"] = wanted.cordoned
    lifted, added = (
        has.holds - wanted.holds,
        dict.fromkeys(sorted(wanted.holds - has.holds), "true"),
    )
    if has.turn != wanted.turn:
        lifted |= {TURN_TAINT}
        added |= {TURN_TAINT: str(int(wanted.turn.timestamp()))} if wanted.turn else {}
    if lifted or added:
        spec["taints"] = [
            *(t for t in raw.get("spec", {}).get("taints", ()) if t["key"] not in lifted),
            *({"key": key, "value": value, "effect": "NoSchedule"} for key, value in added.items()),
        ]
    return {"metadata": metadata, "spec": spec}
