"""Nodes, as the inventory sees them now and as a run remembers them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol

PREFIX = "nccl-canary/"
FAULT_TAINT = PREFIX + "fault"
# A node with one of these obstacles is not the node that passed, however fresh the pass.
UNFIT = ("not_ready", "gpus_missing", "rdma_missing")


class NodeState(NamedTuple):
    """Who a node was when it was measured. An empty field was not known."""

    name: str
    uid: str = ""
    boot_id: str = ""
    driver: str = ""
    kernel: str = ""
    leaf: str = ""


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


@dataclass(frozen=True, slots=True)
class Node:
    """A member of one of the configured pools."""

    name: str
    pool: str
    cell: str  # the pool's name where the node has no cell label
    leaf: str = ""
    uid: str = ""
    boot_id: str = ""
    driver: str = ""
    kernel: str = ""
    created_at: datetime | None = None
    addresses: tuple[str, ...] = ()
    cordoned: bool = False
    taints: tuple[Taint, ...] = ()
    gpus: int = 0  # cards: time-sliced replicas and MIG slices do not count
    gpus_allocated: int = 0  # to tenants; our own probes do not count
    obstacle: str | None = None  # the reason code that keeps a probe off the node now
    obstacle_detail: str = ""
    devices: tuple[tuple[str, str], ...] = ()  # RailMap.devices, if it was looked up
    clique: str = ""  # the same on the trays that one rack's NVLink joins
    quarantined: bool = False
    provider_id: str = ""  # the cloud's name for it

    @property
    def state(self) -> NodeState:
        return NodeState(self.name, self.uid, self.boot_id, self.driver, self.kernel, self.leaf)


class Fleet(Protocol):
    def nodes(self) -> Sequence[Node]:
        """Every node of every pool, as of now. Raises ClusterError rather than answer stale."""
