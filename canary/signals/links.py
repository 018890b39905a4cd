"""Passive signs of a slow link as an evidence source, for the nodes that are too busy to test.

A sign voids its port's passes, which puts the node first in line for a turn. Only a port that
came up below its fabric's rate is a finding. Quiet counters prove nothing.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from shlex import quote

from canary import service_log
from canary.errors import TelemetryError
from canary.model.findings import Event, EventKind, Finding, Kind, Origin
from canary.model.jobs import Trigger
from canary.model.nodes import Node
from canary.model.scope import NODE_DELETED, RAIL_REMOVED, RECOVERED
from canary.model.sight import LINKS, Sight
from canary.signals import EvidenceSource
from canary.site import Site
from canary.store import cell_members, events, findings, known_nodes, rail_maps, settings, sights
from canary.store.database import Connection
from canary.telemetry.link_signs import (
    LOW_RATE,
    NARROW_PCIE,
    LinkSign,
    LinkSigns,
    SignReader,
)
from canary.telemetry.prometheus import PrometheusClient
from canary.wording import some_of

_WINDOW = timedelta(minutes=10)  # over which errors are counted
_FIRMWARE = "nic_firmware"


class LinkSource(EvidenceSource):
    def __init__(self, site: Site) -> None:
        self._site = site
        self.interval = 2 * site.config.flaps.interval
        self.configured = site.config.prometheus is not None

    def read(self, nodes: Sequence[Node]) -> Sight:
        config, now = self._site.config, self._site.clock.now()
        everyone = frozenset(node.name for node in nodes)
        if config.prometheus is None:
            return Sight(now, None, everyone, "no Prometheus is configured. Set `prometheus.url`.")
        with self._site.store.read() as connection:
            last = [sights.get(connection, LINKS, cell) for cell in {node.cell for node in nodes}]
            nodes = rail_maps.with_devices(connection, nodes)
            opened = findings.open_findings(connection, origin=Origin.COUNTERS)
        unread = max((now - s.read_until for s in last if s and s.read_until), default=_WINDOW)
        back = min(max(unread, _WINDOW), config.gates.fresh_for)
        try:
            with PrometheusClient(config.prometheus) as client:
                reader = SignReader(client, config, nodes, now)
                found = reader.read(back, with_full_rates=bool(opened))
        except TelemetryError as error:
            return Sight(now, None, everyone, str(error))
        with self._site.store.write() as connection:
            for sign in found.signs:
                _void(connection, sign, now)
            self._review_rates(connection, found, nodes, now)
            _note_firmware(connection, found.firmware, now)
        why = (
            f"an error counter of {some_of(found.saturated, 3)} has stopped at its ceiling. "
            "Reset it with `perfquery -R`."
        )
        return Sight(now, now, why=why if found.saturated else "")

    def _review_rates(
        self, connection: Connection, found: LinkSigns, nodes: Sequence[Node], now: datetime
    ) -> None:
        low = [sign for sign in found.signs if sign.code == LOW_RATE]
        sizes = Counter(node.pool for node in nodes)
        alike = Counter(
            (pool, rail) for _, pool, rail in {(s.node.name, s.node.pool, s.rail) for s in low}
        )
        for sign in low:
            # Where most nodes have that rate, the pool's `fabric` is likelier to be wrong.
            if 2 * alike[sign.node.pool, sign.rail] <= sizes[sign.node.pool]:
                findings.save(connection, self._low_rate(sign, now))
        by_name = {node.name: node for node in nodes}
        for finding in findings.open_findings(connection, origin=Origin.COUNTERS):
            name, why = finding.subject, ""
            if (name, finding.rail) in found.at_full_rate:
                why = RECOVERED
            elif node := by_name.get(name):
                why = (
                    "" if finding.rail in self._site.config.pool(node.pool).rails else RAIL_REMOVED
                )
            elif all(name != member for _, member in cell_members.load(connection, finding.cell)):
                why = NODE_DELETED
            if why:
                findings.close(connection, finding.id, now, why)

    def _low_rate(self, sign: LinkSign, now: datetime) -> Finding:
        node, pool = sign.node, self._site.config.pool(sign.node.pool)
        return Finding(
            Kind.PORT,
            Origin.COUNTERS,
            LOW_RATE,
            node.cell,
            (node.name,),
            sign.rail,
            f"Rail {sign.rail} of {node.name} came up at {sign.value:g} Gb/s; "
            f"its fabric has {pool.port_gbps}.",
            "Reseat or replace its cable and optics, then "
            f"run `canary gate node {quote(node.name)}`.",
            now,
            node.name,
            ("a cable or transceiver that has lost lanes", "a switch port set to a lower speed"),
        )


def _void(connection: Connection, sign: LinkSign, now: datetime) -> None:
    """Once an hour while it lasts. Narrow PCIe may be by design, so a pass answers it for good."""
    node = sign.node
    when = f"{node.boot_id}:{sign.value}" if sign.code == NARROW_PCIE else now.timestamp() // 3600
    key = f"sign:{node.name}:{node.uid}:{sign.rail}:{sign.code}:{when}"
    data = {"sign": sign.code, "value": round(sign.value)}
    if events.add(connection, Event(EventKind.LINK_SIGN, now, node.name, sign.rail, "", key, data)):
        service_log.info("link_sign", node=node.name, rail=sign.rail, **data)


def _note_firmware(connection: Connection, seen: Mapping[str, set[str]], now: datetime) -> None:
    """A version that a node did not have voids its passes, and it is tested as after a reboot."""
    before: dict[str, list[str]] = settings.get(connection, _FIRMWARE) or {}
    changed = {name: sorted(has) for name, has in seen.items() if has - set(before.get(name, ()))}
    if not changed:
        return
    known = known_nodes.named(connection, changed)
    for name in changed.keys() & before.keys():
        data = {"before": ", ".join(before[name]), "after": ", ".join(changed[name])}
        events.add(connection, Event(EventKind.NIC_CHANGE, now, name, data=data))
        service_log.info(EventKind.NIC_CHANGE.value, node=name, **data)
        if (node := known.get(name)) and not node.owed:
            owed = replace(node, changed_at=now, ready_at=None, owed=Trigger.CHANGE)
            known_nodes.put(connection, [owed])
    # With no scheduler there are no known nodes, and nothing tells who has left.
    present = known_nodes.names(connection) or before.keys()
    kept = {name: had for name, had in before.items() if name in present or name in seen}
    settings.put(connection, _FIRMWARE, kept | changed)
