"""Takes a node out of service. Nothing here resets a GPU or reboots a node.

The node's annotation is the record, so a quarantine from any store reaches the cluster's own.
"""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from canary.errors import UsageError
from canary.model.findings import Event, EventKind, Origin
from canary.model.silicon import QUARANTINE
from canary.nccl.secrets import scrub
from canary.site import Site
from canary.store import events, findings

if TYPE_CHECKING:
    from canary.cluster.api import Api, Json

_UUID = re.compile(r"GPU-[0-9A-Za-z-]{1,64}")
_LONGEST_REASON = 1000


@dataclass(frozen=True, slots=True)
class Quarantine:
    node: str
    reason: str
    uuid: str | None
    at: datetime
    automatic: bool = False

    def to_json(self) -> dict[str, Any]:
        at = self.at.isoformat()
        return {"reason": self.reason, "uuid": self.uuid, "at": at, "automatic": self.automatic}

    def event(self) -> Event:
        return Event(
            EventKind.QUARANTINE,
            self.at,
            self.node,
            subject=self.uuid or "",
            key=f"quarantine/{self.node}/{self.at.isoformat()}",
            data={"reason": self.reason, "automatic": self.automatic},
        )


def quarantine(
    site: Site, api: "Api", name: str, reason: str, uuid: str | None, automatic: bool = False
) -> Quarantine:
    """Cordon and label the node, and void its evidence."""
    from canary.cluster.editing import edit_node
    from canary.cluster.nodes import pool_of

    reason = scrub(reason.encode(errors="replace").decode()).strip()
    if not automatic:
        _check(site, name, reason, uuid)
    done = Quarantine(name, reason, uuid, site.clock.now(), automatic)

    def change(raw: "Json") -> "Json":
        if site.config.pools and not pool_of(site.config, raw["metadata"].get("labels", {})):
            raise UsageError(f"The node {name} is in no pool", "Check its name, and `pools`.")
        note = json.dumps(done.to_json())
        metadata = {"labels": {QUARANTINE: "true"}, "annotations": {QUARANTINE: note}}
        return {"metadata": metadata, "spec": {"unschedulable": True}}

    if not edit_node(api, name, change):
        raise UsageError(f"The cluster has no node {name!r}", "See `kubectl get nodes`.")
    with site.store.write() as connection:
        events.add(connection, done.event())
    return done


def copy_to_store(site: Site, api: "Api") -> set[str]:
    """Record the quarantines that nodes carry. Returns those nodes, if they are still cordoned."""
    from canary.cluster.paths import path_of

    labelled = list(api.items(path_of("Node"), labelSelector=QUARANTINE))
    found = [each for raw in labelled if (each := _read(raw)) and each.at <= site.clock.now()]
    if found:
        with site.store.write() as connection:
            for each in found:
                events.add(connection, each.event())
    return {raw["metadata"]["name"] for raw in labelled if raw["spec"].get("unschedulable")}


def _check(site: Site, name: str, reason: str, uuid: str | None) -> None:
    if not 0 < len(reason) <= _LONGEST_REASON:
        raise UsageError(
            f"A reason has 1 to {_LONGEST_REASON} characters", "Give one with --reason."
        )
    if uuid is None:
        return
    if not _UUID.fullmatch(uuid):
        raise UsageError(f"{uuid!r} is not a GPU's UUID", "See `canary health` or `nvidia-smi -L`.")
    with site.store.read() as connection:
        for finding in findings.open_findings(connection, origin=Origin.SILICON):
            if finding.subject == uuid and name not in finding.nodes:
                raise UsageError(
                    f"{uuid} is in {finding.nodes[0]}, not {name}", "Check both names."
                )


def _read(raw: "Json") -> Quarantine | None:
    """None where someone has set the label by hand, or edited the annotation."""
    try:
        note = json.loads(raw["metadata"]["annotations"][QUARANTINE])
        at = datetime.fromisoformat(note["at"])
        uuid = note["uuid"] if note["uuid"] and _UUID.fullmatch(note["uuid"]) else None
        reason, automatic = scrub(str(note["reason"])), bool(note["automatic"])
    except (ValueError, LookupError, TypeError):
        return None
    return Quarantine(raw["metadata"]["name"], reason, uuid, at, automatic) if at.tzinfo else None
