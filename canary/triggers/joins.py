"""Notices joins, reboots and new drivers, by comparing the fleet with the nodes that we know.

The comparison is with the store, never with an earlier list, so a restart or a re-list changes
nothing, and what happened while we were down is found all the same.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import datetime

from canary import service_log
from canary.model.control import FleetView, NodeControl, awaits_admission, is_held
from canary.model.findings import Event, EventKind
from canary.model.jobs import Trigger
from canary.model.nodes import Node
from canary.model.triggers import KnownNode
from canary.site import Site
from canary.store import events, known_nodes, queue, settings
from canary.store.database import Connection

_POOLS_SEEN = "pools_seen"


class JoinWatcher:
    def __init__(self, site: Site, control: NodeControl) -> None:
        self._site, self._control = site, control
        self._startup_taint = site.config.join.startup_taint
        self._view: FleetView | None = None
        self._seen: Mapping[str, Node] = {}

    @property
    def has_looked(self) -> bool:
        return self._view is not None

    def notice(self, view: FleetView) -> None:
        if view is self._view:
            return
        present = {**view.arrivals, **view.members}
        changed = {name: node for name, node in present.items() if self._seen.get(name) is not node}
        if self._view is None:
            self._adopt_new_pools(view)
        with self._site.store.read() as connection:
            earlier = self._view.names if self._view else known_nodes.names(connection)
            gone = earlier - view.names
            known = known_nodes.named(connection, changed.keys() | gone)
        now = self._site.clock.now()
        news = {
            name: found
            for name, node in changed.items()
            if (found := self._compare(known.get(name), node, now))[0] != known.get(name)
        }
        # Another replica may have recorded what our watch has yet to bring.
        confirmed = [n for n in news if n not in known or self._is_current(changed[n])]
        deleted = [n for n in gone if n in known and not self._control.read(n)]
        if confirmed or deleted:
            with self._site.store.write() as connection:
                untouched = self._untouched(connection, known, [*confirmed, *deleted])
                known_nodes.forget(connection, untouched.intersection(deleted))
                for name in untouched.intersection(confirmed):
                    self._record(connection, known.get(name), *news[name])
            if len(untouched) < len(confirmed) + len(deleted):
                return  # Look at all of them again.
        self._view, self._seen = view, present

    def _adopt_new_pools(self, view: FleetView) -> None:
        """Records the nodes of a newly configured pool as known, so that none counts as a join."""
        now = self._site.clock.now()
        with self._site.store.write() as connection:
            seen = settings.get(connection, _POOLS_SEEN) or []
            if new := {pool.name for pool in self._site.config.pools}.difference(seen):
                known = known_nodes.names(connection)
                adopted = [
                    KnownNode(n.name, n.uid, n.boot_id, n.driver, since, since)
                    for n in view.members.values()
                    if n.pool in new and n.name not in known
                    for since in [min(n.created_at or now, now)]
                ]
                known_nodes.put(connection, adopted)
                settings.put(connection, _POOLS_SEEN, sorted(new.union(seen)))
                service_log.info("nodes_adopted", pools=sorted(new), nodes=len(adopted))

    def _compare(
        self, known: KnownNode | None, node: Node, now: datetime
    ) -> tuple[KnownNode, list[Event]]:
        """What we should know of the node now, and what has happened to it."""
        joined = KnownNode(node.name, node.uid, node.boot_id, node.driver, now, None, Trigger.JOIN)
        if known is None or known.uid != node.uid:
            return joined, [Event(EventKind.JOIN, now, node.name, key=f"join:{node.uid}")]
        # A value that comes late, or lapses while an operator restarts, is no change.
        current = replace(
            known, boot_id=node.boot_id or known.boot_id, driver=node.driver or known.driver
        )
        happened = list(_changes(known, current, now))
        # A NIC's driver has no version on the node, so the operator's work on it is the sign.
        if node.upgrading == "nic" and (known.ready_at or not known.owed):
            happened.append(Event(EventKind.NIC_CHANGE, now, node.name))
        if happened:
            owed = known.owed or Trigger.CHANGE
            return replace(current, changed_at=now, ready_at=None, owed=owed, batch=""), happened
        if awaits_admission(node, self._startup_taint) and not known.owed:
            owed = Trigger.CHANGE if node.awaits_uncordon else Trigger.JOIN
            return replace(current, changed_at=now, ready_at=None, owed=owed), []
        return current, []

    def _is_current(self, node: Node) -> bool:
        """True if the cluster has the node as our view shows it."""
        live, taint = self._control.read(node.name), self._startup_taint
        if not live or not (actual := live.member or live.arrival):
            return False
        return actual.state == node.state and is_held(actual, taint) == is_held(node, taint)

    def _untouched(
        self, connection: Connection, known: Mapping[str, KnownNode], names: Collection[str]
    ) -> set[str]:
        """The names whose rows no other replica changed while we asked the cluster."""
        rows = known_nodes.named(connection, names)
        return {name for name in names if rows.get(name) == known.get(name)}

    def _record(
        self,
        connection: Connection,
        before: KnownNode | None,
        after: KnownNode,
        happened: list[Event],
    ) -> None:
        if before and before.batch and not after.batch:
            now = self._site.clock.now()
            queue.supersede(connection, before.batch, now)
        known_nodes.put(connection, [after])
        for event in happened:
            if events.add(connection, event):
                service_log.info(event.kind.value, node=event.node, **event.data)


def _changes(before: KnownNode, after: KnownNode, now: datetime) -> Iterator[Event]:
    for kind, old, new in (
        (EventKind.REBOOT, before.boot_id, after.boot_id),
        (EventKind.DRIVER_CHANGE, before.driver, after.driver),
    ):
        if old and old != new:
            yield Event(kind, now, after.name, data={"before": old, "after": new})
