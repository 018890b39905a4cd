"""How full each pool is. A figure that was not measured is None, and never counts as room."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from canary.model.decisions import Decision


@dataclass(frozen=True, slots=True)
class CardUse:
    uuid: str
    node: str
    # 95th percentiles over the window. The activities are fractions.
    sm: float | None = None
    tensor: float | None = None
    hbm: float | None = None
    link_sent: float | None = None  # bytes per second, to the other cards of its node
    samples: int = 0  # behind the activities
    # Of the last minutes.
    active: bool | None = None
    holds_memory: bool | None = None
    has_pod: bool = False  # the exporter names one; it may not be set to
    pods: frozenset[tuple[str, str]] = frozenset()  # (namespace, name) of all in the window


class Limit(NamedTuple):
    used: float | None  # a fraction
    complete: bool  # False if too little of the pool was measured for `used` to stand for it
    detail: str


class Roofline(NamedTuple):
    peak_tflops: float
    hbm_rate: float  # GB/s
    source: str
    tflops: float | None  # the measured point, for one card
    flops_per_byte: float | None
    basis: str | None  # the activity behind `tflops`: "tensor", or "sm", which is an upper bound


class Allocation(NamedTuple):
    """Counts of cards."""

    gpus: int
    allocated: int | None
    active: int | None
    allocated_idle: int | None
    memory_without_pod: int | None
    free: int | None  # schedulable and unallocated, and with no known fault
    free_proven: int | None  # of those, the ones on nodes with fresh passes


@dataclass(frozen=True, slots=True)
class PoolCapacity:
    cell: str
    pool: str
    sku: str
    state: str  # "room", "full" or "unknown"
    binds: str | None  # of the limits that are known
    limits: Mapping[str, Limit]  # compute, hbm, fabric and, where it applies, kv_cache
    allocation: Allocation
    roofline: Roofline | None
    ttft_seconds: float | None = None
    tpot_seconds: float | None = None
    remarks: tuple[str, ...] = ()  # the nodes with idle or orphaned cards

    @property
    def unknown(self) -> list[str]:
        return [name for name, limit in self.limits.items() if not limit.complete]

    @property
    def headroom_at_most(self) -> float | None:
        used = self.limits[self.binds].used if self.binds else None
        return None if used is None else round(max(0.0, 1 - used), 4)

    @property
    def headroom(self) -> float | None:
        return None if self.unknown else self.headroom_at_most


@dataclass(frozen=True, slots=True)
class CapacityReview:
    at: datetime
    pools: tuple[PoolCapacity, ...]
    gates: Mapping[str, Decision] = field(default_factory=dict)  # by cell
    notes: tuple[str, ...] = ()  # which inputs were absent, and why
