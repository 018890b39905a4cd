"""The capacity review in words, tables and a chart. The command prints the same sections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from canary.config.base import format_duration
from canary.model.capacity import CapacityReview, Limit, PoolCapacity
from canary.model.decisions import Answer, Decision
from canary.site import Site

_LIMITS = {"compute": "compute", "hbm": "HBM", "fabric": "fabric", "kv_cache": "KV cache"}
_MOST_REMARKS = 20


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    text: str = ""
    chart: Mapping[str, Any] | None = None  # a Vega-Lite specification with its data inline
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()


def sections(site: Site, found: CapacityReview) -> list[Section]:
    pools, settings = found.pools, site.config.capacity
    gaps = [
        (pool.cell, pool.pool, _LIMITS[name], pool.limits[name].detail)
        for pool in pools
        for name in pool.unknown
    ]
    missing = Section(
        "Missing inputs",
        " ".join(found.notes),
        headers=("cell", "pool", "limit", "why") if gaps else (),
        rows=gaps,
    )
    if not pools:
        return [Section("Headroom", f"No node is known. {missing.text}".strip())]
    remarks = [remark for pool in pools for remark in pool.remarks]
    more = f"; and {len(remarks) - _MOST_REMARKS} more" if len(remarks) > _MOST_REMARKS else ""
    return [
        Section(
            "Headroom",
            f"Use at the 95th percentile; {settings.full_at:.0%} of any one limit is full.",
            headers=(
                "cell", "pool", "state", "headroom", "binds", *_LIMITS.values(), "TTFT", "TPOT",
            ),
            rows=list(map(_headroom_row, pools)),
        ),
        Section(
            "Allocation and use",
            f"Cards; idle means for {format_duration(settings.idle_for)}."
            + (f" {'; '.join(remarks[:_MOST_REMARKS])}{more}." if remarks else ""),
            headers=(
                "cell", "pool", "GPUs", "allocated", "active", "allocated but idle",
                "memory with no pod", "free", "free and proven",
            ),
            rows=[
                (pool.cell, pool.pool, *("unknown" if n is None else n for n in pool.allocation))
                for pool in pools
            ],
        ),
        _roofline(pools),
        Section(
            "Cell gate",
            "No expansion without an open gate.",
            headers=("cell", "gate", "expansion", "why"),
            rows=list(map(_gate_row, found.gates.values())),
        ),
        *([missing] if gaps or found.notes else []),
    ]  # fmt: skip


def _headroom_row(pool: PoolCapacity) -> Sequence[object]:
    headroom = "unknown"
    if pool.headroom_at_most is not None:
        headroom = f"{'at most ' * bool(pool.unknown)}{pool.headroom_at_most:.0%}"
    used = (_used(pool.limits.get(name)) for name in _LIMITS)
    absent = "unknown" if "kv_cache" in pool.limits else None
    latencies = (pool.ttft_seconds, pool.tpot_seconds)
    times = (absent if seconds is None else f"{1000 * seconds:.0f} ms" for seconds in latencies)
    binds = _LIMITS[pool.binds] if pool.binds else None
    return (pool.cell, pool.pool, pool.state, headroom, binds, *used, *times)


def _used(limit: Limit | None) -> str | None:
    if limit is None:
        return None
    if limit.used is None:
        return "unknown"
    return f"{limit.used:.0%}" if limit.complete else f"unknown ({limit.used:.0%} of a part)"


def _gate_row(gate: Decision) -> Sequence[object]:
    more = f" And {len(gate.reasons) - 1} more." if len(gate.reasons) > 1 else ""
    why = gate.reasons[0].message + more if gate.reasons else None
    return gate.subject, gate.decision.value, "yes" if gate.decision is Answer.OPEN else "no", why


def _roofline(pools: Sequence[PoolCapacity]) -> Section:
    rows: list[Sequence[object]] = []
    roofs = {}
    points: list[dict[str, Any]] = []
    for pool in pools:
        if (roof := pool.roofline) is None:
            rows.append((pool.cell, pool.pool, *["unknown"] * 4, "the catalog has no peaks"))
            continue
        roofs[pool.sku] = roof
        measured: tuple[object, object] = ("unknown", "unknown")
        if roof.tflops and roof.flops_per_byte:
            bound = "at most " * (roof.basis == "sm")
            measured = (f"{bound}{roof.tflops:.1f}", f"{bound}{roof.flops_per_byte:.1f}")
            label = f"{pool.cell} {pool.pool}: {pool.state}".strip()
            points.append(_point(pool.sku, roof.flops_per_byte, roof.tflops) | {"pool": label})
        peaks = (f"{roof.peak_tflops:g}", f"{roof.hbm_rate:g}")
        rows.append((pool.cell, pool.pool, *measured, *peaks, roof.source))
    low = min([1.0, *(point["intensity"] / 2 for point in points)])
    high = max([1e4, *(point["intensity"] * 2 for point in points)])
    lines = [
        _point(sku, x, min(roof.peak_tflops, x * roof.hbm_rate / 1000))
        for sku, roof in roofs.items()
        for x in (low, 1000 * roof.peak_tflops / roof.hbm_rate, high)
    ]
    return Section(
        "Roofline",
        "One card's work. A pool on the slope is bound by HBM, however far under the peak it is.",
        _chart(lines, points) if roofs else None,
        ("cell", "pool", "TFLOP/s", "FLOP/byte", "peak TFLOP/s", "HBM GB/s", "source"),
        rows,
    )


def _point(sku: str, intensity: float, tflops: float) -> dict[str, Any]:
    return {"sku": sku, "intensity": intensity, "tflops": tflops}


def _chart(lines: list[dict[str, Any]], points: list[dict[str, Any]]) -> dict[str, Any]:
    scale = {"type": "quantitative", "scale": {"type": "log", "nice": False, "padding": 16}}
    tooltip = [{"field": name} for name in ("pool", "tflops", "intensity")]
    label = {"type": "text", "align": "left", "dx": 10, "dy": 10}
    dot = {"type": "point", "filled": True, "size": 120, "opacity": 1}
    pools = [
        {"data": {"values": points}, "mark": dot, "encoding": {"tooltip": tooltip}},
        {"data": {"values": points}, "mark": label, "encoding": {"text": {"field": "pool"}}},
    ]
    return {
        "height": 320,
        "encoding": {
            "x": {"field": "intensity", "title": "FLOP per byte of HBM traffic", **scale},
            "y": {"field": "tflops", "title": "TFLOP/s", **scale},
            "color": {"field": "sku", "type": "nominal", "title": "SKU"},
        },
        "layer": [{"data": {"values": lines}, "mark": "line"}, *(pools if points else ())],
    }
