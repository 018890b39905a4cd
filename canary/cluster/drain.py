"""Empties a node through the Eviction API, which keeps to disruption budgets. It deletes no pod."""

from collections.abc import Callable
from datetime import timedelta

from canary.clock import Clock
from canary.cluster.api import Api, Json
from canary.cluster.errors import ApiError, ConflictError, ForbiddenError, NotFoundError
from canary.cluster.paths import path_of
from canary.cluster.tenants import LIVE_PODS
from canary.errors import ClusterError
from canary.model.control import Drained

_RETRY_S = 2.0
_ENDING = "It is still shutting down."


def drain(
    api: Api, node: str, clock: Clock, timeout: timedelta, progress: Callable[[str], None]
) -> Drained:
    """The pods evicted and those left at the timeout, each as namespace/name."""
    deadline = clock.now() + timeout
    evicted: dict[str, None] = {}
    told: dict[str, str] = {}
    while True:
        remaining = {}
        for pod in api.items(path_of("Pod"), fieldSelector=f"spec.nodeName={node},{LIVE_PODS}"):
            metadata = pod["metadata"]
            if _belongs_to_the_node(metadata):
                continue
            name = f"{metadata['namespace']}/{metadata['name']}"
            remaining[name] = _ENDING
            if "deletionTimestamp" not in metadata:
                if refusal := _evict(api, node, metadata):
                    remaining[name] = refusal
                else:
                    evicted[name] = None
                if told.get(name) != refusal:
                    told[name] = refusal
                    progress(f"{name}: {refusal or 'evicted'}")
        if not remaining or clock.now() >= deadline:
            return Drained(list(evicted), remaining)
        clock.sleep(_RETRY_S)


def _belongs_to_the_node(metadata: Json) -> bool:
    """True for a DaemonSet's pod or a static one, which would come straight back."""
    owners = metadata.get("ownerReferences", ())
    return "kubernetes.io/config.mirror" in metadata.get("annotations", ()) or any(
        owner["kind"] == "DaemonSet" and owner.get("controller") for owner in owners
    )


def _evict(api: Api, node: str, metadata: Json) -> str:
    """Why the pod may not go now, or nothing."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
        # A StatefulSet may have made a pod of the same name on another node by now.
        "deleteOptions": {"preconditions": {"uid": metadata["uid"]}},
    }
    path = path_of("Pod", metadata["name"], namespace=metadata["namespace"])
    try:
        api.create(f"{path}/eviction", eviction)
    except (NotFoundError, ConflictError):
        return "It has changed or gone."
    except ApiError as error:
        if isinstance(error, ForbiddenError) and "cannot create resource" in error.message:
            raise ClusterError(
                f"{node} is quarantined, but this account may not evict its pods",
                "Run the command as a person who has the ClusterRole nccl-canary-drain.",
            ) from None
        return error.message
    return ""
