"""Vega-Lite specifications. Users' text goes in as data only, never into an expression."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from statistics import fmean
from typing import Any, TypeAlias

from canary.clock import rfc3339
from canary.config.base import format_size
from canary.drift.rules.timeline import Point, Timeline
from canary.drift.rules.wording import series_name
from canary.model.baselines import Baseline
from canary.model.findings import Event, EventKind
from canary.model.runs import Run
from canary.model.table import Row
from canary.operations.nodes import PortHistory
from canary.wording import some_of

Spec: TypeAlias = dict[str, Any]

# From Okabe and Ito's palette, which stays distinct under colour blindness.
_BLUE, _VERMILION, _PURPLE, _ORANGE = "#0072b2", "#c24e00", "#a8508a", "#b87f00"
_INK, _GREY = "#1c2430", "#66707e"
_HEIGHT = 220
_SQUEEZED = 30  # pixels for all between the floor and the figures
_MOST_LINES = 4
_TIME = {"field": "at", "type": "temporal", "scale": {"type": "utc"}}
_LEGEND = {"orient": "top", "symbolType": "stroke", "symbolSize": 260}
_NIGHT = {"field": "at", "timeUnit": "utcyearmonthdate", "title": "night"}


def levels(timelines: Sequence[Timeline]) -> Spec:
    """A cell at a glance: each series in percent of its baseline."""
    several_skus = len({line.key.sku for line in timelines}) > 1
    values: list[Spec] = [
        {
            "at": rfc3339(point.at),
            "series": series_name(line.key) if several_skus else line.key.topology,
            "line": number,
            "change": round(point.median / line.reference - 1, 4),
        }
        for number, line in enumerate(timelines[:_MOST_LINES])
        for point in line.points
    ]
    changes = [value["change"] for value in values]
    scale = {"domain": [min([-0.03, *changes]), max([0.01, *changes])]}
    axis = {"title": None, "format": ".0%", "tickCount": 3, "tickMinStep": 0.01}
    legend = _LEGEND | {"columns": 2 if several_skus else _MOST_LINES}
    named = {"field": "series", "sort": None, "title": None, "legend": legend}
    encoding = {
        "x": _date_axis([point for line in timelines[:_MOST_LINES] for point in line.points]),
        "y": {"field": "change", "type": "quantitative", "scale": scale, "axis": axis},
        "color": named,
        "strokeDash": named,
        "detail": {"field": "line"},
        "tooltip": [_NIGHT, {"field": "series"}, {"field": "change", "format": "+.1%"}],
    }
    mark = {"type": "line", "strokeWidth": 1.5, "point": len(values) < 15}
    zero = _layer([{}], {"type": "rule", "color": _GREY}, y={"datum": 0})
    return {"height": 64, "layer": [zero, _layer(values, mark, **encoding)]}


def over_time(line: Timeline, flaps: Sequence[Event]) -> Spec:
    points = [point._asdict() | {"at": rfc3339(point.at)} for point in line.points]
    traces = [
        {"at": rfc3339(at), "name": name, "busbw": busbw}
        for name, trace in line.traces.items()
        for at, busbw in trace
    ]
    scale, ticks = _busbw_scale(line)

    def y(field: str) -> Spec:
        axis = {"title": "busbw, GB/s", "values": ticks, "format": ".1f"}
        return {"field": field, "type": "quantitative", "scale": scale, "axis": axis}

    limits = {"floor": (line.floor, [2, 2])}
    if line.baseline:
        limits |= {"limit": (line.baseline.limit, [6, 3]), "baseline": (line.baseline.busbw, [])}
    layers = [
        _layer(
            points, _mark("area", _BLUE, opacity=0.14), x=_TIME, y=y("low"), y2={"field": "high"}
        )
    ]
    for name, (busbw, dash) in limits.items():
        if busbw:
            value = [{"busbw": busbw, "label": f"{name} {busbw:.1f}"}]
            label = _mark("text", _GREY, align="left", x="width", dx=6)
            layers.append(_layer(value, _mark("rule", _GREY, strokeDash=dash), y=y("busbw")))
            layers.append(_layer(value, label, y=y("busbw"), text={"field": "label"}))
    if traces:
        named = {"field": "name", "title": None, "legend": _LEGEND}
        colour = named | {"scale": {"range": [_VERMILION, _PURPLE, _ORANGE]}}
        mark = {"type": "line", "strokeWidth": 1.2}
        layers.append(_layer(traces, mark, x=_TIME, y=y("busbw"), color=colour, strokeDash=named))
    dots = {"size": 14, "color": _BLUE}
    tooltip = [_NIGHT, *({"field": name} for name in ("median", "low", "high", "runs"))]
    median = _mark("line", _BLUE, strokeWidth=2, point=dots)
    layers.append(_layer(points, median, x=_date_axis(line.points), y=y("median"), tooltip=tooltip))
    return {"height": _HEIGHT, "layer": [*layers, *_upgrades(line), *_flaps(line, flaps)]}


def of_port(port: PortHistory, events: Sequence[Event]) -> Spec:
    """Each run of one port against its baseline, with the flaps of its rail."""
    values = [
        {"at": rfc3339(run.at), "run": run.id, "busbw": run.judgement.busbw, "verdict": run.verdict}
        | {"with": some_of(set(run.nodes) - {port.target.node}) or "-"}
        for run in port.runs
        if run.key == port.runs[-1].key
    ]
    figures = [run.judgement.busbw or 0 for run in port.runs if run.key == port.runs[-1].key]
    x = _date_axis(port.runs)
    limits = []
    if baseline := port.baseline:
        figures += [baseline.busbw, baseline.limit]
        limits = [(baseline.busbw, []), (baseline.limit, [6, 3])]
    scale = {"domain": [min(figures) * 0.98, max(figures) * 1.02]}
    axis = {"title": None, "tickCount": 4}
    y = {"field": "busbw", "type": "quantitative", "scale": scale, "axis": axis}
    verdicts = {"domain": ["pass", "fail", "unknown"]}
    by_verdict = {"field": "verdict", "legend": None}
    dots = _layer(
        values,
        {"type": "point", "filled": True, "opacity": 1, "size": 34},
        x=x,
        y=y,
        color=by_verdict | {"scale": verdicts | {"range": [_BLUE, _VERMILION, _GREY]}},
        shape=by_verdict | {"scale": verdicts | {"range": ["circle", "cross", "square"]}},
        tooltip=[_NIGHT, *({"field": name} for name in ("busbw", "verdict", "with", "run"))],
    )
    flaps = [
        {"at": rfc3339(event.at)}
        for event in events
        if event.kind is EventKind.FLAP and event.rail == port.target.rail and event.rail
        if event.at >= port.runs[0].at
    ]
    flap = _mark("point", _VERMILION, shape="triangle-up", filled=True, size=60, y=116)
    return {
        "height": 120,
        "layer": [
            *(_layer([{"busbw": b}], _mark("rule", _GREY, strokeDash=d), y=y) for b, d in limits),
            dots,
            *([_layer(flaps, flap, x=_TIME)] if flaps else []),
        ],
    }


def by_size(rows: Sequence[Row], baseline: Baseline | None) -> Spec:
    values = [
        {"size": row.size_bytes, "label": format_size(row.size_bytes), "figure": name, "GB/s": rate}
        for row in rows
        if row.size_bytes and row.halves
        for name in ("busbw", "algbw")
        for rate in [round(fmean(getattr(half, name) for half in row.halves), 2)]
    ]
    band = []
    for size, busbw, spread, _ in baseline.curve if baseline else ():
        width = min(max(2.5 * spread, baseline.tolerance if baseline else 0), 1)
        least, most = round(busbw * (1 - width), 2), round(busbw * (1 + width), 2)
        band.append({"size": size, "low": least, "high": most})
    power = "floor(log(datum.value) / log(1024) + 1e-9)"
    axis = {
        "title": "message size",
        "values": [1 << bits for bits in range(0, 41, 5)],
        "labelExpr": f"datum.value / pow(1024, {power}) + ['', 'K', 'M', 'G', 'T'][{power}]",
    }
    x = {"field": "size", "type": "quantitative", "scale": {"type": "log", "base": 2}, "axis": axis}
    named = {"field": "figure", "sort": None, "title": None, "legend": _LEGEND}
    figures = {
        "y": {"field": "GB/s", "type": "quantitative", "title": "GB/s"},
        "color": named,
        "strokeDash": named,
        "tooltip": [{"field": "label", "title": "size"}, {"field": "figure"}, {"field": "GB/s"}],
    }
    low = {"field": "low", "type": "quantitative", "title": "GB/s"}
    return {
        "height": 280,
        "layer": [
            _layer(band, _mark("area", _GREY, opacity=0.3), x=x, y=low, y2={"field": "high"}),
            _layer(values, {"type": "line", "point": True}, x=x, **figures),
        ],
    }


def _date_axis(points: Sequence[Point | Run]) -> Spec:
    """A time axis with ticks at whole days only, since finer ones would repeat a date."""
    days = [point.at.replace(hour=0, minute=0, second=0) for point in points]
    span = (max(days) - min(days)).days if days else 0
    ticks = {"interval": "day", "step": 1} if span < 10 else 6
    axis = {"title": None, "format": "%-d %b", "tickCount": ticks, "grid": False}
    scale: Spec = {"type": "utc"}
    if days and span < 10:
        scale["domain"] = [rfc3339(min(days)), rfc3339(max(days) + timedelta(days=1))]
    return _TIME | {"axis": axis, "scale": scale}


def _busbw_scale(line: Timeline) -> tuple[Spec, list[float]]:
    """The busbw scale and ticks. The gap down to the floor is squeezed, so that drift shows."""
    figures = [line.reference * 0.965, line.reference * 1.01]
    figures += [busbw for point in line.points for busbw in (point.median, point.high)]
    figures += [line.baseline.limit * 0.99] if line.baseline else []
    for trace in line.traces.values():
        figures.append(sorted(busbw for _, busbw in trace)[len(trace) // 12] * 0.995)
    low, high = min(figures), max(figures) * 1.006
    ticks = [round(low + (high - low) * part / 4, 1) for part in range(5)]
    scale: Spec = {"domain": [low, high], "clamp": True, "nice": False, "zero": False}
    if line.floor and line.floor < low:
        pixels = [_HEIGHT, _HEIGHT - 8, _HEIGHT - _SQUEEZED, 0]
        scale |= {"domain": [line.floor * 0.95, line.floor, low, high], "range": pixels}
    return scale, ticks


def _upgrades(line: Timeline) -> list[Spec]:
    if not line.upgrades or not line.points:
        return []
    middle = line.points[0].at + (line.points[-1].at - line.points[0].at) / 2
    layers = []
    for place, mark in enumerate(line.upgrades):
        value = [{"at": rfc3339(mark.at), "change": mark.change, "nodes": mark.nodes}]
        tooltip = [_NIGHT, {"field": "change"}, {"field": "nodes"}]
        side = {"align": "right", "dx": -5} if mark.at > middle else {"align": "left", "dx": 5}
        label = _mark("text", _INK, y=6 + 13 * (place % 3), limit=260, **side)
        layers.append(_layer(value, _mark("rule", _INK, opacity=0.5), x=_TIME, tooltip=tooltip))
        layers.append(_layer(value, label, x=_TIME, text={"field": "change"}, tooltip=tooltip))
    return layers


def _flaps(line: Timeline, flaps: Sequence[Event]) -> list[Spec]:
    if not line.points:
        return []
    first = line.points[0].at
    days = [((flap.at - first).days, flap) for flap in flaps if flap.at >= first]
    example = {day: f"{flap.node} {flap.rail}".strip() for day, flap in days}
    values = [
        {"at": rfc3339(first + timedelta(days=day)), "flaps": count, "latest": example[day]}
        for day, count in Counter(day for day, _ in days).items()
    ]
    mark = _mark("point", _VERMILION, shape="triangle-up", filled=True, size=60, y=_HEIGHT - 4)
    tooltip = [_NIGHT, {"field": "flaps"}, {"field": "latest"}]
    return [_layer(values, mark, x=_TIME, tooltip=tooltip)] if values else []


def _mark(kind: str, colour: str, **options: Any) -> Spec:
    return {"type": kind, "color": colour, **options}


def _layer(values: Sequence[Any], mark: Spec, **encoding: Any) -> Spec:
    return {"data": {"values": values}, "mark": mark, "encoding": encoding}
