"""Which taints a probe gets past."""

from collections.abc import Mapping
from typing import Any

from canary.config.pools import Pool
from canary.config.site import Config
from canary.model.nodes import FAULT_TAINT, QUARANTINE_TAINT, TURN_TAINT, Taint


def probe_tolerations(config: Config, pool: Pool) -> list[dict[str, Any]]:
    """A probe pod's tolerations. They cover cordons and our own taints.

    A taint named after the GPU resource only keeps off pods that need no GPU.
    """
    ours = (FAULT_TAINT, QUARANTINE_TAINT, TURN_TAINT)
    keys = ("node.kubernetes.io/unschedulable", *ours, pool.gpu_resource)
    tolerations = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in keys]
    if config.join.startup_taint:
        tolerations.append({"key": config.join.startup_taint, "operator": "Exists"})
    return [*tolerations, *(dict(toleration) for toleration in pool.tolerations)]


def keeps_probes_off(config: Config, pool: Pool, taint: Taint) -> bool:
    return taint.effect != "PreferNoSchedule" and not any(
        tolerates(toleration, taint) for toleration in probe_tolerations(config, pool)
    )


def tolerates(toleration: Mapping[str, Any], taint: Taint) -> bool:
    return (
        (toleration.get("effect") or taint.effect) == taint.effect
        and (toleration.get("key") or taint.key) == taint.key
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.value)
    )
