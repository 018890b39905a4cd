"""The store and the scheduler."""

from collections.abc import Callable, Iterator

from canary.cluster.api import Api
from canary.cluster.identity import SCHEDULER_DEPLOYMENT, read_claim
from canary.cluster.paths import path_of
from canary.config.site import Config
from canary.errors import StoreError
from canary.install.doctor.checks import APPLY, Check
from canary.install.doctor.rights import Right, may
from canary.install.manifests import CONFIG_DIGEST, config_digest
from canary.store.database import Store


def check_database(
    open_store: Callable[[], Store], api: Api | None, config: Config
) -> Iterator[Check]:
    store = open_store()
    if store.simulated:
        raise StoreError(
            f"The store at {store.location} holds simulated runs", "Point CANARY_DB at a real one."
        )
    with store.write():
        pass
    detail = f"The store at {store.location} is open and up to date."
    if claim := api and read_claim(api, config):
        claim.require(store.id, ["doctor"])
    elif api:
        detail += " No scheduler has claimed this cluster for it yet."
    yield Check("database", "pass", detail)


def check_scheduler(api: Api, config: Config) -> Iterator[Check]:
    namespace, name = config.namespace, SCHEDULER_DEPLOYMENT
    if not may(api, Right("get", "deployments", "apps", namespace, name)):
        return
    deployment = api.find(path_of("Deployment", name, namespace=namespace))
    if deployment is None:
        yield Check("scheduler", "fail", f"There is no Deployment {name}.", APPLY)
        return
    ready, wanted = deployment["status"].get("readyReplicas", 0), deployment["spec"]["replicas"]
    detail = f"{ready} of {wanted} replicas are ready."
    installed = deployment["spec"]["template"]["metadata"].get("annotations", {}).get(CONFIG_DIGEST)
    if installed not in (None, config_digest(config)):
        detail += " It was installed from another configuration than this one."
    if ready and ready >= wanted:
        yield Check("scheduler", "pass", detail)
    else:
        remedy = f"Read `kubectl -n {namespace} describe pods -l role={name}`, and their logs."
        yield Check("scheduler", "fail", detail, remedy)
