"""From the ports' histories to the fewest causes that explain its failures."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_low

from canary.findings.rules import blame
from canary.findings.rules.measurements import WRONG_VALUES, Measurement, Result
from canary.findings.rules.port_histories import PortHistories, Record, Series
from canary.model.findings import Finding, Kind
from canary.model.scope import BLAMING, SHARED, covers, probes_of
from canary.probes.kind import Shape
from canary.probes.kinds import KINDS, in_groups, shape_of

INTERMITTENT = "intermittent"
_SHARED_FROM = 0.75  # of the ports tested, on one rail or in one leaf
_FEWEST_SHARING = 3


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Kind
    name: str  # of the node, the path or the leaf; empty for a rail or the fleet
    probes: frozenset[str]
    rail: str
    nodes: tuple[str, ...]
    failures: tuple[Measurement, ...]
    intermittent: bool = False


def find_faults(
    port_histories: PortHistories, known: Sequence[Finding], fewest_rails: int
) -> list[Fault]:
    """`known` are the open findings from runs. Failures that a fault explains stop counting."""
    chance = blame.Chance(port_histories)
    blamed = {
        record
        for finding in known
        if finding.kind in BLAMING
        for record in port_histories.covered_by(finding)
        if record.failures and not record.cleared
    }
    # What is left of a repaired leaf or rail awaits its retest, and is blamed for nothing new.
    mended = [f for own in port_histories.recovered.values() for f in own if f.kind in SHARED]
    wider = [*known, *{finding.id: finding for finding in mended}.values()]
    faults: list[Fault] = []
    # Groups come last, since a bad port explains its node's slow groups.
    for probe in sorted(KINDS, key=in_groups):
        if in_groups(probe):
            _excuse_groups(port_histories, faults, known, blamed)
        for series in port_histories.all_series.values():
            if series.probe == probe and series.failures:
                faults += _series_faults(port_histories, series, chance, blamed, wider)
    return _merged(port_histories, faults, fewest_rails)


def _series_faults(
    port_histories: PortHistories,
    series: Series,
    chance: blame.Chance,
    blamed: set[Record],
    known: Sequence[Finding],
) -> list[Fault]:
    involved = list(dict.fromkeys(end for m in series.failures for end in series.ends(m)))
    culprits = [
        record
        for record in involved
        if (record in blamed and record.failures) or blame.confirmed(record, chance)
    ]
    for culprit in culprits:
        _excuse_partners(culprit, culprits)

    faults = list(_whole_series(port_histories, series, involved))
    shared = {node for fault in faults for node in fault.nodes}
    faults += _leaves(series, [culprit for culprit in culprits if culprit.node not in shared])
    faults = [fault for fault in faults if _is_news(fault, known)]
    shared = {node for fault in faults for node in fault.nodes}

    def stands_alone(record: Record) -> bool:
        return record.node not in shared and _is_news(_port(record, record.failures), known)

    for culprit in culprits:
        if culprit in blamed or stands_alone(culprit):
            steady = len(culprit.unexplained_failures) > 1
            faults.append(
                _port(culprit, culprit.unexplained_failures if steady else culprit.failures)
            )

    explained = shared | {culprit.node for culprit in culprits}
    faults += _paths(port_histories, series, chance, explained, known)
    for record in sorted(involved, key=lambda record: -len(record.failures)):
        relapse = any(
            finding.cause == INTERMITTENT and covers(finding, record.target)
            for finding in port_histories.recovered.get(record.node, ())
        )
        if (
            record not in culprits
            and blame.intermittent(record, chance, relapse=relapse)
            and stands_alone(record)
            # Its history can tip the scale a round before its leaf has the runs to be named.
            and not _leaf_fails(series, record.leaf)
        ):
            faults.append(_port(record, record.failures))
            _excuse_partners(record, culprits)
    return faults


def _excuse_partners(culprit: Record, culprits: list[Record]) -> None:
    for measurement in culprit.failures:
        for end in culprit.series.ends(measurement):
            if end is not culprit and end not in culprits:
                end.excuse([measurement])


def _excuse_groups(
    port_histories: PortHistories,
    faults: Iterable[Fault],
    known: Iterable[Finding],
    blamed: set[Record],
) -> None:
    """Stop counting the failure of a group that has a member with a known fault.

    Wrong values still count, unless that member's fault is wrong values too.
    """
    causes = [
        (fault.nodes, any(m.corrupt for m in fault.failures))
        for fault in faults
        if fault.kind is not Kind.PATH
    ] + [
        (finding.nodes, finding.cause == WRONG_VALUES)
        for finding in known
        if finding.kind is not Kind.PATH
        and not any(map(in_groups, KINDS.keys() & probes_of(finding)))
    ]
    sick = {node for nodes, _ in causes for node in nodes}
    corrupting = {node for nodes, corrupts in causes if corrupts for node in nodes}
    for series in port_histories.all_series.values():
        for measurement in series.failures if in_groups(series.probe) else ():
            if named := (corrupting if measurement.corrupt else sick) & set(measurement.nodes):
                port_histories.note_slowed_group(measurement, named)
                for end in series.ends(measurement):
                    if end not in blamed:
                        end.excuse([measurement])


def _is_news(fault: Fault, known: Iterable[Finding]) -> bool:
    """False for what is left over from a wider finding, while its repair is being proven."""
    newest = max(m.run.id for m in fault.failures)
    breadth = [Kind.PORT, Kind.NODE, Kind.PATH, Kind.LEAF, Kind.RAIL, Kind.FLEET]
    return not any(
        finding.kind in SHARED
        and breadth.index(finding.kind) > breadth.index(fault.kind)
        and not (finding.kind is Kind.FLEET and fault.kind is Kind.RAIL)
        and finding.rail in ("", fault.rail)
        and fault.probes.intersection(probes_of(finding) or fault.probes)
        and set(fault.nodes).intersection(finding.nodes)
        and newest <= max(finding.evidence, default=0)
        for finding in known
    )


def _port(record: Record, failures: Sequence[Measurement]) -> Fault:
    series = record.series
    return Fault(
        Kind.PORT if shape_of(series.probe) is Shape.PAIR else Kind.NODE,
        record.node,
        frozenset([series.probe]),
        series.rail,
        (record.node,),
        tuple(failures),
        bool(failures) and blame.passed_between(record, failures),
    )


def _shared(kind: Kind, name: str, series: Series, members: Sequence[Record]) -> Fault:
    failures = dict.fromkeys(m for member in members for m in member.unexplained_failures)
    nodes = tuple(sorted(member.node for member in members))
    return Fault(kind, name, frozenset([series.probe]), series.rail, nodes, tuple(failures))


def _mostly(failing: Sequence[Record], everyone: Iterable[Record]) -> bool:
    """True if most of them fail. Passes from before the trouble began are no sign of health."""
    if len(failing) < _FEWEST_SHARING:
        return False
    onset = (
        median_low(record.unexplained_failures[0].at for record in failing)
        - blame.SAME_STATE_WINDOW
    )
    healthy = sum(
        record.good and not record.unexplained_failures and record.results[-1].at >= onset
        for record in everyone
    )
    return len(failing) >= _SHARED_FROM * (len(failing) + healthy)


def _whole_series(
    port_histories: PortHistories, series: Series, involved: Sequence[Record]
) -> Iterator[Fault]:
    doubtful = [record for record in involved if record.unexplained_failures]
    for sku in sorted({record.sku for record in doubtful}):
        failing = [record for record in doubtful if record.sku == sku]
        everyone = [record for record in series.records.values() if record.sku == sku]
        if not _mostly(failing, everyone):
            continue
        fault = _shared(Kind.RAIL if series.rail else Kind.FLEET, "", series, failing)
        groups = {frozenset(m.nodes) for m in fault.failures}
        size = len(fault.failures[0].nodes)
        # Enough different groups that one or two bad nodes cannot be in them all.
        varied = len(groups) >= max(_FEWEST_SHARING, min(6, math.comb(len(everyone), size)))
        if not varied and len(failing) < 4 * size:
            continue
        # Hangs everywhere are more likely our set-up, unless the same probes work on other rails.
        if any(m.result is not Result.SUSPECT for m in fault.failures) or any(
            other.probe == series.probe and other is not series and blame.controlled(other, first)
            for first in fault.failures[:1]
            for other in port_histories.all_series.values()
        ):
            yield fault


def _leaves(series: Series, culprits: Sequence[Record]) -> Iterator[Fault]:
    for leaf in sorted({culprit.leaf for culprit in culprits if culprit.unexplained_failures}):
        if _leaf_fails(series, leaf):
            doubtful = [
                r for r in series.records.values() if r.unexplained_failures and r.leaf == leaf
            ]
            yield _shared(Kind.LEAF, leaf, series, doubtful)


def _leaf_fails(series: Series, leaf: str) -> bool:
    if not leaf or series.alone:
        return False
    members = [record for record in series.records.values() if record.leaf == leaf]
    return _mostly([member for member in members if len(member.unexplained_failures) > 1], members)


def _paths(
    port_histories: PortHistories,
    series: Series,
    chance: blame.Chance,
    explained: set[str],
    known: Sequence[Finding],
) -> Iterator[Fault]:
    groups = dict.fromkeys(tuple(sorted(m.nodes)) for m in series.failures)
    open_paths = {f.nodes for f in known if f.kind is Kind.PATH and f.rail in ("", series.rail)}
    for nodes in groups if not series.alone else ():
        if explained.intersection(nodes):
            continue
        route = port_histories.route(nodes, series.rail)
        failures = blame.route_failures(route, series.passes_to_close)
        if failures and (nodes in open_paths or blame.bad_route(port_histories, failures, chance)):
            fault = Fault(
                Kind.PATH,
                ",".join(nodes),
                frozenset(m.run.probe for m in failures),
                series.rail,
                nodes,
                tuple(failures),
            )
            if _is_news(fault, known):
                for node in nodes:
                    series.records[node].excuse(failures)
                yield fault


def _merged(
    port_histories: PortHistories, faults: Sequence[Fault], fewest_rails: int
) -> list[Fault]:
    """One fault for a cause that shows on many rails, or in several probes."""
    wider = {Kind.PORT: Kind.NODE, Kind.RAIL: Kind.FLEET}
    alike: dict[tuple[Kind, str], list[Fault]] = {}
    for fault in faults:
        alike.setdefault((wider.get(fault.kind, fault.kind), fault.name), []).append(fault)
    merged: list[Fault] = []
    for (kind, _), group in alike.items():
        rails = [
            r for r in port_histories.records_of(group[0].nodes[0]) if r.series.rail and r.results
        ]
        faulty = {fault.rail for fault in group} - {""}
        # All of a node's rails, though the last may still be in its retests; most of a leaf's.
        whole = len(faulty) > 1 and 2 * len(faulty) > max(len(rails), fewest_rails)
        if kind is Kind.NODE:
            whole = whole and all(r.unexplained_failures or r.series.rail in faulty for r in rails)
        parts: dict[tuple[Kind, str], list[Fault]] = {}
        for fault in group:
            key = (kind, "") if whole and fault.rail else (fault.kind, fault.rail)
            parts.setdefault(key, []).append(fault)
        merged += [_joined(part, *key) for key, part in parts.items()]
    return merged


def _joined(faults: Sequence[Fault], kind: Kind, rail: str) -> Fault:
    failures = {m for fault in faults for m in fault.failures}
    return replace(
        faults[0],
        kind=kind,
        rail=rail,
        probes=frozenset(probe for fault in faults for probe in fault.probes),
        nodes=tuple(sorted({node for fault in faults for node in fault.nodes})),
        failures=tuple(sorted(failures, key=lambda m: m.order)),
        intermittent=all(fault.intermittent for fault in faults),
    )
