"""Probes and the scheduler under a real API server's quotas and LimitRanges."""

from canary.cluster.paths import path_of
from canary.install.manifests import install_objects
from canary.install.source import find
from tests.support.objects import NAMESPACE
from tests.support.servers import wait_for


def add_quota(cluster, **hard):
    cluster.create("ResourceQuota", "room", NAMESPACE, spec={"hard": hard})
    path = path_of("ResourceQuota", "room", namespace=NAMESPACE)
    wait_for(lambda: cluster.api.get(path)["status"].get("used"), "the quota")


def test_pairs_take_turns_in_a_quota_with_room_for_one_and_a_half(cluster, canary, monkeypatch):
    cluster.add_nodes("n1", "n2", "n3", "n4")
    add_quota(cluster, **{"requests.nvidia.com/gpu": "24", "limits.cpu": "1k"})
    defaults = {"type": "Container", "default": {"cpu": "2", "memory": "2Gi"}}
    cluster.create("LimitRange", "small", NAMESPACE, spec={"limits": [defaults]})
    seen, start = [], cluster.kubelet._start

    def note(played):
        seen.append((len(cluster.probes()), played.pod["spec"]["containers"][0]["resources"]))
        start(played)

    monkeypatch.setattr(cluster.kubelet, "_start", note)

    assert canary("run", "--rail", "a").code == 0
    assert [jobs for jobs, _ in seen] == [1] * 4
    assert {(r["limits"]["cpu"], r["limits"]["memory"]) for _, r in seen} == {("32", "40Gi")}


def test_a_quota_on_limits_admits_the_scheduler(cluster):
    add_quota(cluster, **{"limits.cpu": "1", "limits.memory": "2Gi"})
    config = cluster.configure(install={"schedulerResources": {"limits": {"cpu": 1}}})
    pod = find(install_objects(config), "Deployment")["spec"]["template"]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "1"}
    pod["metadata"] |= {"name": "scheduler", "ownerReferences": [owner]}

    made = cluster.api.create(path_of("Pod", namespace=NAMESPACE), pod, dry_run=True)

    assert made["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "1", "memory": "2Gi"}
