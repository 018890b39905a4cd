"""What DCGM showed of a GPU."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from canary.model.nodes import PREFIX

QUARANTINE = PREFIX + "quarantine"  # a node's label, and the annotation that says why
WATCH_FAILED = 20  # of DCGM's health watches; 10 is a warning
IDLE_IMEX = "DCGM_FR_IMEX_UNHEALTHY"  # raised wherever no job spans nodes by NVLink


@dataclass(frozen=True, slots=True)
class Gpu:
    """One card over a few minutes. None means not measured, which is not the same as healthy."""

    uuid: str
    node: str
    index: str = ""  # for people only: it changes when a card drops off the bus
    pci_bus_id: str = ""
    last_xid: int | None = None  # of any age; 0 if there was none
    clock_events: int | None = None  # every bit that was set at some time
    temperature: int | None = None  # the highest, in Celsius
    ecc_single_bit: int | None = None  # since the driver was loaded
    ecc_double_bit: int | None = None
    remapped_rows: int | None = None
    remap_pending: int | None = None
    remap_failed: int | None = None
    nvlink_errors: int | None = None
    pcie_replays: int | None = None
    growth: Mapping[str, int] = field(default_factory=dict)  # of the counters that rose, by field
    model: str = ""
    health_watches: Mapping[str, int] | None = None  # each that objects, as "WATCH CODE"


class XidScrape(NamedTuple):
    """What one scrape said of a GPU's XIDs. Both are empty if it showed the GPU and no XID."""

    at: float  # Unix seconds
    last: frozenset[int]  # the gauge, which keeps its code until the exporter restarts
    counts: Mapping[int, int]  # by code, within the exporter's own window
    window_s: float = math.inf  # that window's length, where the exporter gives it
