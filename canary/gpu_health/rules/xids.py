"""Tells a new XID from an old code that the gauge still shows, and advises on it."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from shlex import quote
from typing import NamedTuple

from canary.clock import rfc3339
from canary.model.findings import Event, EventKind, Finding, Kind, Origin
from canary.model.nodes import Node
from canary.model.silicon import XidScrape

XID, XID_AGAIN = "xid", "xid_again"  # the findings' causes
_FALLEN_OFF_THE_BUS = 79  # the one that a reset cannot reach
_MEANINGS = {
    46: "The GPU stopped processing",
    48: "A double-bit ECC error",
    62: "An internal micro-controller halted",
    64: "A memory row could not be remapped",
    79: "The GPU has fallen off the bus",
    95: "An uncontained memory error",
    109: "A context switch timed out",
    119: "The GSP firmware timed out",
    120: "The GSP firmware failed",
    140: "An unrecovered ECC error",
    143: "The GPU failed to initialise",
    154: "The driver asks for a recovery action; the kernel log has the XID that led to it",
    **dict.fromkeys((74, 144, 145, 146, 149, 150, 155), "An NVLink error"),
}


class Onset(NamedTuple):
    code: int
    at: float  # of the first scrape that showed it
    dated: bool  # False if it was there when the card was first seen, and may be much older


def onsets(before: XidScrape | None, scrapes: Iterable[XidScrape]) -> list[Onset]:
    """The latest onset of each code. A gap between scrapes hides nothing and repeats nothing."""
    found = {}
    for scrape in scrapes:
        old = before or XidScrape(0, frozenset(), {})
        for code in scrape.last - old.last:
            found[code] = Onset(code, scrape.at, dated=before is not None)
        # Twice the window, since a scrape may carry what the exporter counted a while before.
        expired = scrape.at - old.at > 2 * scrape.window_s
        for code, count in scrape.counts.items():
            if expired or count > old.counts.get(code, 0):
                found[code] = Onset(code, scrape.at, dated=True)
        before = scrape
    return sorted(found.values(), key=lambda onset: onset.at)


def is_live(xid: Event, node: Node, now: datetime, live_for: timedelta) -> bool:
    rebooted = node.boot_id and xid.data["boot_id"] not in ("", node.boot_id)
    return not rebooted and now - xid.at < live_for


def earlier_failure(xid: Event, history: Sequence[Event]) -> Event | None:
    """An XID or a quarantine of the same card, after which it was returned to service."""
    if not xid.data["dated"]:  # it may be that very failure
        return None
    returns = [each for each in history if each.kind is EventKind.RETURN_TO_SERVICE]
    for failure in reversed(history):
        if failure.subject == xid.subject and any(
            back.node == failure.node and failure.at <= back.at < xid.at for back in returns
        ):
            return failure
    return None


def describe(xid: Event, earlier: Event | None, cell: str, now: datetime) -> Finding:
    code, node, uuid = xid.data["code"], xid.node, xid.subject
    when = f"at {rfc3339(xid.at)}" if xid.data["dated"] else f"at or before {rfc3339(xid.at)}"
    summary = f"{uuid} on {node} reported XID {code} {when}."
    gate = f"`canary gate node {quote(node)} --uncordon`"
    arguments = f"{quote(node)} --uuid {quote(uuid)} --reason 'XID {code}' --drain"
    quarantine = f"Run `canary quarantine {arguments}`"
    if earlier:
        what = f"XID {earlier.data['code']}" if earlier.kind is EventKind.XID else "a quarantine"
        summary += f" It was returned to service after {what} at {rfc3339(earlier.at)}."
        repair = f"then run field diagnostics and request an RMA. With the new card, run {gate}"
    else:
        reset = "reboot the node" if code == _FALLEN_OFF_THE_BUS else "reset the GPU or reboot"
        repair = f"{reset} once, then run {gate}"
    return Finding(
        kind=Kind.NODE,
        origin=Origin.SILICON,
        cause=XID_AGAIN if earlier else XID,
        cell=cell,
        nodes=(node,),
        rail="",
        summary=summary,
        next_step=f"{quarantine}, {repair}.",
        opened_at=now,
        subject=uuid,
        likely_causes=(_MEANINGS.get(code, "A fault in the GPU or its firmware"),),
    )
