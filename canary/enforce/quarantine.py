"""Takes a node out of service. Nothing here resets a GPU or reboots a node.

The node's annotation is the record, so a quarantine from any store reaches the cluster's own.
"""

import json
import re
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from canary.errors import UsageError
from canary.model.control import LiveNode, Marks, NodeControl
from canary.model.findings import Event, EventKind, Origin
from canary.model.nodes import QUARANTINE_TAINT
from canary.nccl.secrets import scrub
from canary.site import Site
from canary.store import events, findings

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
    site: Site,
    control: NodeControl,
    name: str,
    reason: str,
    uuid: str | None,
    automatic: bool = False,
) -> Quarantine:
    """Cordons, taints and labels the node, and voids its evidence. Returns the record.

    The taint outlasts the cordon, which a driver upgrade lifts when it ends.
    """
    reason = scrub(reason.encode(errors="replace").decode()).strip()
    if not automatic:
        _check(site, name, reason, uuid)
    done = Quarantine(name, reason, uuid, site.clock.now(), automatic)

    def change(node: LiveNode) -> Marks:
        if site.config.pools and not node.member:
            raise UsageError(f"The node {name} is in no pool", "Check its name, and `pools`.")
        holds = node.marks.holds | {QUARANTINE_TAINT}
        return replace(
            node.marks, holds=holds, cordoned=True, quarantine=json.dumps(done.to_json())
        )

    if not control.edit(name, change):
        raise UsageError(f"The cluster has no node {name!r}", "See `kubectl get nodes`.")
    with site.store.write() as connection:
        events.add(connection, done.event())
    return done


def copy_to_store(site: Site, control: NodeControl) -> set[str]:
    """Records the quarantines that nodes carry. Returns those that are still out of service."""
    nodes = control.quarantined()
    found = [each for node in nodes if (each := _read(node)) and each.at <= site.clock.now()]
    if found:
        with site.store.write() as connection:
            for each in found:
                events.add(connection, each.event())
    return {
        node.name for node in nodes if node.marks.cordoned or QUARANTINE_TAINT in node.marks.holds
    }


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


def _read(node: LiveNode) -> Quarantine | None:
    """The node's record of its quarantine. None if a person set or edited that by hand."""
    try:
        note = json.loads(node.marks.quarantine or "")
        at = datetime.fromisoformat(note["at"])
        uuid = note["uuid"] if note["uuid"] and _UUID.fullmatch(note["uuid"]) else None
        reason, automatic = scrub(str(note["reason"])), bool(note["automatic"])
    except (ValueError, LookupError, TypeError):
        return None
    return Quarantine(node.name, reason, uuid, at, automatic) if at.tzinfo else None
