"""Server-side dry runs: a probe must be admitted, and what the policies forbid must not be."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from canary.cluster.api import Api, Json
from canary.cluster.errors import ApiError
from canary.cluster.paths import path_of
from canary.config.pools import Pool
from canary.config.site import Config
from canary.install.doctor.checks import APPLY, Check
from canary.install.doctor.pod import STORE_ID
from canary.install.doctor.rights import Right, may
from canary.install.manifests import POD_SECURITY
from canary.launch.kubernetes.objects import probe_objects
from canary.launch.kubernetes.refusals import explain_refusal, is_refusal
from canary.model.jobs import Assignment
from canary.model.nodes import PREFIX, Node
from canary.model.runs import FABRIC, NVLINK
from canary.probes.jobs import build_job

_NAME = "probe-doctor-dry-run"


def check_namespace(api: Api, config: Config) -> Iterator[Check]:
    name, level = config.namespace, "privileged" if config.has_exceptions else "restricted"
    found = api.find(path_of("Namespace", name))
    if found is None:
        yield Check("namespace", "fail", f"The namespace {name} does not exist.", APPLY)
    elif found["metadata"].get("labels", {}).get(POD_SECURITY) != level:
        yield Check("namespace", "fail", f"{name} is not at Pod Security `{level}`.", APPLY)
    else:
        yield Check("namespace", "pass", f"{name} is at Pod Security `{level}`.")
    for pool in config.pools:
        if granted := pool.exceptions.granted:
            detail = f"Its probes are not `restricted`: they have {', '.join(granted)}."
            yield Check("exceptions", "pass", detail, pool=pool.name)


def check_runtime_class(api: Api, config: Config) -> Iterator[Check]:
    for name in dict.fromkeys(map(config.runtime_class_of, config.pools)):
        if not name:
            yield Check("runtime_class", "skipped", "Probes use the nodes' default runtime.")
        elif api.find(path_of("RuntimeClass", name)):
            yield Check("runtime_class", "pass", f"The RuntimeClass {name} exists.")
        else:
            remedy = "Set `runtimeClass` to one that `kubectl get runtimeclass` lists, or to null."
            yield Check("runtime_class", "fail", f"There is no RuntimeClass {name}.", remedy)


def check_admission(api: Api, config: Config, pool: Pool, now: datetime) -> Iterator[Check]:
    objects = _example(config, pool, now)
    # Pod Security and quotas judge the pod, not its Job. The scheduler may not create one.
    if may(api, Right("create", "pods", namespace=config.namespace)):
        pod = objects[0]["spec"]["template"]
        labels = pod["metadata"]["labels"] | {"batch.kubernetes.io/job-name": _NAME}
        metadata = pod["metadata"] | {"name": _NAME, "labels": labels}
        objects.append({"kind": "Pod", "metadata": metadata, "spec": pod["spec"]})
    for item in objects:
        if refusal := _refusal_to_create(api, config, item):
            detail = f"A probe's {item['kind']} is refused: {explain_refusal(refusal).detail}"
            remedy = f"{APPLY} If another policy refuses it, exempt the namespace from that."
            yield Check("admission", "fail", detail, remedy, pool.name)
            return
    kinds = ", ".join(item["kind"] for item in objects)
    yield Check("admission", "pass", f"A dry run admits a probe's {kinds}.", pool=pool.name)


def check_policies(
    api: Api, config: Config, nodes: Sequence[Node], now: datetime, *, as_scheduler: bool
) -> Iterator[Check]:
    """A check for each policy, by trying what it forbids: it does nothing without a binding."""
    job = _example(config, config.pools[0], now)[0]
    job["spec"]["template"]["spec"]["serviceAccountName"] = "default"
    refusals = {"nccl-canary-workloads": _refusal_to_create(api, config, job)}
    if config.has_exceptions:
        job = _example(config, config.pools[0], now)[0]
        job["spec"]["template"]["spec"]["hostPID"] = True
        refusals["nccl-canary-exceptions"] = _refusal_to_create(api, config, job)
    if as_scheduler:  # the other two hold only for it
        secret = {"kind": "Secret", "metadata": {"name": "doctor-dry-run"}}
        refusals["nccl-canary-objects"] = _refusal_to_create(api, config, secret)
        if nodes:
            refusals["nccl-canary-nodes"] = _refusal_to_annotate(api, nodes[0], "doctor-dry-run")
    for policy, refusal in refusals.items():
        if refusal is None:
            yield Check("policy", "fail", f"{policy} is not in force.", APPLY)
        elif policy in refusal:
            yield Check("policy", "pass", f"{policy} is in force.")
        else:
            detail = f"{policy} could not be tried: {refusal.rstrip('.')}."
            yield Check("policy", "unknown", detail, "Mend what else failed, and check again.")
    for node in {node.pool: node for node in nodes}.values() if as_scheduler else ():
        if refusal := _refusal_to_annotate(api, node, PREFIX + "doctor"):
            detail = f"The scheduler cannot annotate the node {node.name}: {refusal}"
            yield Check("policy", "fail", detail, APPLY, node.pool)


def _example(config: Config, pool: Pool, now: datetime) -> list[Json]:
    assignment = (
        Assignment(FABRIC, ("example-1", "example-2"))
        if pool.has_network
        else Assignment(NVLINK, ("example-1",))
    )
    return probe_objects(config, build_job(config, assignment, pool, "", _NAME, now), STORE_ID)


def _refusal_to_create(api: Api, config: Config, item: Json) -> str | None:
    path = path_of(item["kind"], namespace=config.namespace)
    return _refusal(lambda: api.create(path, item, dry_run=True))


def _refusal_to_annotate(api: Api, node: Node, key: str) -> str | None:
    patch = {"metadata": {"annotations": {key: "dry-run"}}}
    return _refusal(lambda: api.patch(path_of("Node", node.name), patch, dry_run=True))


def _refusal(request: Callable[[], Json]) -> str | None:
    try:
        request()
    except ApiError as error:
        if not is_refusal(error):
            raise
        return error.message
    return None
