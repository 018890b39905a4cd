"""Every way a Job can go wrong, through the installed command.

Each test runs two commands at once, one on each kind of database and each with a pair of its own.
"""

import signal
from datetime import UTC, datetime

import pytest

from canary.cluster.errors import ApiError
from canary.cluster.paths import path_of
from canary.launch.kubernetes.objects import probe_objects
from canary.model.jobs import Assignment
from canary.model.runs import NVLINK
from canary.probes.jobs import build_job
from tests.support.kubelet import Fault
from tests.support.objects import NAMESPACE, container
from tests.support.servers import wait_for

FIRSTS, SECONDS = ("a1", "b1"), ("a2", "b2")


class Pairs:
    def __init__(self, cluster, postgres):
        self.cluster = cluster
        self.stores = {"a": cluster.db, "b": postgres.new_database()}
        cluster.add_nodes("a1", "a2", cell="a")
        cluster.add_nodes("b1", "b2", cell="b")

    def start(self, fault=None):
        if fault:
            self.cluster.kubelet.faults |= dict.fromkeys(SECONDS, fault)
        self.commands = [
            self.cluster.start("run", "--rail", "a", "--cell", cell, "--json", CANARY_DB=url)
            for cell, url in self.stores.items()
        ]

    def start_and_hold(self):
        self.start(Fault.NEVER_ENDS)
        wait_for(lambda: self.cluster.kubelet.running() == {*FIRSTS, *SECONDS}, "the probes")

    def expect(self, reason, said="", *, clean=True):
        for command in self.commands:
            result = command.wait()
            assert result.code == 3
            runs, nodes = result.json["runs"], result.json["nodes"]
            assert {each["verdict"] for each in [*runs, *nodes]} == {"unknown"}
            assert runs[0]["reasons"][0] == reason
            assert said in " ".join(runs[0]["notes"])
            assert any(reason in node["reasons"] for node in nodes)
        if clean:
            self.cluster.wait_until_clean()


@pytest.fixture
def pairs(cluster, postgres):
    return Pairs(cluster, postgres)


def refusal(cluster, kind):
    """What admission says to a probe now. A policy takes a moment to come or go."""
    assignment = Assignment(NVLINK, ("a1",))
    config = cluster.config
    job = build_job(config, assignment, config.pools[0], "a", "trial", datetime.now(UTC))
    (batch,) = probe_objects(config, job, "trial")
    pod = {"metadata": batch["metadata"], "spec": batch["spec"]["template"]["spec"]}
    try:
        path = path_of(kind, namespace=NAMESPACE)
        cluster.api.create(path, batch if kind == "Job" else pod, dry_run=True)
    except ApiError as error:
        return error.message
    return ""


def test_an_image_that_cannot_be_pulled(pairs, cluster):
    cluster.configure(timeouts={"schedule": "1s"})
    pairs.start(Fault.IMAGE_PULL)
    pairs.expect("image_pull", "ImagePullBackOff")


@pytest.mark.parametrize("kind", ["Job", "Pod"])
def test_a_refusal_at_admission(pairs, cluster, kind):
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": [f"{kind.lower()}s"]}]},
        "validations": [{"expression": "false", "message": "the image is not signed"}],
    }
    name = f"unsigned-{kind.lower()}"
    cluster.create("ValidatingAdmissionPolicy", name, spec=policy)
    binding = {"policyName": name, "validationActions": ["Deny"]}
    cluster.create("ValidatingAdmissionPolicyBinding", name, spec=binding)
    try:
        wait_for(lambda: "not signed" in refusal(cluster, kind), "the policy")
        pairs.start()
        pairs.expect("admission_refused", "the image is not signed")
    finally:
        cluster.api.delete(path_of("ValidatingAdmissionPolicyBinding", name))
        wait_for(lambda: not refusal(cluster, kind), "the policy to go")


def test_a_quota_with_room_for_one_pod(pairs, cluster):
    cluster.configure(timeouts={"schedule": "1s"})
    cluster.create("ResourceQuota", "gpus", NAMESPACE, spec={"hard": {"pods": "1"}})
    path = path_of("ResourceQuota", "gpus", namespace=NAMESPACE)
    wait_for(lambda: cluster.api.get(path)["status"].get("used"), "the quota")
    pairs.start()
    pairs.expect("quota_exceeded", "exceeded quota: gpus")


def test_one_pod_of_a_pair_that_finds_no_place(pairs, cluster):
    cluster.configure(timeouts={"schedule": "1s"})
    for node in SECONDS:
        cluster.add_tenant(node, containers=[container(96, resource="cpu")])
    pairs.start()
    pairs.expect("unschedulable", "Insufficient cpu")


def test_a_tenant_that_preempts_the_probe(pairs, cluster):
    pairs.start_and_hold()
    tenants = [cluster.add_tenant(node, bound=False) for node in SECONDS]
    pairs.expect("preempted")
    for path in (path_of("Pod", name, namespace="tenants") for name in tenants):
        wait_for(lambda path=path: cluster.api.get(path)["status"]["phase"] == "Running")


def test_a_node_that_is_deleted(pairs, cluster):
    pairs.start_and_hold()
    for node in SECONDS:
        cluster.kubelet.faults[node] = Fault.DEAD
        cluster.delete_node(node)
    pairs.expect("node_deleted", "2 was deleted")


def test_a_hang(pairs, cluster):
    cluster.hardware.faults |= {(node, "mlx5_0"): "hang" for node in SECONDS}
    pairs.start()
    pairs.expect("hang")


def test_a_lost_log(pairs):
    pairs.start(Fault.LOG_LOST)
    pairs.expect("log_lost", "unable to retrieve container logs")


def test_a_rotated_log(pairs):
    pairs.start(Fault.LOG_ROTATED)
    pairs.expect("log_rotated")


def test_ctrl_c(pairs):
    pairs.start_and_hold()
    for command in pairs.commands:
        command.process.send_signal(signal.SIGINT)
    pairs.expect("interrupted")


@pytest.mark.long
def test_an_api_server_that_goes_away(pairs, cluster):
    cluster.configure(timeouts={"api": "1s"})
    pairs.start_and_hold()
    cluster.plane.apiserver.stop()
    pairs.expect("api_unreachable", clean=False)
    pairs.start()
    for command in pairs.commands:
        result = command.wait()
        assert (result.code, "did not answer" in result.stderr) == (3, True)

    # Nothing could be deleted then, so the next command does it.
    cluster.plane.apiserver.start()
    cluster.plane.restart_controllers()
    cluster.configure()
    cluster.kubelet.faults.clear()
    pairs.start()
    assert [command.wait().code for command in pairs.commands] == [0, 0]
    cluster.wait_until_clean()
