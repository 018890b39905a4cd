"""All the drift of one cell, and whether each is still a concern."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from canary.config.drift import DriftSettings
from canary.drift.rules import rollouts, software, wide
from canary.drift.rules.nights import Nights
from canary.drift.rules.ports import Ports
from canary.model.drift import WIDE, Acknowledgement, Drift, DriftKind, DriftState, Extent
from canary.model.runs import ALL_REDUCE, Topology


def find_drifts(
    cell: Sequence[Nights],
    acknowledgements: Sequence[Acknowledgement],
    settings: DriftSettings,
    *,
    wide_only: bool = False,
) -> list[Drift]:
    """The drifts, most urgent first. `wide_only` omits nodes and ports, which close no gate."""
    drifts: list[Drift] = []
    for nights in cell:
        upgrades = software.upgrades(nights)
        staged = rollouts.compare(nights, upgrades, settings.min_change)
        whole = wide.find(nights, staged, settings.min_change)
        drifts += staged.drifts + whole.drifts
        # Only all_reduce assigns blame: other collectives depend on who is paired.
        if not wide_only and nights.node_count and nights.history.key.collective == ALL_REDUCE:
            drifts += Ports(nights, whole.explained, upgrades, settings.min_node_change).drifts()
    drifts = [
        _against_baseline(d, settings.min_change) for d in drifts if not _is_repeat(d, drifts)
    ]
    return sorted(_acknowledged(drifts, acknowledgements, settings.min_change), key=by_urgency)


def by_urgency(drift: Drift) -> tuple[bool, bool, bool, float]:
    is_open = drift.state is DriftState.OPEN
    return not drift.closes_gate, not is_open, drift.extent not in WIDE, drift.change


def _is_repeat(drift: Drift, drifts: Sequence[Drift]) -> bool:
    """True for a node's drift in large groups that its drift in pairs already explains."""
    return (
        drift.extent is Extent.NODE
        and _nodes_per_run(drift) > 2
        and any(
            other.nodes == drift.nodes and _nodes_per_run(other) == 2
            for other in drifts
            if other.change * drift.change > 0
        )
    )


def _nodes_per_run(drift: Drift) -> int:
    return Topology.parse(drift.key.topology).nodes or 0


def _against_baseline(drift: Drift, least: float) -> Drift:
    baseline = drift.baseline
    if baseline is None or drift.state is not DriftState.OPEN:
        return drift
    distance = drift.busbw_now / baseline.busbw - 1
    beyond = distance if drift.change > 0 else -distance
    # Whoever approved a baseline after the change has accepted the level around it.
    approved_since = baseline.approved_at is not None and baseline.approved_at > drift.since
    if beyond < (least if approved_since else least / 2):
        return replace(drift, state=DriftState.AT_BASELINE)
    return drift


def _acknowledged(
    drifts: Sequence[Drift], acknowledgements: Sequence[Acknowledgement], least: float
) -> Iterator[Drift]:
    closing = [drift for drift in drifts if drift.needs_acceptance]
    for drift in drifts:
        alike = [other for other in closing if (other.key, other.rail) == (drift.key, drift.rail)]
        # The newest loss is compared at today's level, an earlier one at the level it fell to.
        is_newest = all(other.since <= drift.since for other in alike)
        level = drift.busbw_now if is_newest else drift.busbw_before * (1 + drift.change)
        accepting = [ack for ack in acknowledgements if _accepts(ack, drift, level, least)]
        if accepting:
            yield replace(drift, state=DriftState.ACKNOWLEDGED, acknowledgement=accepting[-1])
        else:
            yield drift


def _accepts(ack: Acknowledgement, drift: Drift, level: float, least: float) -> bool:
    if not drift.needs_acceptance or drift.baseline is None:
        return False
    is_later_step = drift.kind is DriftKind.STEP and drift.dated and drift.since > ack.through
    same_subject = (ack.baseline_id, ack.rail) == (drift.baseline.id, drift.rail)
    return same_subject and not is_later_step and level > ack.busbw * (1 - least)
