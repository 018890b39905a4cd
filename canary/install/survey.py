"""Sorts a cluster's GPU nodes into kinds, from what their Node objects say."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from canary.cluster.api import Json
from canary.cluster.nodes import unshared_product
from canary.model.nodes import PREFIX, Taint

EFA = "vpc.amazonaws.com/efa"

_GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
_PRODUCT_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
)
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_RDMA = re.compile(r"rdma|roce|infiniband|hostdev|mlnx|mellanox|/efa$", re.IGNORECASE)
# As (cell, leaf), for each publisher of topology labels.
_TOPOLOGY_LABELS = (
    ("fabric.topograph.run/tier-1", "fabric.topograph.run/tier-0"),
    ("network.topology.nvidia.com/spine", "network.topology.nvidia.com/leaf"),
    ("network.topology.nvidia.com/tier-1", "network.topology.nvidia.com/tier-0"),
    ("cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock"),
    ("topology.k8s.aws/network-node-layer-2", "topology.k8s.aws/network-node-layer-3"),
    ("oci.oraclecloud.com/rdma.network_block_id", "oci.oraclecloud.com/rdma.local_block_id"),
    ("ib.coreweave.cloud/superpod", "backend.coreweave.cloud/leafgroup"),
)
_PASSING_TAINTS = ("node.kubernetes.io/", PREFIX, *_GPU_RESOURCES)


@dataclass(frozen=True, slots=True)
class GpuNode:
    name: str
    labels: Mapping[str, str]
    offered: Mapping[str, int]  # extended resources only
    taints: frozenset[Taint]
    gpu_resource: str
    product: tuple[str, str] | None  # a label, and its value without any mark of sharing
    shared: bool

    @property
    def gpus(self) -> int:
        return 0 if self.shared else self.offered.get(self.gpu_resource, 0)


@dataclass(frozen=True, slots=True)
class NodeGroup:
    """Nodes that could be one pool."""

    selector: Mapping[str, str]
    nodes: Sequence[GpuNode]

    @property
    def gpus(self) -> int:
        """The most that any has, since a node with fewer may have lost one."""
        return max(node.gpus for node in self.nodes)

    @property
    def rdma(self) -> dict[str, int]:
        """The RDMA resources of at least half of the nodes, each with the most that any has."""
        seen = Counter(name for node in self.nodes for name in node.offered if _RDMA.search(name))
        return {
            name: max(node.offered.get(name, 0) for node in self.nodes)
            for name in sorted(seen)
            if 2 * seen[name] >= len(self.nodes)
        }

    @property
    def taints(self) -> list[Taint]:
        return sorted(frozenset.intersection(*(node.taints for node in self.nodes)))


def gpu_nodes(raw_nodes: Iterable[Json]) -> list[GpuNode]:
    return [node for node in map(_read, raw_nodes) if node]


def kinds_of(nodes: Iterable[GpuNode]) -> list[NodeGroup]:
    """Groups that could be pools, narrowest first, since a node joins the first that matches."""
    groups: dict[tuple[str, object], list[GpuNode]] = defaultdict(list)
    for node in nodes:
        groups[node.gpu_resource, node.product].append(node)
    kinds = []
    for members in groups.values():
        selector = dict([members[0].product]) if members[0].product else {}
        by_type: dict[str | None, list[GpuNode]] = defaultdict(list)
        for node in members:
            by_type[node.labels.get(_INSTANCE_TYPE)].append(node)
        typed = [
            NodeGroup(selector | ({_INSTANCE_TYPE: name} if name else {}), of_type)
            for name, of_type in by_type.items()
        ]
        alike = len({(kind.gpus, tuple(kind.rdma)) for kind in typed}) == 1
        kinds += [NodeGroup(selector, members)] if alike and selector else typed
    return sorted(kinds, key=lambda kind: (-len(kind.selector), sorted(kind.selector.items())))


def topology_labels(nodes: Sequence[GpuNode]) -> tuple[str | None, str | None]:
    """The likeliest labels for the cell and the leaf: a site's own, and else a provider's."""
    seen = Counter(key for node in nodes for key in node.labels)

    def best(word: str, published: Iterable[str]) -> str | None:
        own = sorted(key for key in seen if key.rpartition("/")[2] == word)
        return next((key for key in (*own, *published) if 2 * seen[key] >= len(nodes)), None)

    cells, leaves = zip(*_TOPOLOGY_LABELS, strict=True)
    return best("cell", cells), best("leaf", leaves)


def _read(raw: Json) -> GpuNode | None:
    labels = raw["metadata"].get("labels", {})
    offered = {
        name: int(amount) if amount.isdecimal() else 1  # a shared device may offer "1k"
        for name, amount in raw.get("status", {}).get("allocatable", {}).items()
        if "/" in name and amount != "0"
    }
    label = next((key for key in _PRODUCT_LABELS if key in labels), None)
    resource = next((name for name in _GPU_RESOURCES if name in offered), None)
    if label is None and resource is None:
        return None
    product = (label, unshared_product(labels[label])) if label else None
    shared = (
        (product is not None and product[1] != labels[label])
        or labels.get("nvidia.com/gpu.replicas", "1") not in ("0", "1")
        or any(name.startswith(("nvidia.com/mig-", "nvidia.com/gpu.shared")) for name in offered)
    )
    taints = frozenset(
        Taint(taint["key"], taint.get("value", ""), taint["effect"])
        for taint in raw.get("spec", {}).get("taints", ())
        if taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith(_PASSING_TAINTS)
    )
    resource = resource or _GPU_RESOURCES[str(label).startswith("amd.com/")]
    return GpuNode(raw["metadata"]["name"], labels, offered, taints, resource, product, shared)
