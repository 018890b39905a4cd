"""Takes in flaps, from Prometheus and from Alertmanager, each of them once."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from canary import service_log
from canary.errors import TelemetryError
from canary.model.findings import Event, EventKind
from canary.model.nodes import Node
from canary.model.triggers import KnownNode, Signal
from canary.site import Site
from canary.store import events, flapped_ports, known_nodes, queue, settings
from canary.telemetry.flaps import OF_PEERS, PortFinder, Reading, Rise, read_links, why_unseen
from canary.telemetry.prometheus import PrometheusClient
from canary.triggers.rules import with_signal

_READ_UNTIL = "flaps_read_until"
# Each reading reaches this far behind the last, for the sample before a rise and for late ones.
_OVERLAP = timedelta(minutes=15)
_FURTHEST_BACK = timedelta(hours=24)
# Prometheus may go on showing a series for five minutes after its last sample.
_LONG_BLIND = _OVERLAP / 2
_CURSOR_STEP = timedelta(minutes=1)


class Alert(NamedTuple):
    fingerprint: str
    starts_at: datetime
    labels: Mapping[str, str]


class Sight(NamedTuple):
    """What the last reading could not see, and the ports that it saw down."""

    blind: Mapping[str, int]  # nodes, by cell
    why: str
    down: frozenset[tuple[str, str]] | None  # None if Prometheus should know, but did not say


class FlapSignals:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._client: PrometheusClient | None = None
        self._taken: set[tuple[str, str, str, datetime]] = set()
        self._blind_since: dict[str, datetime] = {}

    def read(self, nodes: Sequence[Node]) -> Sight:
        config, now = self._site.config, self._site.clock.now()
        networked = [node for node in nodes if config.pool(node.pool).has_network]
        if not networked:
            return Sight({}, "", frozenset())
        everyone = Counter(node.cell for node in networked)
        if config.prometheus is None:
            why = "no Prometheus is configured. Set `prometheus.url`."
            if config.flaps.webhook_token_file:
                why += " Until then only Alertmanager's word is heard."
            return Sight(everyone, why, frozenset())
        with self._site.store.read() as connection:
            stored = settings.get(connection, _READ_UNTIL)
        behind = now - datetime.fromisoformat(stored) if stored else timedelta(0)
        back = _OVERLAP + min(max(behind, timedelta(0)), _FURTHEST_BACK)
        try:
            self._client = self._client or PrometheusClient(config.prometheus)
            reading = read_links(self._client, config, networked, now, back)
            if not reading.warnings:
                self._read_gaps(self._client, networked, reading, now)
        except TelemetryError as error:
            return Sight(everyone, str(error), None)
        self._take([rise for rise in reading.rises if _identity(rise) not in self._taken])
        self._taken = set(map(_identity, reading.rises))
        if reading.warnings:
            return Sight(everyone, f"Prometheus answers in part: {reading.warnings[0]:.200}", None)
        if not stored or abs(behind) >= _CURSOR_STEP:
            with self._site.store.write() as connection:
                settings.put(connection, _READ_UNTIL, now.isoformat())
        blind = Counter(node.cell for node in reading.unseen)
        return Sight(blind, self._explain(reading, len(networked)), frozenset(reading.down))

    def hear(self, alerts: Iterable[Alert], nodes: Sequence[Node]) -> int:
        """How many of these firing alerts were news of a port."""
        finder, now = PortFinder(self._site.config, nodes), self._site.clock.now()
        rises, keys = [], []
        for fingerprint, starts_at, labels in alerts:
            if starts_at > now - _FURTHEST_BACK and (port := finder.port(labels, efa=True)):
                at = min(starts_at, now)
                flaps = 0.0 if self._site.config.pool(port[0].pool).is_efa else 1.0
                rises.append(
                    Rise(*port, f"alert:{labels.get('alertname', ''):.100}", at, at, 0, flaps)
                )
                # Alertmanager sends a group again whenever any alert in it changes.
                keys.append(f"alert:{fingerprint}:{starts_at.timestamp()}")
        return self._take(rises, keys)

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _read_gaps(
        self, client: PrometheusClient, nodes: Sequence[Node], reading: Reading, now: datetime
    ) -> None:
        """An exporter that comes back may have counted a flap since a sample that is long past."""
        before = self._blind_since
        self._blind_since = {node.name: before.get(node.name, now) for node in reading.unseen}
        gaps = {name: now - at for name, at in before.items() if now - at > _LONG_BLIND}
        if returned := [n for n in nodes if n.name in gaps and n.name not in self._blind_since]:
            back = _OVERLAP + min(max(gaps[node.name] for node in returned), _FURTHEST_BACK)
            further = read_links(client, self._site.config, returned, now, back)
            reading.rises += further.rises
            reading.warnings += further.warnings

    def _explain(self, reading: Reading, total: int) -> str:
        if not reading.unseen:
            return ""
        first = reading.unseen[0]
        why = why_unseen(self._site.config.pool(first.pool))
        return f"{len(reading.unseen)} of {total} nodes, such as {first.name}. {why}"

    def _take(self, rises: Sequence[Rise], keys: Sequence[str] = ()) -> int:
        if not rises:
            return 0
        config, now = self._site.config, self._site.clock.now()
        keys = keys or ["flap:{}:{}:{}:{}".format(*_identity(rise)) for rise in rises]
        names, taken = {rise.node.name for rise in rises}, []
        with self._site.store.write() as connection:
            known = known_nodes.named(connection, names)
            since = min(rise.after for rise in rises) - _OVERLAP
            stored: dict[tuple[str, str], list[Event]] = {}
            for event in events.search(connection, since, names, [EventKind.FLAP]):
                stored.setdefault((event.node, event.rail), []).append(event)
            before = flapped_ports.load(connection)
            ports = dict(before)
            for rise, key in sorted(zip(rises, keys, strict=True), key=lambda pair: pair[0].at):
                name = (rise.node.name, rise.rail)
                data = {"source": rise.source, "value": rise.value}
                event = Event(EventKind.FLAP, rise.at, *name, key=key, data=data)
                if (
                    _is_part_of_booting(rise, known.get(rise.node.name))
                    or any(_is_same(rise, earlier) for earlier in stored.get(name, ()))
                    or not events.add(connection, event)
                ):
                    continue
                stored.setdefault(name, []).append(event)
                port = ports.get(name)
                if port and port.batch and queue.supersede(connection, port.batch, now):
                    # Its test must wait for quiet again, and takes the node's other rails along.
                    ports |= {
                        n: replace(p, asked_at=None, batch="")
                        for n, p in ports.items()
                        if p.batch == port.batch
                    }
                signal = Signal(rise.at, rise.source, rise.flaps, rise.source not in OF_PEERS)
                ports[name] = with_signal(port, rise.node, rise.rail, signal, config.flaps)
                taken.append(rise)
            flapped_ports.replace_all(connection, before, ports)
        for rise in taken:
            service_log.info(
                "flap", node=rise.node.name, rail=rise.rail, source=rise.source, at=rise.at
            )
        return len(taken)


def _identity(rise: Rise) -> tuple[str, str, str, datetime]:
    return rise.node.name, rise.rail, rise.source, rise.at


def _is_same(rise: Rise, earlier: Event) -> bool:
    """Two jobs, or the two servers of a pair, see one rise at times less than a scrape apart."""
    same_count = earlier.data == {"source": rise.source, "value": rise.value}
    return same_count and abs(earlier.at - rise.at) <= rise.at - rise.after


def _is_part_of_booting(rise: Rise, known: KnownNode | None) -> bool:
    """Links go down and up with a reboot or a new driver, after which every rail is tested."""
    if (
        known is None
        or known.ready_at is None
        or known.boot_id != (rise.node.boot_id or known.boot_id)
    ):
        return True
    return rise.after < known.changed_at or rise.at <= known.ready_at
