"""A cluster has one store. Two would probe the same nodes at once, and gate on half the evidence.

The scheduler names its store in a ConfigMap, and whatever launches or gates checks it first.
"""

import shlex
from collections.abc import Sequence

from canary.cluster.api import Api, Json
from canary.cluster.errors import ConflictError
from canary.cluster.paths import path_of
from canary.config.site import Config
from canary.errors import StoreError

STORE_CONFIG_MAP = "nccl-canary-store"
SCHEDULER_DEPLOYMENT = "nccl-canary-scheduler"

_OPTIONS_OF_THIS_MACHINE = ("--db", "--config", "--context")


def publish_store(api: Api, config: Config, store_id: str, location: str = "") -> None:
    """Claim the cluster for this store, unless another has it.

    `location` is the URL, without any password, of a store that other machines can reach.
    """
    data = {"id": store_id, "location": location}
    try:
        api.create(
            path_of("ConfigMap", namespace=config.namespace),
            {"metadata": {"name": STORE_CONFIG_MAP}, "data": data},
        )
    except ConflictError:
        published = api.get(_path(config)).get("data", {})
        if published.get("id") != store_id:
            delete = _kubectl(api, config, "delete", "configmap", STORE_CONFIG_MAP)
            raise StoreError(
                _mismatch(published, store_id),
                f"Point CANARY_DB at that store. If it is gone for good, run `{delete}`.",
            ) from None
        if published.get("location", "") != location:
            api.patch(_path(config), {"data": data})


def require_store(
    api: Api, config: Config, store_id: str, arguments: Sequence[str] = ("COMMAND",)
) -> bool:
    """False until a scheduler has run, when any store will do. `arguments` are the command's."""
    found = api.find(_path(config))
    if found is None:
        return False
    published = found.get("data", {})
    if published.get("id") == store_id:
        return True
    command = ("canary", *_portable(arguments))
    line = _kubectl(api, config, "exec", f"deploy/{SCHEDULER_DEPLOYMENT}", "--", *command)
    remedy = f"Run it in the scheduler's pod: `{line}`."
    if location := published.get("location"):
        remedy += f" Or set CANARY_DB to {location}, with its password in PGPASSWORD."
    raise StoreError(_mismatch(published, store_id), remedy)


def _path(config: Config) -> str:
    return path_of("ConfigMap", STORE_CONFIG_MAP, namespace=config.namespace)


def _mismatch(published: Json, store_id: str) -> str:
    return f"This cluster's store is {published.get('id')}, not this one ({store_id})"


def _kubectl(api: Api, config: Config, *words: str) -> str:
    context = ["--context", api.context] if api.context else []
    return shlex.join(["kubectl", *context, "-n", config.namespace, *words])


def _portable(arguments: Sequence[str]) -> list[str]:
    """The pod has its own store, configuration and cluster, and --db may hold a password."""
    kept = []
    words = iter(arguments)
    for word in words:
        if word in _OPTIONS_OF_THIS_MACHINE:
            next(words, None)
        elif word.partition("=")[0] not in _OPTIONS_OF_THIS_MACHINE:
            kept.append(word)
    return kept
