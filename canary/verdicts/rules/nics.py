"""How many NICs a run's nodes had, and so which limits apply. None is failed on a guess."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from canary.catalog.catalog import Catalog, Reference, port_rate
from canary.model.jobs import PlannedMeasurement
from canary.model.runs import SeriesKey, Topology
from canary.model.table import HostPath, ParsedRun
from canary.verdicts.rules.identify import Context

_DEVICE = re.compile(r"NET/[^/]+/(\d{1,4})")
_LINK_OF_FABRIC = {"ib": "IB", "ro": "RoCE"}
CEILING_SLACK = 1.02  # for rounding, and for timing a few iterations on the host's clock


def devices_used(path: HostPath) -> set[int]:
    """The numbers of the network devices that carry a channel."""
    return {int(found[1]) for route in path.routes if (found := _DEVICE.match(route))}


def unused_nics(
    parsed: ParsedRun, measurement: PlannedMeasurement, fabric: str, busbw: float
) -> Iterator[str]:
    """A sentence for each host on which a ring left out a NIC: listed is not yet used."""
    nics, port = measurement.nics or 0, port_rate(fabric)
    # The EFA plugin joins the NICs beside a GPU into one device.
    wanted = len(measurement.hcas) or min(nics, measurement.gpus_per_node)
    # A figure that one device fewer could not carry proves as much as the lines do.
    if wanted < 2 or (port and busbw > port * nics * (wanted - 1) / wanted * CEILING_SLACK):
        return
    for host, path in parsed.paths.items():
        if len(used := devices_used(path)) < wanted:
            idle = [hca for number, hca in enumerate(path.links) if number not in used]
            named = f" {', '.join(idle)} carried nothing." if idle else ""
            yield f"{host}: channels use {len(used)} of {wanted} network devices.{named}"


def nics_listed(parsed: ParsedRun, fabric: str) -> dict[str, int]:
    """For each host that shows it, the NICs that NCCL found. Those of another link are left out."""
    counts = {}
    for host, path in parsed.paths.items():
        ports = {name.replace("_dma:", ":"): link for name, link in path.links.items()}
        links = Counter(ports.values())
        of_fabric = links[_LINK_OF_FABRIC.get(fabric[:2], "")] or max(links.values(), default=0)
        if count := path.efa_nics or of_fabric:
            counts[host] = count
    return counts


def nics_expected(
    parsed: ParsedRun, context: Context, key: SeriesKey, catalog: Catalog
) -> int | None:
    """The NICs that each node should have had for this run: by the log, or else as we were told."""
    if context.measurement:
        return context.measurement.nics
    if any(path.mnnvl for path in parsed.paths.values()):
        return None  # NVLink carried what a NIC's rate would rule out
    stated = context.nics
    usual = catalog.usual_nics(key) or Topology.parse(key.topology).gpus_per_node
    listed = max(nics_listed(parsed, context.fabric or "").values(), default=0)
    used = max((len(devices_used(path)) for path in parsed.paths.values()), default=0)
    if stated and (listed <= stated or used == stated):
        return stated
    # NCCL also lists a node's storage NICs, and those of GPUs that took no part.
    return min(listed, max(usual or listed, used, stated or 0)) or None


def nics_possible(parsed: ParsedRun, context: Context, nics: int | None, usual: int) -> list[int]:
    """The smaller numbers of NICs that a healthy node could have, for all that is known."""
    if not nics:
        return [1 << power for power in range(max(usual - 1, 0).bit_length())]
    if context.nics or context.measurement or nics >= usual:
        return []
    # NICs that every node lists and leaves idle may be for storage.
    used = {len(devices_used(path)) for path in parsed.paths.values()}
    return [count for count in used if len(used) == 1 and 1 < count < nics]


def reference_for(
    key: SeriesKey,
    sizes: Sequence[int],
    busbw: float | None,
    nics: int | None,
    possible: Sequence[int],
    catalog: Catalog,
) -> tuple[Reference, str]:
    """The limits, and why there is no floor if the figure is healthy on fewer NICs."""
    reference, usual = catalog.reference(key, sizes, nics), catalog.usual_nics(key)
    if not (busbw and reference.floor and busbw < reference.floor):
        return reference, ""
    for fewer in possible:
        other = catalog.reference(key, sizes, fewer)
        if other.floor and other.floor <= busbw <= (other.ceiling or 0) * CEILING_SLACK:
            return replace(reference, floor=None, floor_source="", expected=None), (
                f"{busbw:.1f} GB/s is healthy with {fewer} NICs a node, and under the floor of "
                f"{reference.floor:.1f} with {nics or usual}. The log leaves it open; give --nics."
            )
    return reference, ""
