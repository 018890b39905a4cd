"""The error counters of a few nodes' ports, for a ticket."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from canary.model.nodes import Node
from canary.telemetry.hosts import HOST_LABELS, NodeNames
from canary.telemetry.prometheus import PrometheusClient

_METRICS = "node_infiniband_.+|node_amazonefa_.+|node_network_carrier.*"


class PortCounter(NamedTuple):
    """No other label is kept, since one may name a tenant."""

    node: str
    device: str
    port: str
    name: str
    value: float


def read_port_counters(
    client: PrometheusClient, nodes: Sequence[Node], at: datetime
) -> list[PortCounter]:
    names = NodeNames(nodes)
    aliases = {a for n in nodes for a in (n.name, n.name.partition(".")[0], *n.addresses)}
    hosts = json.dumps(rf"(?i)\[?({'|'.join(map(re.escape, sorted(aliases)))})([].:].*)?")
    found = {
        PortCounter(node, of("device", ""), of("port", ""), of("__name__", ""), series.value)
        for label in HOST_LABELS
        for series in client.query(
            client.selector("", f'__name__=~"{_METRICS}"', f"{label}=~{hosts}"), at
        ).series
        if (node := names.of(series.labels))
        for of in [series.labels.get]
    }
    return sorted(found)
