"""From a ledger to the fewest causes that explain its failures."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_low

from canary.analysis import blame
from canary.analysis.ledger import Lane, Ledger, Record
from canary.analysis.scope import BLAMING, SHARED, covers, probes_of
from canary.analysis.trials import WRONG_VALUES, Result, Trial
from canary.model.findings import Finding, Kind
from canary.model.runs import Probe

INTERMITTENT = "intermittent"
_SHARED_FROM = 0.75  # of the ports tested, on one rail or in one leaf
_FEWEST_SHARING = 3


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Kind
    name: str  # of the node, the path or the leaf; empty for a rail or the fleet
    probes: frozenset[Probe]
    rail: str
    nodes: tuple[str, ...]
    failures: tuple[Trial, ...]
    intermittent: bool = False


def find_faults(ledger: Ledger, known: Sequence[Finding], fewest_rails: int) -> list[Fault]:
    """`known` are the open findings from runs. The failures explained are excused in `ledger`."""
    chance = blame.Chance(ledger)
    accused = {
        record
        for finding in known
        if finding.kind in BLAMING
        for record in ledger.covered_by(finding)
        if record.failures and not record.cleared
    }
    faults: list[Fault] = []
    # Groups come last, since a bad port explains its node's slow groups.
    for probe in Probe:
        if probe is Probe.FABRIC:
            _excuse_groups(ledger, faults, known, accused)
        for lane in ledger.lanes.values():
            if lane.probe is probe and lane.failures:
                faults += _lane_faults(ledger, lane, chance, accused, known)
    return _merged(ledger, faults, fewest_rails)


def _lane_faults(
    ledger: Ledger, lane: Lane, chance: blame.Chance, accused: set[Record], known: Sequence[Finding]
) -> list[Fault]:
    involved = list(dict.fromkeys(end for trial in lane.failures for end in lane.ends(trial)))
    culprits = [
        record
        for record in involved
        if (record in accused and record.failures) or blame.confirmed(record, chance)
    ]
    for culprit in culprits:
        _excuse_partners(culprit, culprits)

    faults = list(_whole_lane(ledger, lane, involved))
    shared = {node for fault in faults for node in fault.nodes}
    faults += _leaves(lane, [culprit for culprit in culprits if culprit.node not in shared])
    faults = [fault for fault in faults if _is_news(fault, known)]
    shared = {node for fault in faults for node in fault.nodes}

    def stands_alone(record: Record) -> bool:
        return record.node not in shared and _is_news(_port(record, record.failures), known)

    for culprit in culprits:
        if culprit in accused or stands_alone(culprit):
            steady = len(culprit.doubts) > 1
            faults.append(_port(culprit, culprit.doubts if steady else culprit.failures))

    explained = shared | {culprit.node for culprit in culprits}
    faults += _paths(ledger, lane, chance, explained, known)
    for record in sorted(involved, key=lambda record: -len(record.failures)):
        relapse = any(
            finding.cause == INTERMITTENT and covers(finding, record.target)
            for finding in ledger.recovered.get(record.node, ())
        )
        if (
            record not in culprits
            and blame.intermittent(record, chance, relapse=relapse)
            and stands_alone(record)
            # Its history can tip the scale a round before its leaf has the runs to be named.
            and not _leaf_fails(lane, record.leaf)
        ):
            faults.append(_port(record, record.failures))
            _excuse_partners(record, culprits)
    return faults


def _excuse_partners(culprit: Record, culprits: list[Record]) -> None:
    for trial in culprit.failures:
        for end in culprit.lane.ends(trial):
            if end is not culprit and end not in culprits:
                end.excuse([trial])


def _excuse_groups(
    ledger: Ledger, faults: Iterable[Fault], known: Iterable[Finding], accused: set[Record]
) -> None:
    """A group is as slow as its slowest member, which is no news where that one is known.

    Wrong values are news, unless that member is known for them too.
    """
    causes = [
        (fault.nodes, any(trial.corrupt for trial in fault.failures))
        for fault in faults
        if fault.kind is not Kind.PATH
    ] + [
        (finding.nodes, finding.cause == WRONG_VALUES)
        for finding in known
        if finding.kind is not Kind.PATH and Probe.FABRIC not in probes_of(finding)
    ]
    sick = {node for nodes, _ in causes for node in nodes}
    corrupting = {node for nodes, corrupts in causes if corrupts for node in nodes}
    for lane in ledger.lanes.values():
        for trial in lane.failures if lane.probe is Probe.FABRIC else ():
            if (corrupting if trial.corrupt else sick).intersection(trial.nodes):
                for end in lane.ends(trial):
                    if end not in accused:
                        end.excuse([trial])


def _is_news(fault: Fault, known: Iterable[Finding]) -> bool:
    """False for what is left over from a wider finding, while its repair is being proven."""
    newest = max(trial.run.id for trial in fault.failures)
    breadth = [Kind.PORT, Kind.NODE, Kind.PATH, Kind.LEAF, Kind.RAIL, Kind.FLEET]
    return not any(
        finding.kind in SHARED
        and breadth.index(finding.kind) > breadth.index(fault.kind)
        and not (finding.kind is Kind.FLEET and fault.kind is Kind.RAIL)
        and finding.rail in ("", fault.rail)
        and fault.probes.intersection(probes_of(finding))
        and set(fault.nodes).intersection(finding.nodes)
        and newest <= max(finding.evidence, default=0)
        for finding in known
    )


def _port(record: Record, failures: Sequence[Trial]) -> Fault:
    lane = record.lane
    return Fault(
        Kind.PORT if lane.probe is Probe.RAIL else Kind.NODE,
        record.node,
        frozenset([lane.probe]),
        lane.rail,
        (record.node,),
        tuple(failures),
        bool(failures) and blame.passed_between(record, failures),
    )


def _shared(kind: Kind, name: str, lane: Lane, members: Sequence[Record]) -> Fault:
    failures = dict.fromkeys(trial for member in members for trial in member.doubts)
    nodes = tuple(sorted(member.node for member in members))
    return Fault(kind, name, frozenset([lane.probe]), lane.rail, nodes, tuple(failures))


def _mostly(failing: Sequence[Record], everyone: Iterable[Record]) -> bool:
    """Passes from before the trouble began are no sign of health."""
    if len(failing) < _FEWEST_SHARING:
        return False
    onset = median_low(record.doubts[0].at for record in failing) - blame.SITTING
    healthy = sum(
        record.good and not record.doubts and record.results[-1].at >= onset for record in everyone
    )
    return len(failing) >= _SHARED_FROM * (len(failing) + healthy)


def _whole_lane(ledger: Ledger, lane: Lane, involved: Sequence[Record]) -> Iterator[Fault]:
    doubtful = [record for record in involved if record.doubts]
    for sku in sorted({record.sku for record in doubtful}):
        failing = [record for record in doubtful if record.sku == sku]
        everyone = [record for record in lane.records.values() if record.sku == sku]
        if not _mostly(failing, everyone):
            continue
        fault = _shared(Kind.RAIL if lane.rail else Kind.FLEET, "", lane, failing)
        groups = {frozenset(trial.nodes) for trial in fault.failures}
        size = len(fault.failures[0].nodes)
        # Enough different groups that one or two bad nodes cannot be in them all.
        varied = len(groups) >= max(_FEWEST_SHARING, min(6, math.comb(len(everyone), size)))
        if not varied and len(failing) < 4 * size:
            continue
        # Hangs everywhere are more likely our set-up, unless the same probes work on other rails.
        if any(trial.result is not Result.SUSPECT for trial in fault.failures) or any(
            other.probe is lane.probe and other is not lane and blame.controlled(other, first)
            for first in fault.failures[:1]
            for other in ledger.lanes.values()
        ):
            yield fault


def _leaves(lane: Lane, culprits: Sequence[Record]) -> Iterator[Fault]:
    for leaf in sorted({culprit.leaf for culprit in culprits if culprit.doubts}):
        if _leaf_fails(lane, leaf):
            doubtful = [r for r in lane.records.values() if r.doubts and r.leaf == leaf]
            yield _shared(Kind.LEAF, leaf, lane, doubtful)


def _leaf_fails(lane: Lane, leaf: str) -> bool:
    if not leaf or lane.probe is Probe.NVLINK:
        return False
    members = [record for record in lane.records.values() if record.leaf == leaf]
    return _mostly([member for member in members if len(member.doubts) > 1], members)


def _paths(
    ledger: Ledger, lane: Lane, chance: blame.Chance, explained: set[str], known: Sequence[Finding]
) -> Iterator[Fault]:
    groups = dict.fromkeys(tuple(sorted(trial.nodes)) for trial in lane.failures)
    open_paths = {f.nodes for f in known if f.kind is Kind.PATH and f.rail in ("", lane.rail)}
    for nodes in groups if lane.probe is not Probe.NVLINK else ():
        if explained.intersection(nodes):
            continue
        route = ledger.route(nodes, lane.rail)
        failures = blame.route_failures(route, lane.passes_to_close)
        if failures and (nodes in open_paths or blame.bad_route(ledger, failures, chance)):
            fault = Fault(
                Kind.PATH,
                ",".join(nodes),
                frozenset(trial.run.probe for trial in failures),
                lane.rail,
                nodes,
                tuple(failures),
            )
            if _is_news(fault, known):
                for node in nodes:
                    lane.records[node].excuse(failures)
                yield fault


def _merged(ledger: Ledger, faults: Sequence[Fault], fewest_rails: int) -> list[Fault]:
    """One fault for a cause that shows on many rails, or in several probes."""
    wider = {Kind.PORT: Kind.NODE, Kind.RAIL: Kind.FLEET}
    alike: dict[tuple[Kind, str], list[Fault]] = {}
    for fault in faults:
        alike.setdefault((wider.get(fault.kind, fault.kind), fault.name), []).append(fault)
    merged: list[Fault] = []
    for (kind, _), group in alike.items():
        rails = [r for r in ledger.records_of(group[0].nodes[0]) if r.lane.rail and r.results]
        faulty = {fault.rail for fault in group} - {""}
        # All of a node's rails, though the last may still be in its retests; most of a leaf's.
        whole = len(faulty) > 1 and 2 * len(faulty) > max(len(rails), fewest_rails)
        if kind is Kind.NODE:
            whole = whole and all(r.doubts or r.lane.rail in faulty for r in rails)
        parts: dict[tuple[Kind, str], list[Fault]] = {}
        for fault in group:
            key = (kind, "") if whole and fault.rail else (fault.kind, fault.rail)
            parts.setdefault(key, []).append(fault)
        merged += [_joined(part, *key) for key, part in parts.items()]
    return merged


def _joined(faults: Sequence[Fault], kind: Kind, rail: str) -> Fault:
    failures = {trial for fault in faults for trial in fault.failures}
    return replace(
        faults[0],
        kind=kind,
        rail=rail,
        probes=frozenset(probe for fault in faults for probe in fault.probes),
        nodes=tuple(sorted({node for fault in faults for node in fault.nodes})),
        failures=tuple(sorted(failures, key=lambda trial: trial.order)),
        intermittent=all(fault.intermittent for fault in faults),
    )
