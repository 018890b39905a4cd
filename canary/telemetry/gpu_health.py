"""From DCGM's series to each card's health.

MIG instances, time-sliced replicas and a second scraper all repeat a card's series, so the
series of one UUID are merged by their maximum and never summed.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from itertools import chain
from operator import or_
from typing import Any

from canary.model.silicon import IDLE_IMEX, WATCH_FAILED, Gpu, XidScrape
from canary.telemetry.dcgm import PRESENCE, TEMPERATURE, XID, XID_COUNT, Dcgm, Threshold, Window
from canary.telemetry.prometheus import TimeSeries, one_of

_DEV = "DCGM_FI_DEV_"
CLOCK_EVENTS = (_DEV + "CLOCKS_EVENT_REASONS", _DEV + "CLOCK_THROTTLE_REASONS")  # new name, old
CLOCK_COUNT = "DCGM_EXP_CLOCK_EVENTS_COUNT"  # from 4.9, the exporter refuses the two above
_CLOCK_BITS = {"hw_slowdown": 0x08, "sw_thermal": 0x20, "hw_thermal": 0x40, "hw_power_brake": 0x80}
_HEALTH = "DCGM_EXP_GPU_HEALTH_STATUS"
_NVLINK5_ERRORS = _DEV + "NVLINK_COUNT_RX_ERRORS"  # Blackwell has none of the four below
_NVLINK_ERRORS = ("CRC_FLIT", "CRC_DATA", "REPLAY", "RECOVERY")
_COUNTERS = {
    "ecc_single_bit": [_DEV + "ECC_SBE_VOL_TOTAL"],
    "ecc_double_bit": [_DEV + "ECC_DBE_VOL_TOTAL"],
    "remapped_rows": [_DEV + "CORRECTABLE_REMAPPED_ROWS", _DEV + "UNCORRECTABLE_REMAPPED_ROWS"],
    "remap_pending": [_DEV + "ROW_REMAP_PENDING"],
    "remap_failed": [_DEV + "ROW_REMAP_FAILURE"],
    "nvlink_errors": [
        _NVLINK5_ERRORS,
        *(f"{_DEV}NVLINK_{kind}_ERROR_COUNT_TOTAL" for kind in _NVLINK_ERRORS),
    ],
    "pcie_replays": [_DEV + "PCIE_REPLAY_COUNTER"],
}
METRICS = (*PRESENCE, *CLOCK_EVENTS, CLOCK_COUNT, _HEALTH, *chain(*_COUNTERS.values()))
# A card that reaches none of these has no fault.
FAULT_SIGNS = (
    *(Threshold(_COUNTERS[f][0], 1) for f in ("ecc_double_bit", "remap_pending", "remap_failed")),
    *(Threshold(name, min(_CLOCK_BITS.values())) for name in CLOCK_EVENTS),
    Threshold(CLOCK_COUNT, 1, one_of("clock_event", _CLOCK_BITS)),
    Threshold(_HEALTH, WATCH_FAILED, f'health_error_code!="{IDLE_IMEX}"'),
)
_BLANK = 0x7FFFFFF0  # DCGM's marks for "not supported" and the like begin here


def read_gpus(dcgm: Dcgm, nodes_by_uuid: Mapping[str, str], window: Window) -> list[Gpu]:
    cards = _by_card(dcgm.samples(METRICS, nodes_by_uuid, window))
    gpus = (_gpu(uuid, nodes_by_uuid[uuid], series) for uuid, series in cards.items())
    return sorted(gpus, key=lambda gpu: (gpu.node, gpu.index.zfill(4), gpu.uuid))


def read_xids(dcgm: Dcgm, uuids: Collection[str], window: Window) -> dict[str, list[XidScrape]]:
    """Each card's scrapes, oldest first."""
    cards = _by_card(dcgm.samples(PRESENCE, uuids, window))
    return {uuid: _scrapes(series) for uuid, series in cards.items()}


def _by_card(found: Iterable[TimeSeries]) -> dict[str, list[TimeSeries]]:
    cards = defaultdict(list)
    for series in found:
        if points := tuple(point for point in series.points if 0 <= point.value < _BLANK):
            cards[series.labels["UUID"]].append(series._replace(points=points))
    return cards


def _gpu(uuid: str, node: str, card: list[TimeSeries]) -> Gpu:
    def values(*metrics: str) -> list[int]:
        points = (p for s in card if s.labels["__name__"] in metrics for p in s.points)
        return [int(value) for value in dict(sorted(points)).values()]

    counters: dict[str, Any] = {}
    growth = {}
    for field, metrics in _COUNTERS.items():
        if measured := [each for each in map(values, metrics) if each]:
            counters[field] = sum(each[-1] for each in measured)
            if rise := sum(each[-1] - min(each) for each in measured):
                growth[field] = rise
    labels = max(card, key=lambda series: series.points[-1].at).labels
    clock_events, gauge = values(*CLOCK_EVENTS), values(XID)
    clock_events += (
        _CLOCK_BITS.get(series.labels.get("clock_event", ""), 0) * bool(point.value)
        for series in card
        if series.labels["__name__"] == CLOCK_COUNT
        for point in series.points
    )
    counted = [code for scrape in _scrapes(card) for code in scrape.counts]
    return Gpu(
        uuid=uuid,
        node=node,
        index=labels.get("gpu", ""),
        pci_bus_id=labels.get("pci_bus_id", ""),
        last_xid=(gauge or counted or [0])[-1] if gauge or values(XID_COUNT) else None,
        clock_events=reduce(or_, clock_events) if clock_events else None,
        temperature=max(values(TEMPERATURE), default=None),
        growth=growth,
        model=labels.get("modelName", ""),
        health_watches=_watches([s for s in card if s.labels["__name__"] == _HEALTH]),
        **counters,
    )


def _watches(found: list[TimeSeries]) -> dict[str, int] | None:
    """Those of the newest scrape: a watch's series ends when its error code changes."""
    newest = max((series.points[-1].at for series in found), default=0)
    objecting = {}
    for labels, points in found:
        if points[-1].at == newest and points[-1].value:
            watch, code = labels.get("health_watch", "ALL"), labels.get("health_error_code", "")
            objecting[f"{watch} {code}".strip()] = int(points[-1].value)
    return objecting if found else None


def _scrapes(card: Iterable[TimeSeries]) -> list[XidScrape]:
    last: dict[float, set[int]] = {}
    counts: dict[float, dict[int, int]] = defaultdict(dict)
    window_s = math.inf
    for series in card:
        if (window_ms := series.labels.get("window_size_in_ms", "")).isdecimal():
            window_s = float(window_ms) / 1000
        metric, code = series.labels["__name__"], series.labels.get("xid", "")
        for at, value in series.points:
            shown = last.setdefault(at, set())
            if value and metric == XID:
                shown.add(int(value))
            elif value and metric == XID_COUNT and code.isdecimal() and int(code):
                counts[at][int(code)] = int(value)
    return [XidScrape(at, frozenset(last[at]), counts[at], window_s) for at in sorted(last)]
