"""Whether a pool's nodes are what the configuration says."""

from collections.abc import Iterator, Sequence

from canary.catalog.catalog import Catalog
from canary.cluster.api import Api
from canary.cluster.paths import path_of
from canary.config.pools import Pool
from canary.config.site import Config
from canary.install.doctor.checks import Check
from canary.install.platforms import load_platform, platform_names
from canary.install.survey import gpu_nodes
from canary.model.nodes import Node
from canary.model.reasons import REASONS
from canary.probes.kinds import overrides
from canary.wording import some_of

_LASTING_OBSTACLES = {
    "gpus_missing": "gpus",
    "shared_gpus": "gpus",
    "rdma_missing": "rdma",
    "tainted": "taints",
}


def check_sku(catalog: Catalog, pool: Pool) -> Iterator[Check]:
    if pool.sku in catalog.skus:
        yield Check("sku", "pass", f"The catalog has {pool.sku}.", pool=pool.name)
    else:
        remedy = f"Set `sku` to one of {', '.join(catalog.skus)}, or add it under `catalog.skus`."
        yield Check("sku", "fail", f"The catalog has no {pool.sku}.", remedy, pool.name)


def check_settings(pool: Pool) -> Iterator[Check]:
    if pool.unreachable:
        detail = "No probe can reach its network, so no gate will open."
        remedy = f"{pool.unreachable} Then delete the pool's `unreachable`."
        yield Check("network", "fail", detail, remedy, pool.name)
    for said in overrides(pool):  # No failure: a pool may well share its `env` with tenants.
        yield Check("variables", "pass", said, pool=pool.name)


def check_no_network(api: Api, pool: Pool) -> Iterator[Check]:
    """Fails where the gates would open on NVLink alone, though the platform gives a fabric."""
    selector = ",".join(f"{key}={value}" for key, value in pool.node_selector.items())
    platforms = list(map(load_platform, platform_names()))
    nodes = gpu_nodes(api.items(path_of("Node"), labelSelector=selector), (), platforms)
    if networked := [node.name for node in nodes if "fabric" in node.preset.pool]:
        detail = f"Its `fabric` is {pool.fabric}, but there is a network on {some_of(networked)}."
        yield Check(
            "network", "fail", detail, "Draft the pool again with `canary init`.", pool.name
        )


def check_labels(api: Api, config: Config) -> Iterator[Check]:
    """A check that some node has each label. A misspelt one would make each pool one cell."""
    for key, label in (("cell", config.labels.cell), ("leaf", config.labels.leaf)):
        if not label:
            continue
        if any(api.items(path_of("Node"), labelSelector=label, limit=50)):
            yield Check("labels", "pass", f"Nodes have the {key} label {label}.")
        else:
            remedy = f"Correct `labels.{key}`, or label the nodes."
            yield Check("labels", "fail", f"No node has the {key} label {label}.", remedy)


def check_nodes(pool: Pool, nodes: Sequence[Node]) -> Iterator[Check]:
    if not nodes:
        selector = ",".join(f"{key}={value}" for key, value in pool.node_selector.items())
        remedy = "Compare `nodeSelector` with `kubectl get nodes --show-labels`."
        yield Check("nodes", "fail", f"The pool has no node with {selector}.", remedy, pool.name)
        return
    ready = [node for node in nodes if node.obstacle != "not_ready"]
    if not ready:
        detail = f"None of its {len(nodes)} nodes is ready. {nodes[0].obstacle_detail}"
        yield Check("nodes", "unknown", detail, REASONS["not_ready"].remedy, pool.name)
        return
    yield Check("nodes", "pass", f"{len(ready)} of {len(nodes)} nodes are ready.", pool=pool.name)
    yield from _resources(pool, ready)


def _resources(pool: Pool, nodes: Sequence[Node]) -> Iterator[Check]:
    failed = set()
    for obstacle, name in _LASTING_OBSTACLES.items():
        if blocked := [node for node in nodes if node.obstacle == obstacle]:
            failed.add(name)
            names = some_of(node.name for node in blocked)
            detail = f"No probe can run on {names}. {blocked[0].name}: {blocked[0].obstacle_detail}"
            yield Check(name, "fail", detail, REASONS[obstacle].remedy, pool.name)
    if "gpus" not in failed:
        detail = f"Each ready node offers {pool.gpus} {pool.gpu_resource}."
        yield Check("gpus", "pass", detail, pool=pool.name)
    # A node shows only its first obstacle, so one that lacks GPUs may lack these too.
    if pool.resources and not failed & {"gpus", "rdma"}:
        detail = f"Each ready node offers {', '.join(pool.resources)}."
        yield Check("rdma", "pass", detail, pool=pool.name)
