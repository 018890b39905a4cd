"""From DCGM's series to each card's use.

GPU_UTIL is not read: it shows 100% while a single kernel runs on a single SM.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from statistics import quantiles

from canary.model.capacity import CardUse
from canary.telemetry.dcgm import MEMORY_USED, Dcgm, Window
from canary.telemetry.prometheus import TimeSeries

_PROF = "DCGM_FI_PROF_"
_SM, _ENGINE = _PROF + "SM_ACTIVE", _PROF + "GR_ENGINE_ACTIVE"
_ACTIVITIES = {"sm": _SM, "tensor": _PROF + "PIPE_TENSOR_ACTIVE", "hbm": _PROF + "DRAM_ACTIVE"}
_SENT = {"nvlink": _PROF + "NVLINK_TX_BYTES", "pcie": _PROF + "PCIE_TX_BYTES"}
METRICS = (*_ACTIVITIES.values(), *_SENT.values(), _ENGINE, MEMORY_USED)
_IDLE_BELOW = 0.01
_HELD_MIB = 1024  # more than the driver or a bare CUDA context takes

_Timeline = dict[float, float]  # by Unix time


def read_use(
    dcgm: Dcgm, nodes_by_uuid: Mapping[str, str], link: str, window: Window, lately: Window
) -> list[CardUse]:
    """`link` is what joins a node's cards: nvlink or pcie."""

    def read(metric: str, span: Window) -> dict[str, list[TimeSeries]]:
        cards = defaultdict(list)
        for series in dcgm.sampled(metric, nodes_by_uuid, span):
            cards[series.labels["UUID"]].append(series)
        return cards

    activities = {name: read(metric, window) for name, metric in _ACTIVITIES.items()}
    sent, memory = read(_SENT[link], window), read(MEMORY_USED, lately)
    working = read(_ENGINE, lately) | read(_SM, lately)
    found = []
    for uuid, node in nodes_by_uuid.items():
        timelines = {name: _activity(cards[uuid]) for name, cards in activities.items()}
        busy = [point.value for series in working.get(uuid, ()) for point in series.points]
        held = _highest(memory[uuid]).values()
        recent = [*working.get(uuid, ()), *memory[uuid]]
        last = max((series.points[-1].at for series in recent), default=0)
        ever = [*recent, *(series for cards in activities.values() for series in cards[uuid])]
        found.append(
            CardUse(
                uuid,
                node,
                sm=_p95(timelines["sm"]),
                tensor=_p95(timelines["tensor"]),
                hbm=_p95(timelines["hbm"]),
                link_sent=_p95(_highest(sent[uuid])),
                samples=max(map(len, timelines.values())),
                active=max(busy) >= _IDLE_BELOW if busy else None,
                holds_memory=min(held) >= _HELD_MIB if held else None,
                has_pod=any(_pod(s.labels) for s in recent if s.points[-1].at == last),
                pods=frozenset(filter(None, (_pod(series.labels) for series in ever))),
            )
        )
    return found


def holding_memory(dcgm: Dcgm, uuids: Collection[str], window: Window) -> dict[str, bool]:
    """Whether each card's newest sample shows memory in use. One with none is left out."""
    found = dcgm.samples([MEMORY_USED], uuids, window)
    newest = sorted((series.points[-1], series.labels["UUID"]) for series in found)
    return {uuid: mib >= _HELD_MIB for (at, mib), uuid in newest if at >= window.start.timestamp()}


def _pod(labels: Mapping[str, str]) -> tuple[str, str] | None:
    """The tenant's namespace and pod. Unless the scrape honours labels, `pod` is the exporter."""
    prefix = "exported_" if labels.get("exported_pod") else ""
    pod = labels.get(prefix + "pod", "")
    return (labels.get(prefix + "namespace", ""), pod) if pod and "dcgm" not in pod else None


def _highest(repeats: Iterable[TimeSeries]) -> _Timeline:
    """The highest value at each time, since time-sliced replicas repeat their card's figure."""
    return dict(sorted(point for series in repeats for point in series.points))


def _activity(card: Iterable[TimeSeries]) -> _Timeline:
    """The card's activity over time, with each MIG instance weighted by its slices."""
    instances = defaultdict(list)
    for series in card:
        slices = re.search(r"([1-9])g\.", series.labels.get("GPU_I_PROFILE", ""))
        instances[series.labels.get("GPU_I_ID"), int(slices[1]) if slices else 0].append(series)
    moments = defaultdict(list)
    for (_, weight), repeats in instances.items():
        for at, value in _highest(repeats).items():
            if 0 <= value <= 1.5:  # DCGM's marks for "not supported" are huge numbers
                moments[at].append((weight, min(value, 1.0)))
    return {at: _weighted(parts) for at, parts in moments.items()}


def _weighted(parts: list[tuple[int, float]]) -> float:
    """The mean by slices, or the whole card's figure (weight 0) if it has no instances."""
    slices = sum(weight for weight, _ in parts)
    return sum(weight * value for weight, value in parts) / slices if slices else max(parts)[1]


def _p95(timeline: _Timeline) -> float | None:
    values = list(timeline.values())
    if len(values) < 2:
        return max(values, default=None)
    return quantiles(values, n=20, method="inclusive")[-1]
