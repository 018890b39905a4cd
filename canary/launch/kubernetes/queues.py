"""When a probe goes around its pool's batch scheduler."""

from canary.cluster.api import Api, Json
from canary.cluster.paths import path_of
from canary.config.site import Config
from canary.launch.kubernetes.objects import QUEUE_LABEL
from canary.model.jobs import ProbeJob
from canary.model.nodes import TURN_TAINT


def config_for(api: Api, config: Config, job: ProbeJob) -> Config:
    """The configuration, without the pool's queue and scheduler if a node is cordoned or held.

    KAI and Kueue's topology-aware scheduling refuse a cordoned node whatever is tolerated. And
    while a node is held, a full fleet's queue has already given its quota to the next tenant.
    """
    pool = config.pool(job.pool)
    queued = pool.queue or pool.scheduler_name or QUEUE_LABEL in pool.labels
    if not (queued and any(_is_closed(api.find(path_of("Node", n)) or {}) for n in job.nodes)):
        return config
    labels = {key: value for key, value in pool.labels.items() if key != QUEUE_LABEL}
    direct = pool.model_copy(update={"queue": None, "scheduler_name": None, "labels": labels})
    return config.model_copy(update={"pools": (direct,)})


def _is_closed(node: Json) -> bool:
    spec = node.get("spec", {})
    return spec.get("unschedulable") or any(t["key"] == TURN_TAINT for t in spec.get("taints", ()))
