"""The scheduler's round of DCGM. It may cordon, if told to, and never drains."""

import logging
from collections.abc import Sequence
from typing import Any

from canary.clock import rfc3339
from canary.enforce.breaker import admit
from canary.enforce.quarantine import copy_to_store, quarantine
from canary.errors import TelemetryError
from canary.findings.waivers import standing
from canary.gpu_health import readings, xids
from canary.gpu_health.dcgm import locate, open_dcgm
from canary.model.control import NodeControl
from canary.model.findings import EventKind, Origin
from canary.model.nodes import Node
from canary.site import Site
from canary.store import events, settings, silicon
from canary.telemetry.dcgm import XID, XID_COUNT, Window
from canary.wording import some_of

_log = logging.getLogger(__name__)


def watch(site: Site, control: NodeControl, nodes: Sequence[Node]) -> str:
    """Returns a sentence on what DCGM does not show, or nothing."""
    now = site.clock.now()
    seen: dict[str, Any] = {"at": rfc3339(now)}
    try:
        with open_dcgm(site) as dcgm:
            xids.check(site, dcgm, nodes, locate(dcgm, nodes, Window(xids.unread_since(site), now)))
            seen["read_until"] = rfc3339(now)
            covered = locate(dcgm, nodes, Window(now - xids.PRESENT, now), (XID, XID_COUNT))
            absent = _blind_spots({node.name for node in nodes} - set(covered.values()))
            readings.attach_from(site, dcgm)
    except TelemetryError as error:
        absent = str(error)
    with site.store.write() as connection:
        before = settings.get(connection, silicon.WATCH) or {}
        settings.put(connection, silicon.WATCH, before | seen | {"absent": absent})

    already = copy_to_store(site, control)
    if site.config.silicon.cordon_on_xid:
        _cordon(site, control, nodes, already)
    return absent


def _blind_spots(names: set[str]) -> str:
    return f"DCGM shows no XID metric for {some_of(names, 3)}." if names else ""


def _cordon(site: Site, control: NodeControl, nodes: Sequence[Node], already: set[str]) -> None:
    """Once for each XID, so that a person who uncordons by hand is not overruled."""
    accused = {f.subject for f in standing(site) if f.origin is Origin.SILICON}
    kinds = (EventKind.XID, EventKind.QUARANTINE, EventKind.RETURN_TO_SERVICE)
    with site.store.read() as connection:
        history = events.search(connection, kinds=kinds) if accused else []
    # An undated code may be from before a repair, which is too little to take a node away.
    newest = {event.node: event for event in history if event.data.get("dated", True)}
    due = {
        name: event
        for name, event in newest.items()
        if event.kind is EventKind.XID and event.subject in accused and name not in already
    }
    for cell in sorted({node.cell for node in nodes}):
        members = [node for node in nodes if node.cell == cell]
        wanted = [node.name for node in members if node.name in due]
        for name in admit(site, members, wanted, subject="quarantine"):
            reason = f"XID {due[name].data['code']}"
            quarantine(site, control, name, reason, due[name].subject, automatic=True)
            _log.warning("Quarantined %s after %s on %s.", name, reason, due[name].subject)
