"""The shipped SKUs with a site's changes, and the floor and ceiling that follow from them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import fmean

from canary.config.reading import read_settings
from canary.config.skus import CatalogSettings, PublishedFigure, Sku
from canary.model.runs import ALL_REDUCE, SeriesKey, Topology
from canary.resources import shipped

# Published curves lose 1 to 4% for each halving of the size, down to 1 GiB.
_KEPT_PER_HALVING = 0.96
# A ring reaches half its rate when each rank's share of the message is about this large.
_HALF_RATE_BYTES_PER_RANK = 1 << 20


@dataclass(frozen=True, slots=True)
class Reference:
    floor: float | None = None
    floor_source: str = ""
    ceiling: float | None = None
    expected: float | None = None  # what the floor is a share of


@dataclass(frozen=True)
class Catalog:
    site: CatalogSettings

    @cached_property
    def skus(self) -> Mapping[str, Sku]:
        """The SKUs by name. The site's come first, so that they can claim a device name."""
        own = {name: _amended(_shipped().get(name), sku) for name, sku in self.site.skus.items()}
        return own | {name: sku for name, sku in _shipped().items() if name not in own}

    def sku_of(self, device: str) -> str | None:
        """The SKU with exactly this device name, since H100 PCIe is far slower than H100 SXM."""
        return self._sku_by_device.get(plain_device_name(device))

    @cached_property
    def _sku_by_device(self) -> dict[str, str]:
        last_first = reversed(list(self.skus.items()))
        return {plain_device_name(d): sku for sku, entry in last_first for d in entry.devices}

    def reference(self, key: SeriesKey, sizes: Sequence[int], nics: int | None = None) -> Reference:
        """The limits at the judged `sizes`. `nics` is the number in use on each node, if known."""
        path = self._path(key, nics)
        if path is None or not sizes:
            return Reference()
        ceiling = path.ceiling(key.algorithm) if key.collective == ALL_REDUCE else None
        figure = _figure(path.sku, key.topology, key.algorithm, key.collective)
        if figure and not (path.port_rate and nics and nics < path.usual_nics()):
            fraction = figure.floor or self.site.floors.published
            expected = _published(figure, sizes)
            source = f"{fraction:.0%} of {expected:.1f} GB/s ({figure.source})"
            return Reference(round(fraction * expected, 2), source, ceiling, expected)
        share, rate = self._line_share(path, key), path.line_rate()
        if share is None or rate is None:
            return Reference(ceiling=ceiling)
        basis = f"the line rate of {rate:g} GB/s"
        if key.algorithm == "auto" and (bound := path.bound_of_a_pair(sizes)):
            share, rate = self.site.floors.pair, bound
            basis = f"the {rate:.1f} GB/s that the NICs and NVLink allow two nodes"
        reached = fmean(size / (size + path.ranks * _HALF_RATE_BYTES_PER_RANK) for size in sizes)
        source = f"{share:.0%} of {basis}, times {reached:.3f} for the sizes"
        return Reference(round(share * rate * reached, 2), source, ceiling, rate * reached)

    def usual_nics(self, key: SeriesKey) -> int | None:
        """The NICs that go with the run's GPUs on each node. None unless it crosses a network."""
        path = self._path(key, None)
        return path.usual_nics() if path and path.port_rate else None

    def _path(self, key: SeriesKey, nics: int | None) -> "_Path | None":
        sku, (nodes, gpus, fabric) = self.skus.get(key.sku), Topology.parse(key.topology)
        return _Path(sku, nodes, gpus, fabric, nics) if sku and nodes and gpus else None

    def _line_share(self, path: "_Path", key: SeriesKey) -> float | None:
        if key.collective != ALL_REDUCE:
            return None
        if key.algorithm == "ring":
            return self.site.floors.rail if path.gpus == 1 else self.site.floors.ring
        return self.site.floors.untuned if key.algorithm == "auto" and path.port_rate else None


