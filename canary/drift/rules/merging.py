"""Many ports with one cause become one finding."""

from collections import defaultdict
from dataclasses import replace

from canary.model.drift import Drift, DriftKind, Extent

# How far apart the dates of one cause may come out, in nights. A trend's start is vague.
DATING_SLACK = {DriftKind.STEP: 2, DriftKind.TREND: 14}
_FEWEST_OF_A_LEAF = 4
_FEWEST_OF_A_CELL = 8


def merge(drifts: list[Drift], rail_count: int) -> list[Drift]:
    merged, single, waiting = [], [], list(drifts)
    while waiting:
        dates = {(drift.kind, drift.since, drift.change > 0): drift for drift in waiting}.values()
        group = max(([d for d in waiting if _coincide(d, date)] for date in dates), key=len)
        together = _merged(group, Extent.NODES)
        fewest = _FEWEST_OF_A_LEAF if together.leaf else _FEWEST_OF_A_CELL
        if len({drift.nodes for drift in group}) >= fewest:
            merged.append(together)
        else:
            single += group
        taken = set(map(id, group))
        waiting = [drift for drift in waiting if id(drift) not in taken]
    merged.sort(key=lambda drift: -len(drift.nodes))
    found = merged + _by_node(single, rail_count)
    return [d for at, d in enumerate(found) if not any(_is_part(d, whole) for whole in merged[:at])]


def _by_node(drifts: list[Drift], rail_count: int) -> list[Drift]:
    """The drifts, with one for a whole node where most of its ports changed the same way."""
    groups = defaultdict(list)
    for drift in drifts:
        groups[drift.extent, drift.nodes, drift.change > 0, drift.state].append(drift)
    merged = []
    for (extent, *_), group in groups.items():
        if len({drift.rail for drift in group}) >= max(2, rail_count / 2):
            merged.append(_merged(group, Extent.NODE if extent is Extent.PORT else extent))
        else:
            merged += group
    return merged


def _coincide(one: Drift, other: Drift) -> bool:
    alike = one.kind is other.kind and one.change * other.change > 0
    return alike and _nights_apart(one, other) <= DATING_SLACK[one.kind]


def _is_part(drift: Drift, whole: Drift) -> bool:
    """True if the drift belongs to the merged one, and only noise changed its date or shape."""
    return (
        set(drift.nodes) <= set(whole.nodes)
        and whole.rail in ("", drift.rail)
        and 0 < drift.change / whole.change < 2
        and (
            drift.kind is not whole.kind
            or _nights_apart(drift, whole) <= max(DATING_SLACK.values())
        )
    )


def _nights_apart(one: Drift, other: Drift) -> int:
    return round(abs((one.since - other.since).total_seconds()) / 86_400)


def _merged(group: list[Drift], extent: Extent) -> Drift:
    typical = sorted(group, key=lambda drift: drift.change)[len(group) // 2]
    dates = sorted(drift.since for drift in group if drift.kind is typical.kind)
    return replace(
        typical,
        extent=extent,
        since=dates[len(dates) // 2],
        nodes=tuple(sorted({node for drift in group for node in drift.nodes})),
        rail=typical.rail if all(drift.rail == typical.rail for drift in group) else "",
        leaf=typical.leaf if all(drift.leaf == typical.leaf for drift in group) else "",
    )
