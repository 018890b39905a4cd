"""DCGM as an evidence source: records XIDs and faults, and attaches readings to failed runs."""

from collections.abc import Sequence

from canary import service_log
from canary.errors import TelemetryError
from canary.gpu_health import faults, readings, xids
from canary.gpu_health.dcgm import locate, open_dcgm
from canary.model.nodes import Node
from canary.model.sight import Sight
from canary.signals import EvidenceSource
from canary.site import Site
from canary.telemetry.dcgm import PRESENT, XID, XID_COUNT, Window
from canary.wording import some_of


class DcgmSource(EvidenceSource):
    def __init__(self, site: Site) -> None:
        self._site = site
        self.interval = site.config.silicon.interval
        self.configured = site.config.prometheus is not None

    def read(self, nodes: Sequence[Node]) -> Sight:
        site, names = self._site, frozenset(node.name for node in nodes)
        now, read_until = site.clock.now(), None
        try:
            with open_dcgm(site) as dcgm:
                unread = Window(xids.unread_since(site, nodes), now)
                located = locate(dcgm, nodes, unread)
                xids.check(site, dcgm, nodes, located)
                faults.check(site, dcgm, nodes, located)
                read_until = now
                covered = locate(dcgm, nodes, Window(now - PRESENT, now), (XID, XID_COUNT))
                readings.attach_from(site, dcgm)
        except TelemetryError as error:
            return Sight(now, read_until, names, str(error))
        blind = names.difference(covered.values())
        why = f"DCGM shows no XID metric for {some_of(blind, 3)}." if blind else ""
        return Sight(now, now, blind, why)

    def log_change(self, name: str, before: Sight | None, after: Sight) -> None:
        if before or after.why:
            service_log.info("gpu_readings", note=after.why or "DCGM's readings are in sight.")