@dataclass(frozen=True, slots=True)
class _Path:
    sku: Sku
    nodes: int
    gpus: int
    fabric: str
    nics: int | None

    @property
    def ranks(self) -> int:
        return self.nodes * self.gpus

    @property
    def port_rate(self) -> float | None:
        return port_rate(self.fabric) if self.nodes > 1 else None

    def line_rate(self) -> float | None:
        """GB/s that a ring can carry. None behind PCIe, where the rate depends on the host."""
        link = self.sku.link_rate
        if self.port_rate is None:
            whole_node = self.gpus == self.sku.gpus and self.sku.link == self.fabric == "nvlink"
            return link if whole_node else None
        network = self.port_rate * (self.nics or min(self.gpus, self.usual_nics()))
        if self.sku.link == "pcie":
            return network if link and network <= link / 2 else None
        return min(network, link) if link and self.gpus > 1 else network

    def bound_of_a_pair(self, sizes: Sequence[int]) -> float | None:
        """What two whole nodes can reach with NVLS, which sends each byte across only once."""
        sku, port = self.sku, self.port_rate
        if not (port and sku.switch_reduces and self.nodes == 2 and self.gpus == sku.gpus):
            return None
        alone = _figure(sku, f"1x{self.gpus}-nvlink", "auto", ALL_REDUCE)
        inside = _published(alone, sizes) if alone else sku.link_rate
        nics = self.nics or min(self.gpus, self.usual_nics())
        return inside and min(inside, port * nics * 2 * (self.ranks - 1) / self.ranks)

    def ceiling(self, algorithm: str) -> float | None:
        inside = self.sku.link_rate
        if inside and self.sku.switch_reduces and algorithm != "ring":
            inside *= max(1.0, 2 * (self.ranks - 1) / (self.ranks + 1))
        if self.port_rate is None or (self.sku.link_spans_nodes and self.nics is None):
            return inside if self.sku.link == "nvlink" else None
        network = self.port_rate * (self.nics or max(self.gpus, self.usual_nics()))
        if algorithm != "ring":  # A tree crosses the network less often than busbw assumes.
            network *= 2 * (self.ranks - 1) / self.ranks
        return min(network, inside) if inside and self.gpus > 1 else network

    def usual_nics(self) -> int:
        """The NICs that go with this many of a node's GPUs."""
        full_node = self.sku.gpus or self.gpus
        return math.ceil(self.sku.nics.get(self.fabric, full_node) * self.gpus / full_node)


def port_rate(fabric: str) -> float | None:
    """GB/s of one port: 50 for ib400."""
    gigabits = re.search(r"\d+$", fabric)
    return int(gigabits[0]) / 8 if gigabits else None


@cache
def plain_device_name(device: str) -> str:
    """One spelling for `NVIDIA-A100-SXM4-40GB`, `A100-SXM4-40GB` and `NVIDIA A100 SXM4 40GB#1`."""
    words = re.findall(r"[a-z0-9]+", device.lower().partition("#")[0])
    return "-".join(word for word in words if word not in ("nvidia", "amd", "tesla"))


def load_catalog(site: CatalogSettings | None = None) -> Catalog:
    return Catalog(site or CatalogSettings())


@cache
def _shipped() -> dict[str, Sku]:
    files = sorted(shipped("baselines").glob("*.yaml"))
    return {file.stem: read_settings(file, Sku) for file in files}


def _amended(original: Sku | None, change: Sku) -> Sku:
    if original is None:
        return change
    figures = {_identity(figure): figure for figure in (*original.figures, *change.figures)}
    given = {name: getattr(change, name) for name in change.model_fields_set}
    return original.model_copy(update={**given, "figures": tuple(figures.values())})


def _identity(figure: PublishedFigure) -> tuple[str, str, str]:
    return figure.topology, figure.algorithm, figure.collective


def _figure(sku: Sku, *identity: str) -> PublishedFigure | None:
    return next((figure for figure in sku.figures if _identity(figure) == identity), None)


def _published(figure: PublishedFigure, sizes: Sequence[int]) -> float:
    return fmean(_published_at(figure.busbw, size) for size in sizes)


def _published_at(curve: Mapping[int, float], size: int) -> float:
    """The figure of the nearest published size that is no larger."""
    reached = [published for published in curve if published <= size * 1.01]
    if reached:
        return curve[max(reached)]
    return curve[min(curve)] * math.pow(_KEPT_PER_HALVING, math.log2(min(curve) / size))
