"""What flaps amount to: one burst, a port that is not to be trusted, or a storm across a leaf."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from shlex import quote

from canary.clock import rfc3339
from canary.config.base import format_duration
from canary.config.scheduling import Flaps
from canary.model.findings import Finding, Kind, Origin
from canary.model.nodes import Node
from canary.model.triggers import FlappedPort, Signal

STORM_GAP = timedelta(minutes=5)  # flaps this close together may have one cause
_MOST_SIGNALS = 100


def with_signal(
    port: FlappedPort | None, node: Node, rail: str, signal: Signal, settings: Flaps
) -> FlappedPort:
    """The port after a flap. Whatever was asked or measured before it no longer counts."""
    at = signal.at
    if port is None:
        return FlappedPort(node.name, rail, node.uid, at, at, at, (signal,))
    latest = max(port.flapped_at, at)
    signals = sorted(s for s in (*port.signals, signal) if latest - s.at < settings.window)
    return replace(
        port,
        began_at=at if at - port.troubled_at > settings.quiet else port.began_at,
        flapped_at=latest,
        troubled_at=max(port.troubled_at, at),
        signals=tuple(signals[-_MOST_SIGNALS:]),
        asked_at=None,
        batch="",
    )


def count_flaps(signals: Iterable[Signal]) -> int:
    """The most flaps that any one counter or alert saw, since several may report the same one."""
    by_source: Counter[str] = Counter()
    for signal in signals:
        by_source[signal.source] += round(2 * signal.flaps)
    return math.ceil(max(by_source.values(), default=0) / 2)


def storms(leaf: Iterable[FlappedPort], settings: Flaps) -> Iterator[list[FlappedPort]]:
    """Each group of a leaf's ports that flapped together, with those flaps taken off its ports."""
    groups: list[list[FlappedPort]] = []
    for port in sorted((p for p in leaf if _is_local(p) or p.in_storm), key=lambda p: p.flapped_at):
        if groups and port.flapped_at - groups[-1][-1].flapped_at <= STORM_GAP:
            groups[-1].append(port)
        else:
            groups.append([port])
    for group in groups:
        if is_storm(group, settings) and any(port.asked_at is None for port in group):
            start = group[0].flapped_at - STORM_GAP
            yield [
                replace(port, in_storm=True, signals=tuple(s for s in port.signals if s.at < start))
                for port in group
            ]


def _is_local(port: FlappedPort) -> bool:
    return any(signal.local for signal in port.signals)


def is_storm(ports: Iterable[FlappedPort], settings: Flaps) -> bool:
    return len({port.node for port in ports}) >= settings.storm_nodes


def storm_finding(
    ports: Sequence[FlappedPort], cell: str, leaf: str, earlier: Finding | None, now: datetime
) -> Finding:
    nodes = tuple(sorted({port.node for port in ports}.union(earlier.nodes if earlier else ())))
    rails = {port.rail for port in ports}.union([earlier.rail] if earlier else ())
    rail = rails.pop() if len(rails) == 1 else ""
    return Finding(
        Kind.LEAF,
        Origin.FLAP,
        "flap_storm",
        cell,
        nodes,
        rail,
        f"Ports of {len(nodes)} nodes on the leaf {leaf} flapped together"
        + (f", all on rail {rail}." if rail else "."),
        "Check the leaf switch's log, power and uplinks. The ports are retested once quiet.",
        now,
        leaf,
        ("a switch that restarted or lost power", "a subnet manager's sweep"),
    )


def port_finding(port: FlappedPort, cell: str, settings: Flaps, now: datetime) -> Finding | None:
    if port.signals and not _is_local(port):
        return None
    where = f"Rail {port.rail} of {port.node}" if port.rail else f"An EFA device of {port.node}"
    if port.troubled_at - port.began_at >= settings.settle_within:
        cause = "unsettled"
        summary = (
            f"{where} has been down or flapping since {rfc3339(port.began_at)}; "
            f"the limit is {format_duration(settings.settle_within)}."
        )
    elif (flaps := count_flaps(port.signals)) >= settings.repeats:
        cause = "flapping"
        summary = (
            f"{where} flapped {flaps} times within {format_duration(settings.window)}; "
            f"{settings.repeats} are a finding."
        )
    else:
        return None
    return Finding(
        Kind.PORT,
        Origin.FLAP,
        cause,
        cell,
        (port.node,),
        port.rail,
        summary,
        "Reseat or replace its cable and transceiver, then "
        f"run `canary gate node {quote(port.node)}`.",
        now,
        port.node,
        ("a loose or damaged cable", "a failing transceiver or switch port"),
    )
