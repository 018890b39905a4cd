"""Drafts a configuration from a cluster's nodes, and says what nodes cannot tell."""

import json
import re
import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple

from canary.catalog.catalog import Catalog, plain_device_name
from canary.cluster.api import Api
from canary.cluster.errors import ForbiddenError
from canary.cluster.paths import path_of
from canary.config.site import Config
from canary.errors import ClusterError
from canary.install.placeholders import FILL_IN
from canary.install.survey import EFA, GpuNode, NodeGroup, gpu_nodes, kinds_of, topology_labels
from canary.wording import some_of

_NO_DIGEST = "sha256:" + "0" * 64


class Gap(NamedTuple):
    key: str
    note: str
    required: bool  # it holds a placeholder, rather than a guess


@dataclass(slots=True)
class ConfigDraft:
    lines: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"

    def add(self, *lines: str) -> None:
        self.lines += lines

    def gap(self, key: str, note: str, *lines: str) -> None:
        """A comment, and the lines that it is about."""
        required = any(FILL_IN in line for line in lines)
        self.gaps.append(Gap(key, note, required))
        indent = " " * (len(lines[0]) - len(lines[0].lstrip())) + "# "
        comment = f"{'Fill in' if required else 'Check'}: {note}"
        self.lines += textwrap.wrap(
            comment, 96, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
        )
        self.lines += lines


def draft_config(api: Api, catalog: Catalog) -> ConfigDraft:
    nodes = gpu_nodes(api.items(path_of("Node")))
    if not nodes:
        raise ClusterError(
            f"No node of the cluster at {api.server} offers a GPU or has a GPU product label",
            "Check --context, and that the device plugin and GPU Feature Discovery run.",
        )
    draft = ConfigDraft()
    draft.add(
        "# Drafted by `canary init`. docs/reference/configuration.md has every setting.",
        "",
        "# The canary must have this namespace to itself.",
        f"namespace: {Config().namespace}",
    )
    draft.gap(
        "image",
        "an nccl-tests image, by digest. images/nccl-tests.Dockerfile is a recipe.",
        f"image: {FILL_IN}/nccl-tests@{_NO_DIGEST}",
    )
    draft.gap(
        "schedulerImage",
        "an image built from images/scheduler.Dockerfile, by digest.",
        f"schedulerImage: {FILL_IN}/nccl-canary@{_NO_DIGEST}",
    )
    _runtime_class(draft, api, nodes)
    _labels(draft, nodes)
    draft.add("", "pools:")
    names: list[str] = []
    for kind in kinds_of(nodes):
        _pool(draft, kind, catalog, names)
    draft.add("")
    draft.gap(
        "prometheus",
        "without Prometheus the canary sees no link flaps and no GPU health.",
        "# prometheus:",
        "#   url: http://prometheus-operated.monitoring:9090",
    )
    draft.add("", "enforce: false  # observe only: no node is tainted or cordoned")
    return draft


def _runtime_class(draft: ConfigDraft, api: Api, nodes: list[GpuNode]) -> None:
    if not any(node.gpu_resource.startswith("nvidia.com/") for node in nodes):
        draft.add("runtimeClass: null")
        return
    try:
        found = api.find(path_of("RuntimeClass", "nvidia"))
    except ForbiddenError:
        note = "you may not read RuntimeClasses, so this is a guess."
        draft.gap("runtimeClass", note, "runtimeClass: nvidia")
        return
    if found:
        draft.add("runtimeClass: nvidia")
    else:
        note = "there is no RuntimeClass nvidia, so the default runtime must provide the GPUs."
        draft.gap("runtimeClass", note, "runtimeClass: null")


def _labels(draft: ConfigDraft, nodes: list[GpuNode]) -> None:
    cell, leaf = topology_labels(nodes)
    draft.add("", "labels:")
    for key, label, meaning, without in (
        ("cell", cell, "the nodes that are gated together", "each pool is one cell"),
        ("leaf", leaf, "the nodes under one leaf switch", "a bad leaf cannot be told apart"),
    ):
        note = (
            f"this label is taken to group {meaning}."
            if label
            else f"no label seems to group {meaning}. Without one, {without}."
        )
        draft.gap(f"labels.{key}", note, f"  {key}: {json.dumps(label)}")


