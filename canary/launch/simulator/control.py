"""NodeControl for a simulated cluster. It edits the members, so the fleet shows each change."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from canary.clock import Clock
from canary.config.site import Config
from canary.launch.simulator.cluster import SimulatedCluster
from canary.model.control import Drained, LiveNode, Marks, held_until
from canary.model.nodes import FAULT_TAINT, QUARANTINE_TAINT, TURN_TAINT, Node, Taint
from canary.model.runs import Source


class SimulatedControl:
    source = Source.SIMULATED

    def __init__(self, cluster: SimulatedCluster, config: Config) -> None:
        self.events: list[tuple[str, str, str]] = []  # node, reason and message
        self._cluster, self._lock = cluster, threading.Lock()
        self._ours = (FAULT_TAINT, QUARANTINE_TAINT, config.join.startup_taint)
        # By UID, so that a replaced node starts without them.
        self._marks: dict[str, Marks] = {}
        self._cordons: Counter[str] = Counter()

    def read(self, name: str) -> LiveNode | None:
        return next((self._live(node) for node in self._cluster.members if node.name == name), None)

    def edit(self, name: str, change: Callable[[LiveNode], Marks]) -> LiveNode | None:
        while (live := self.read(name)) and (node := live.member):
            marks = change(live)
            if self.read(name) != live:
                continue
            lifted, added = live.marks.holds - marks.holds, marks.holds - live.marks.holds
            taints = [taint for taint in node.taints if taint.key not in {*lifted, TURN_TAINT}]
            if marks.turn:
                taints.append(Taint(TURN_TAINT, str(int(marks.turn.timestamp())), "NoSchedule"))
            taints += (Taint(key, "true", "NoSchedule") for key in sorted(added))
            self._marks[node.uid] = marks
            self._cordons[node.uid] += marks.cordoned and not node.cordoned
            node = replace(node, taints=tuple(taints), cordoned=marks.cordoned)
            self._put(replace(node, quarantined=marks.quarantine is not None))
            break
        return live

    def quarantined(self) -> Sequence[LiveNode]:
        return [self._live(node) for node in self._cluster.members if node.quarantined]

    def held_for_turns(self) -> Sequence[LiveNode]:
        return [self._live(node) for node in self._cluster.members if held_until(node)]

    def post_event(self, node: LiveNode, reason: str, message: str, warning: bool = False) -> None:
        self.events.append((node.name, reason, message))

    def drain(
        self, name: str, clock: Clock, timeout: timedelta, progress: Callable[[str], None]
    ) -> Drained:
        busy = [n for n in self._cluster.members if n.name == name and n.obstacle == "busy"]
        for node in busy:
            self._put(replace(node, gpus_allocated=0, obstacle=None, obstacle_detail=""))
        return Drained(["tenant"] * len(busy), {})

    def _live(self, node: Node) -> LiveNode:
        kept = self._marks.get(node.uid, Marks())
        marks = replace(
            kept,
            holds=frozenset(taint.key for taint in node.taints if taint.key in self._ours),
            cordoned=node.cordoned,
            quarantine=(kept.quarantine or "") if node.quarantined else None,
            turn=held_until(node),
        )
        cordon = f"cordon-{self._cordons[node.uid]}" if node.cordoned else None
        return LiveNode(node.name, node.uid, marks, cordon, node, None, node.cell)

    def _put(self, node: Node) -> None:
        with self._lock:
            members = self._cluster.members
            self._cluster.members = [node if n.name == node.name else n for n in members]
