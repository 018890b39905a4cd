"""From a Node object to our Node, with what keeps a probe off it. Tenants are added later."""

import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal

from kubernetes.utils import parse_quantity

from canary.cluster.api import Json
from canary.cluster.taints import keeps_probes_off
from canary.config.pools import Pool
from canary.config.site import Config
from canary.errors import ConfigError
from canary.model.nodes import Node, Taint
from canary.model.silicon import QUARANTINE

CLIQUE = "nvidia.com/gpu.clique"

_PRODUCT = "nvidia.com/gpu.product"
_SHARED_SUFFIX = re.compile(r"(-MIG-.+?)?(-SHARED)?$")
# Before an upgrade's first step and after its last, the node works.
_NOT_UPGRADING = ("", "upgrade-required", "uncordon-required", "upgrade-done")
# Each with the driver that it tells of, and the values at which that driver is in place.
_DRIVER_LABELS = {
    "nvidia.com/ofed-driver-upgrade-state": ("nic", _NOT_UPGRADING),
    "network.nvidia.com/operator.mofed.wait": ("nic", ("", "false")),
    "nvidia.com/gpu-driver-upgrade-state": ("gpu", _NOT_UPGRADING),
}
_UNREADY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")

_Obstacle = tuple[str, str]


def node_selector(config: Config) -> str:
    """A label selector that every pool's nodes match. `read_node` sorts out the rest."""
    requirements = [
        {key if key == _PRODUCT else f"{key}={value}" for key, value in pool.node_selector.items()}
        for pool in config.pools
    ]
    return ",".join(sorted(set.intersection(*requirements))) if requirements else ""


def pool_of(config: Config, labels: Mapping[str, str]) -> Pool | None:
    """The first pool that matches, also where MIG or sharing has renamed the GPU product."""
    unshared = {**labels, _PRODUCT: unshared_product(labels.get(_PRODUCT, ""))}
    for candidate in (labels, unshared):
        for pool in config.pools:
            if pool.node_selector.items() <= candidate.items():
                return pool
    return None


def unshared_product(product: str) -> str:
    """A product label's value without the marks of MIG and of sharing."""
    return _SHARED_SUFFIX.sub("", product)


def topology_value(labels: Mapping[str, str], key: str | None) -> str:
    """Empty where the place is not known, which Oracle writes as a value of its own."""
    value = labels.get(key or "", "")
    return "" if value == "no-imds-data" else value


def read_node(config: Config, raw: Json) -> Node | None:
    """None for a node in no pool. The result is small, and a heartbeat does not change it."""
    metadata, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
    labels = metadata.get("labels", {})
    pool = pool_of(config, labels)
    if pool is None:
        return None
    offered = status.get("allocatable", {})
    taints = tuple(Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints", ()))
    # A Node does not show DRA's devices. `with_holdings` counts them in its ResourceSlices.
    gpus = pool.gpus if pool.claims_gpus else int(parse_quantity(offered.get(pool.gpu_resource, 0)))
    shared = _sharing(pool, labels, offered, gpus)
    obstacle, detail = (
        _unready(raw, labels, taints)
        or shared
        or _shortage(pool, offered, gpus)
        or _tainted(config, pool, taints)
        or (None, "")
    )
    system = status.get("nodeInfo", {})
    return Node(
        name=metadata["name"],
        pool=pool.name,
        cell=topology_value(labels, config.labels.cell) or pool.name,
        leaf=topology_value(labels, config.labels.leaf),
        clique=labels.get(CLIQUE, ""),
        uid=metadata["uid"],
        boot_id=system.get("bootID", ""),
        driver=labels.get(config.labels.driver, ""),
        kernel=system.get("kernelVersion", ""),
        created_at=datetime.fromisoformat(metadata["creationTimestamp"]),
        addresses=tuple(entry["address"] for entry in status.get("addresses", ())),
        cordoned=spec.get("unschedulable", False),
        taints=taints,
        gpus=pool.gpus if shared else gpus,
        obstacle=obstacle,
        obstacle_detail=detail,
        quarantined=QUARANTINE in labels,
        provider_id=spec.get("providerID", ""),
        upgrading=_DRIVER_LABELS[label][0] if (label := _upgrade_label(labels)) else "",
        awaits_uncordon=config.install.uncordon_gate
        and "uncordon-required" in map(labels.get, _DRIVER_LABELS),
    )


def is_ready(raw: Json) -> bool:
    conditions = raw.get("status", {}).get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def _unready(raw: Json, labels: Mapping[str, str], taints: tuple[Taint, ...]) -> _Obstacle | None:
    if "deletionTimestamp" in raw["metadata"]:
        return "not_ready", "It is being deleted."
    if not is_ready(raw) or any(taint.key in _UNREADY_TAINTS for taint in taints):
        return "not_ready", "Its kubelet does not report Ready."
    if label := _upgrade_label(labels):
        return "not_ready", f"An operator is at work on it: its label {label} is {labels[label]}."
    return None


def _upgrade_label(labels: Mapping[str, str]) -> str | None:
    waiting = (key for key, (_, fine) in _DRIVER_LABELS.items() if labels.get(key, "") not in fine)
    return next(waiting, None)


def _sharing(
    pool: Pool, labels: Mapping[str, str], offered: Mapping[str, str], gpus: int
) -> _Obstacle | None:
    product = labels.get(_PRODUCT, "")
    parts = [name for name, amount in offered.items() if amount != "0"]
    if "-MIG-" in product or any(name.startswith("nvidia.com/mig-") for name in parts):
        return "shared_gpus", "Its GPUs are split by MIG."
    replicas = labels.get("nvidia.com/gpu.replicas", "")
    if (
        product.endswith("-SHARED")
        or f"{pool.gpu_resource}.shared" in parts
        or (replicas.isdecimal() and int(replicas) > 1)
    ):
        strategy = labels.get("nvidia.com/gpu.sharing-strategy", "time-slicing or MPS")
        return "shared_gpus", f"Its GPUs are shared by {strategy}."
    if gpus > pool.gpus:
        return "shared_gpus", (
            f"It offers {gpus} {pool.gpu_resource} where the pool has {pool.gpus}, "
            "so a probe would not hold them all."
        )
    return None


def _shortage(pool: Pool, offered: Mapping[str, str], gpus: int) -> _Obstacle | None:
    if gpus < pool.gpus:
        return "gpus_missing", f"It offers {gpus} of {pool.gpus} {pool.gpu_resource}."
    for name, wanted in pool.resources.items():
        amount = offered.get(name, "0")
        if parse_quantity(amount) < _quantity(pool, name):
            return "rdma_missing", f"It offers {amount} {name}, and a probe asks for {wanted}."
    return None


def _quantity(pool: Pool, name: str) -> Decimal:
    try:
        amount: Decimal = parse_quantity(pool.resources[name])
    except ValueError:
        raise ConfigError(
            f"The pool {pool.name} asks for {pool.resources[name]!r} of {name} in `resources`",
            "Write a Kubernetes quantity, such as 1 or 5Gi.",
        ) from None
    return amount


def _tainted(config: Config, pool: Pool, taints: tuple[Taint, ...]) -> _Obstacle | None:
    for taint in taints:
        if keeps_probes_off(config, pool, taint):
            return "tainted", f"It has the taint {taint.key}:{taint.effect}."
    return None
