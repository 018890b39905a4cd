"""Changes a node without undoing what another writer did meanwhile.

Taints are one atomic list, so a patch that adds one replaces everybody's. Each patch therefore
carries the resourceVersion that it was computed from, and is computed again if that has passed.
"""

from collections.abc import Callable, Collection
from datetime import UTC, datetime

from canary.clock import rfc3339
from canary.cluster.api import Api, Json
from canary.cluster.errors import ConflictError, NotFoundError
from canary.cluster.paths import path_of
from canary.errors import ClusterError
from canary.model.nodes import Taint

_ATTEMPTS = 30
_LONGEST_MESSAGE = 1000


def edit_node(api: Api, name: str, change: Callable[[Json], Json | None]) -> Json | None:
    """`change` gives a merge patch for the node as it is, or None to leave it.

    Returns the node as patched; None if it was left alone, or is gone.
    """
    path = path_of("Node", name)
    for _ in range(_ATTEMPTS):
        raw = api.find(path)
        patch = change(raw) if raw else None
        if not raw or not patch:
            return None
        version = {"resourceVersion": raw["metadata"]["resourceVersion"]}
        try:
            return api.patch(path, patch | {"metadata": patch.get("metadata", {}) | version})
        except ConflictError:
            continue
        except NotFoundError:
            return None
    raise ClusterError(
        f"The node {name} changed {_ATTEMPTS} times while we tried to update it",
        "Look for a controller that rewrites it, then try again.",
    )


def taints_of(raw: Json) -> list[Json]:
    return list(raw.get("spec", {}).get("taints") or ())


def without_taints(raw: Json, keys: Collection[str]) -> list[Json]:
    return [taint for taint in taints_of(raw) if taint["key"] not in keys]


def with_taint(raw: Json, taint: Taint) -> list[Json]:
    return [*without_taints(raw, [taint.key]), taint._asdict()]


def post_event(api: Api, raw: Json, reason: str, message: str, *, warning: bool = False) -> None:
    """A node belongs to no namespace, so the API server takes its Events only in `default`."""
    name, now = raw["metadata"]["name"], rfc3339(datetime.now(UTC))
    event = {
        "metadata": {"generateName": f"{name[:200]}-"},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Node",
            "name": name,
            "uid": raw["metadata"]["uid"],
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "source": {"component": "nccl-canary"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    api.create(path_of("Event", namespace="default"), event)
