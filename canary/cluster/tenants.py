"""Who holds GPUs on which node, from Pod and ResourceClaim objects."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from kubernetes.utils import parse_quantity

from canary.cluster.api import Api, Json
from canary.config.site import Config
from canary.model.nodes import PREFIX, Node

LIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector


class Holding(NamedTuple):
    """GPUs held on a node. It names no tenant, to keep names out of the store and the logs."""

    node: str
    gpus: int
    nominated: bool = False  # still pending, while the scheduler clears the node for it


def pod_holdings(config: Config, pod: Json) -> tuple[Holding, ...]:
    """The GPUs that a pod holds, even while it is being deleted. None for our own probes."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    node = spec.get("nodeName") or status.get("nominatedNodeName")
    ours = metadata["namespace"] == config.namespace and PREFIX + "job" in metadata.get(
        "labels", ()
    )
    if not node or ours or status.get("phase") in ("Succeeded", "Failed"):
        return ()
    # Init containers run one at a time before the rest, except for sidecars, which stay.
    staying = peak = 0
    for container in spec.get("initContainers", ()):
        gpus = _container_gpus(config, container)
        peak = max(peak, staying + gpus)
        if container.get("restartPolicy") == "Always":
            staying += gpus
    gpus = max(peak, staying + sum(_container_gpus(config, each) for each in spec["containers"]))
    return (Holding(node, gpus, nominated=not spec.get("nodeName")),) if gpus else ()


def claim_holdings(config: Config, claim: Json) -> tuple[Holding, ...]:
    """The GPUs allocated to a claim, whether or not a pod uses it yet."""
    if claim["metadata"]["namespace"] == config.namespace:  # a probe's own
        return ()
    allocation = claim.get("status", {}).get("allocation", {})
    drivers = {driver for pool in config.pools for driver in pool.gpu_claim_drivers}
    named = [
        node
        for term in allocation.get("nodeSelector", {}).get("nodeSelectorTerms", ())
        for field in term.get("matchFields", ())
        if field["key"] == "metadata.name" and field["operator"] == "In"
        for node in field["values"]
    ]
    # Drivers of node-local devices name each pool of devices after its node.
    devices = Counter(
        node
        for result in allocation.get("devices", {}).get("results", ())
        if result["driver"] in drivers and not result.get("adminAccess")
        for node in named or [result["pool"]]
    )
    return tuple(Holding(node, gpus) for node, gpus in devices.items())


def claims_path(api: Api) -> str | None:
    """Where this cluster lists ResourceClaims, or None if it has no DRA."""
    group = api.find("/apis/resource.k8s.io")
    return f"/apis/{group['preferredVersion']['groupVersion']}/resourceclaims" if group else None


def with_tenants(node: Node, holdings: Iterable[Holding]) -> Node:
    """The node with its tenants' GPUs counted, and busy unless it has another obstacle."""
    held = list(holdings)
    if not held:
        return node
    allocated = min(node.gpus, sum(each.gpus for each in held if not each.nominated))
    if node.obstacle:
        return replace(node, gpus_allocated=allocated)
    detail = (
        f"Tenants hold {allocated} of its {node.gpus} GPUs."
        if allocated
        else "A pending tenant has been promised the node."
    )
    return replace(node, gpus_allocated=allocated, obstacle="busy", obstacle_detail=detail)


def _container_gpus(config: Config, container: Json) -> int:
    limits = container.get("resources", {}).get("limits", {})
    whole = {pool.gpu_resource for pool in config.pools}
    return sum(
        int(parse_quantity(amount))
        for name, amount in limits.items()
        if name.removesuffix(".shared") in whole or name.startswith("nvidia.com/mig-")
    )