def _pool(draft: ConfigDraft, kind: NodeGroup, catalog: Catalog, names: list[str]) -> None:
    key, first = f"pools[{len(names)}]", kind.nodes[0]
    product = first.product[1] if first.product else ""
    sku = catalog.sku_of(product)
    stem = re.sub(r"[^a-z0-9]+", "-", sku or plain_device_name(product))[:40].strip("-") or "gpu"
    names.append(stem if stem not in names else f"{stem}-{len(names) + 1}")
    draft.add(
        f"  # {len(kind.nodes)} of the nodes: {some_of(node.name for node in kind.nodes)}",
        f"  - name: {json.dumps(names[-1])}",
    )
    if kind.selector:
        draft.add(f"    nodeSelector: {json.dumps(kind.selector)}")
    else:
        note = "no label names these nodes' GPU. Give a label that only they have."
        draft.gap(f"{key}.nodeSelector", note, f"    nodeSelector: {{label: {FILL_IN}}}")
    if sku:
        draft.add(f"    sku: {sku}")
    else:
        note = (
            f"the catalog does not know the GPU {product or 'of these nodes'}. Give one of "
            f"{', '.join(catalog.skus)}, or a name that you add under `catalog.skus`."
        )
        draft.gap(f"{key}.sku", note, f"    sku: {FILL_IN}")
    gpus = _gpus(draft, key, kind, catalog.skus[sku].gpus if sku else None)
    if first.gpu_resource != "nvidia.com/gpu":
        draft.add(f"    gpuResource: {first.gpu_resource}")
    _network(draft, key, kind, gpus, catalog.skus[sku].link if sku else "nvlink")
    if kind.taints:
        tolerations = [
            {"key": t.key, "operator": "Exists", "effect": t.effect} for t in kind.taints
        ]
        note = "every node has these taints, and no probe runs unless it tolerates them."
        draft.gap(f"{key}.tolerations", note, f"    # tolerations: {json.dumps(tolerations)}")


def _gpus(draft: ConfigDraft, key: str, kind: NodeGroup, in_full_node: int | None) -> int:
    gpus = kind.gpus or in_full_node or 1
    doubts = []
    if not kind.gpus:
        doubts.append("none of these nodes offers whole GPUs now, so this number is a guess.")
    elif short := [node.name for node in kind.nodes if not node.shared and node.gpus < gpus]:
        doubts.append(f"these offer fewer, and will be reported for it: {some_of(short)}.")
    if shared := [node.name for node in kind.nodes if node.shared]:
        doubts.append(f"shared or split GPUs cannot be measured, as on {some_of(shared)}.")
    if doubts:
        note = " ".join([doubts[0], *(each[0].upper() + each[1:] for each in doubts[1:])])
        draft.gap(f"{key}.gpus", note, f"    gpus: {gpus}")
    else:
        draft.add(f"    gpus: {gpus}")
    return gpus


def _network(draft: ConfigDraft, key: str, kind: NodeGroup, gpus: int, link: str) -> None:
    rdma = kind.rdma
    if not rdma:
        note = (
            "these nodes offer no RDMA resource, so their NETWORK WILL NOT BE TESTED. "
            "If they have one, set `fabric` (as ib400), `resources` and `rails`."
        )
        draft.gap(f"{key}.fabric", note, f"    fabric: {link}")
        return
    if EFA in rdma:
        note = "the rate of one EFA device, in Gbit/s, is a guess."
        draft.gap(f"{key}.fabric", note, "    fabric: efa100")
        draft.add(f"    nics: {rdma[EFA]}")
        note = "add hugepages-2Mi and memory if your EFA workloads ask for them."
        draft.gap(f"{key}.resources", note, f"    resources: {json.dumps({EFA: rdma[EFA]})}")
        return
    fabric = "roce400" if any("roce" in name.lower() for name in rdma) else "ib400"
    note = "the kind and port rate are a guess. `ibstat` on a node shows both."
    draft.gap(f"{key}.fabric", note, f"    fabric: {fabric}")
    note = (
        "one of each suits a shared device plugin. With SR-IOV or host devices, ask for one per "
        "rail, and name the networks in `annotations`."
    )
    draft.gap(f"{key}.resources", note, f"    resources: {json.dumps(dict.fromkeys(rdma, 1))}")
    note = (
        "each rail's HCA, with the GPU nearest to it. `nvidia-smi topo -m` on a node shows the "
        "pairs as PIX or PXB. Leave out storage NICs."
    )
    rails = (
        f"      {_rail_name(gpu)}: {{hca: {FILL_IN}-{gpu}, gpu: {gpu}}}" for gpu in range(gpus)
    )
    draft.gap(f"{key}.rails", note, "    rails:", *rails)


def _rail_name(index: int) -> str:
    return chr(ord("a") + index) if index < 26 else f"r{index}"
