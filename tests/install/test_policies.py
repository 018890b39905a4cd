"""Each rule of the shipped policies refuses what it should, and admits its nearest neighbour."""

import copy
from datetime import UTC, datetime

import pytest

from canary.cluster.errors import ForbiddenError
from canary.cluster.paths import path_of
from canary.config.site import Config
from canary.install.manifests import install_objects
from canary.install.source import find
from canary.launch.kubernetes.objects import probe_objects
from canary.model.jobs import Assignment
from canary.model.runs import RAIL
from canary.probes.jobs import build_job
from tests.support.install import SCHEDULER_ACCOUNT
from tests.support.objects import NAMESPACE, SITE, TENANTS
from tests.support.servers import wait_for

CONFIG = Config.model_validate(SITE)
RUN = "probe-policy"
DIGEST = "@sha256:" + "2" * 64
REPOSITORY = "registry.example.com/nccl-tests"
RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def probe(name=RUN):
    assignment = Assignment(RAIL, ("n1", "n2"), ("a",))
    job = build_job(CONFIG, assignment, CONFIG.pools[0], "c1", name, datetime.now(UTC))
    return probe_objects(CONFIG, job, "store")


def pod_of(template, **metadata):
    labels = template["metadata"].get("labels", {}) | {"batch.kubernetes.io/job-name": RUN}
    metadata = {"name": f"{RUN}-0", "labels": labels} | metadata
    return {"kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def refusal(api, item, namespace=NAMESPACE):
    """What a dry run is refused with, or nothing."""
    try:
        api.create(path_of(item["kind"], namespace=namespace), item, dry_run=True)
    except ForbiddenError as error:
        return error.message
    return ""


def expect(message, refused_for):
    if refused_for:
        assert "ValidatingAdmissionPolicy 'nccl-canary-" in message
        assert refused_for in message
    else:
        assert message == ""


def volume(**source):
    return lambda spec: spec["volumes"].append({"name": "extra", **source})


def setting(**fields):
    return lambda spec: spec.update(fields)


def mount(path):
    return {"volumeMounts": [{"name": "tmp", "mountPath": path}]}


def variable(**source):
    return {"env": [{"name": "X", "valueFrom": source}]}


POD_RULES = {
    "as launched": (setting(), None),
    "the default account": (setting(serviceAccountName="default"), "Only the service accounts"),
    "no account": (lambda spec: spec.pop("serviceAccountName"), "Only the service accounts"),
    "the scheduler's account": (setting(serviceAccountName=SCHEDULER_ACCOUNT), "Deployment alone"),
    "no RuntimeClass": (lambda spec: spec.pop("runtimeClassName"), "RuntimeClass nvidia"),
    "a mounted token": (setting(automountServiceAccountToken=True), "no token"),
    "an unstated token": (lambda spec: spec.pop("automountServiceAccountToken"), "no token"),
    "a projected token": (
        volume(projected={"sources": [{"serviceAccountToken": {"path": "t"}}]}),
        "no volume but",
    ),
    "an emptyDir": (volume(emptyDir={}), None),
    "SR-IOV's injected volume": (volume(downwardAPI={"items": []}), None),
    "another's claim": (
        setting(resourceClaims=[{"name": "a", "resourceClaimName": "b"}]),
        "claim devices only",
    ),
    "its own ConfigMap": (volume(configMap={"name": RUN}), None),
    "another ConfigMap": (volume(configMap={"name": "nccl-canary-config"}), "no volume but"),
    "another run's Secret": (volume(secret={"secretName": "probe-other"}), "no volume but"),
    "the credentials": (volume(secret={"secretName": "nccl-canary-credentials"}), "no volume but"),
    "the store": (volume(persistentVolumeClaim={"claimName": "nccl-canary-data"}), "no volume but"),
    "a CSI volume": (volume(csi={"driver": "weights.example.com"}), "no volume but"),
    "a high priority": (setting(priorityClassName="system-node-critical"), "never preempts"),
    "no priority": (lambda spec: spec.pop("priorityClassName"), "never preempts"),
    "nodeName": (setting(nodeName="n1"), "nodeName"),
}
CONTAINER_RULES = {
    "another digest": ({"image": REPOSITORY + DIGEST}, None),
    "a tag and a digest": ({"image": f"{REPOSITORY}:v1{DIGEST}"}, None),
    "a tag": ({"image": f"{REPOSITORY}:v1"}, "pinned by digest"),
    "another repository": ({"image": "example.com/train" + DIGEST}, "allowed repository"),
    "a longer name": ({"image": f"{REPOSITORY}-fork{DIGEST}"}, "allowed repository"),
    "a deeper name": ({"image": f"{REPOSITORY}/fork:v1{DIGEST}"}, "allowed repository"),
    "a port for a tag": ({"image": f"{REPOSITORY}:5000/fork{DIGEST}"}, "allowed repository"),
    **{
        f"a mount at {path}": (mount(path), "/models")
        for path in (
            "/models",
            "/models/",
            "/models/a",
            "models",
            "//./models",
            "/a/../models",
            "/",
        )
    },
    **{f"a mount at {path}": (mount(path), None) for path in ("/models-b", "/tmp/models")},
    "a field as a variable": (variable(fieldRef={"fieldPath": "spec.nodeName"}), None),
    "a Secret's key": (variable(secretKeyRef={"name": "db", "key": "url"}), "no variable from"),
    "a ConfigMap's key": (variable(configMapKeyRef={"name": "c", "key": "k"}), "no variable from"),
    "a whole Secret": ({"envFrom": [{"secretRef": {"name": "db"}}]}, "no variable from"),
}


def container(fields):
    return {"name": "extra", "image": SITE["image"], "securityContext": RESTRICTED} | fields


@pytest.fixture(scope="module")
def admin(installation):
    account = path_of("ServiceAccount", "default", namespace=NAMESPACE)
    wait_for(lambda: installation.plane.api.find(account), "the default account")
    return installation.plane.api


@pytest.fixture(scope="module")
def waiting_pod(admin):
    """Ephemeral containers are added to a pod that exists."""
    pod = pod_of(probe()[0]["spec"]["template"], name="waiting")
    pod["spec"]["schedulingGates"] = [{"name": "example.com/never"}]
    path = path_of("Pod", pod["metadata"]["name"], namespace=NAMESPACE)

    def ensure():
        if not admin.find(path):
            admin.create(path_of("Pod", namespace=NAMESPACE), pod)
        return path

    yield ensure
    admin.delete(path, gracePeriodSeconds=0)


@pytest.mark.parametrize("labelled", [True, False], ids=["labelled", "unlabelled"])
@pytest.mark.parametrize("case", POD_RULES)
def test_pods_and_jobs_are_judged_alike_whatever_their_labels(admin, case, labelled):
    change, refused_for = POD_RULES[case]
    job = probe()[0]
    template = job["spec"]["template"]
    change(template["spec"])
    if not labelled:
        del job["metadata"]["labels"], template["metadata"]["labels"]

    expect(refusal(admin, job), refused_for)
    expect(refusal(admin, pod_of(template)), refused_for)


@pytest.mark.parametrize("place", ["containers", "initContainers"])
@pytest.mark.parametrize("case", CONTAINER_RULES)
def test_every_container_is_judged(admin, case, place):
    fields, refused_for = CONTAINER_RULES[case]
    job = probe()[0]
    job["spec"]["template"]["spec"].setdefault(place, []).append(container(fields))

    expect(refusal(admin, job), refused_for)
    expect(refusal(admin, pod_of(job["spec"]["template"])), refused_for)


@pytest.mark.parametrize("case", CONTAINER_RULES)
def test_an_ephemeral_container_is_judged(admin, waiting_pod, case):
    fields, refused_for = CONTAINER_RULES[case]
    patch, message = {"spec": {"ephemeralContainers": [container(fields)]}}, ""
    try:
        admin.patch(waiting_pod() + "/ephemeralcontainers", patch, dry_run=True)
    except ForbiddenError as error:
        message = error.message

    expect(message, refused_for)


def test_a_pod_cannot_be_changed_into_what_would_be_refused(admin, waiting_pod):
    image = {"spec": {"containers": [{"name": "probe", "image": "example.com/train" + DIGEST}]}}
    with pytest.raises(ForbiddenError, match="allowed repository"):
        admin.patch(waiting_pod(), image, "strategic", dry_run=True)
    role = {"metadata": {"labels": {"role": "nccl-canary-scheduler"}}}
    with pytest.raises(ForbiddenError, match="Deployment alone"):
        admin.patch(waiting_pod(), role, dry_run=True)


def test_a_training_account_is_refused(cluster):
    cluster.create("ServiceAccount", "training", NAMESPACE)
    job = probe()[0]
    job["spec"]["template"]["spec"]["serviceAccountName"] = "training"

    expect(refusal(cluster.api, job), "Only the service accounts")
    expect(refusal(cluster.api, pod_of(job["spec"]["template"])), "Only the service accounts")


def test_a_job_named_after_another_secret_cannot_mount_it(installation):
    expect(refusal(installation.api, probe("nccl-canary-database")[0]), "begin with probe-")


def test_the_schedulers_account_is_for_its_deployment_alone(admin):
    template = find(install_objects(CONFIG), "Deployment")["spec"]["template"]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "1"}
    job = probe()[0]
    job["metadata"]["ownerReferences"] = [owner]
    job["spec"]["template"] = copy.deepcopy(template)
    job["spec"]["template"]["spec"]["restartPolicy"] = "Never"

    expect(refusal(admin, pod_of(template, ownerReferences=[owner])), None)
    expect(refusal(admin, pod_of(template)), "Deployment alone")
    expect(refusal(admin, job), "Deployment alone")
    template["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] = "/models"
    expect(refusal(admin, pod_of(template, ownerReferences=[owner])), "/models")


def test_pod_security_refuses_a_privileged_probe(admin):
    template = probe()[0]["spec"]["template"]
    template["spec"]["containers"][0]["securityContext"]["capabilities"]["add"] = ["IPC_LOCK"]

    assert 'violates PodSecurity "restricted' in refusal(admin, pod_of(template))


@pytest.mark.parametrize("labels", [None, {"role": "nccl-canary", "trust-domain": "obs-prod"}])
def test_other_namespaces_are_untouched(admin, labels):
    train = {"name": "train", "image": "example.com/train:v1", **mount("/models")}
    spec = {
        "restartPolicy": "Never",
        "containers": [train],
        "volumes": [{"name": "tmp", "hostPath": {"path": "/weights"}}],
    }
    metadata = {"name": "train", "labels": labels}
    template = {"metadata": {"labels": labels}, "spec": spec}
    pod = {"kind": "Pod", "metadata": metadata, "spec": spec}
    job = {"kind": "Job", "metadata": metadata, "spec": {"template": template}}

    assert refusal(admin, pod, TENANTS) == refusal(admin, job, TENANTS) == ""
    assert refusal(admin, job)


TOKEN_FOR = {"name": RUN, "annotations": {"kubernetes.io/service-account.name": SCHEDULER_ACCOUNT}}
PORTS = {"ports": [{"port": 443}]}
OBJECT_RULES = {
    "a run's Secret": (probe()[1], None),
    "a run's Service": (probe()[2], None),
    "the store's name": ({"kind": "ConfigMap", "metadata": {"name": "nccl-canary-store"}}, None),
    "another ConfigMap": ({"kind": "ConfigMap", "metadata": {"name": "a"}}, "begin with probe-"),
    "another Secret": ({"kind": "Secret", "metadata": {"name": "db"}}, "begin with probe-"),
    "a token": (
        {"kind": "Secret", "metadata": TOKEN_FOR, "type": "kubernetes.io/service-account-token"},
        "Opaque",
    ),
    "a load balancer": (probe()[2] | {"spec": PORTS | {"type": "LoadBalancer"}}, "headless"),
    "external addresses": (
        probe()[2] | {"spec": PORTS | {"clusterIP": "None", "externalIPs": ["192.0.2.1"]}},
        "externalIPs",
    ),
}


@pytest.mark.parametrize("case", OBJECT_RULES)
def test_the_scheduler_creates_only_a_runs_objects(installation, admin, case):
    item, refused_for = OBJECT_RULES[case]

    expect(refusal(installation.api, item), refused_for)
    expect(refusal(admin, item), None)


def test_a_probe_from_before_a_change_of_image_is_still_cleaned_up(cluster):
    jobs = path_of("Job", namespace=NAMESPACE)
    cluster.scheduler_api.create(jobs, probe()[0])
    wait_for(lambda: len(cluster.probes("Pod")) == 2, "the pods")
    cluster.configure(image="registry.example.com/other" + DIGEST)
    cluster.install()
    expect(refusal(cluster.api, probe("probe-new")[0]), "allowed repository")

    cluster.scheduler_api.delete(f"{jobs}/{RUN}")

    cluster.wait_until_clean()
