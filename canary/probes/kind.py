"""What planning, findings and the gates need to know about a kind of probe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from canary.config.pools import Pool
from canary.model.jobs import PlannedMeasurement
from canary.model.nodes import Node


class Shape(IntEnum):
    """Who takes part in a run. The planner starts them in this order."""

    PAIR = 1  # two nodes, once for each rail; first, while partners are many
    ALONE = 2  # one node
    GROUP = 3  # several nodes; last, since a fault that the others find slows a group too


@dataclass(frozen=True, slots=True)
class ProbeKind:
    name: str  # in flags, JSON and the store; it must suit a DNS label
    shape: Shape
    title: str  # what one run measures, for messages
    requires: str  # what a pool needs for it, for messages
    # The rails that it measures in a pool: [""] if it has no single rail, [] if it cannot run.
    rails: Callable[[Pool], Sequence[str]]
    # The command for one of those rails, given a time limit in seconds. Runs share a baseline
    # unless they differ in topology, algorithm, data type or sizes.
    measurement: Callable[[Pool, str, int], PlannedMeasurement]
    likely_causes: tuple[str, ...]  # of a whole node that fails it
    check: str  # what to look at on such a node
    gates_return: Callable[[Pool], bool] = lambda pool: True  # the node gate asks for it
    group_size: Callable[[Pool], int] = lambda pool: pool.group_size
    on_network: bool = True  # between nodes, it uses the pool's fabric rather than NVLink
    # Only nodes that give the same value can take part in one run.
    partition: Callable[[Node], str] = lambda node: ""
