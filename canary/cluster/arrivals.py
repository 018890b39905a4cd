"""Nodes that are in no pool yet, though they look as if they are on their way into one."""

from dataclasses import replace

from canary.cluster.api import Json
from canary.cluster.nodes import read_node
from canary.config.pools import Pool
from canary.config.site import Config
from canary.model.nodes import Node

_GPU_SEEN = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present")
# Labels that an operator adds some minutes after the node registers.
_DISCOVERED = ("nvidia.com/", "amd.com/", "beta.amd.com/", "feature.node.kubernetes.io/")


def read_arrival(config: Config, raw: Json) -> Node | None:
    """The node as it would be in its likeliest pool, with the missing labels as its obstacle.

    A node with the start-up taint always counts, since it takes no tenant until we lift that.
    """
    labels = raw["metadata"].get("labels", {})
    held = any(t["key"] == config.join.startup_taint for t in raw.get("spec", {}).get("taints", ()))

    def lacking(pool: Pool) -> dict[str, str]:
        return {key: value for key, value in pool.node_selector.items() if labels.get(key) != value}

    def awaits_discovery(pool: Pool) -> bool:
        offered = raw.get("status", {}).get("allocatable", {}).get(pool.gpu_resource, "0")
        has_gpus = offered != "0" or any(labels.get(label) == "true" for label in _GPU_SEEN)
        return has_gpus and all(
            k.startswith(_DISCOVERED) and k not in labels for k in lacking(pool)
        )

    likely = [pool for pool in config.pools if held or awaits_discovery(pool)]
    if not likely:
        return None
    pool = min(likely, key=lambda pool: len(lacking(pool)))
    labelled = raw | {"metadata": raw["metadata"] | {"labels": labels | pool.node_selector}}
    node = read_node(config, labelled)
    wanted = ", ".join(f"{key}={value}" for key, value in lacking(pool).items())
    detail = f"It is in no pool; for {pool.name} it lacks the label {wanted}."
    return node and replace(node, obstacle="not_ready", obstacle_detail=detail)
