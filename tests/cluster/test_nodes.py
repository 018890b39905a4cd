import pytest

from canary.cluster.nodes import node_selector, read_node
from canary.cluster.tenants import Holding, claim_holdings, pod_holdings, with_tenants
from canary.config.site import Config
from canary.errors import ConfigError
from tests.support.objects import (
    NAMESPACE,
    POOL,
    PRODUCT,
    SITE,
    allocation,
    container,
    gpu_node,
    tenant_pod,
)

CONFIG = Config.model_validate(SITE)


def with_pool(**changes):
    return Config.model_validate(SITE | {"pools": [POOL | changes]})


def node(config=CONFIG, **options):
    raw = gpu_node("n1", **options)
    raw["metadata"] |= {"uid": "u1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    return read_node(config, raw)


def taint(key, effect="NoSchedule", value=""):
    return {"key": key, "effect": effect, "value": value}


@pytest.mark.parametrize(
    ("options", "obstacle"),
    [
        ({}, None),
        ({"cordoned": True, "taints": [taint("node.kubernetes.io/unschedulable")]}, None),
        ({"taints": [taint("nccl-canary/fault")]}, None),
        ({"taints": [taint("nvidia.com/gpu", value="present")]}, None),
        ({"taints": [taint("spot", "PreferNoSchedule")]}, None),
        ({"labels": {"nvidia.com/mig.strategy": "single", "nvidia.com/gpu.replicas": "1"}}, None),
        ({"labels": {"nvidia.com/gpu-driver-upgrade-state": "upgrade-done"}}, None),
        ({"resources": {"nvidia.com/mig-1g.10gb": 0}}, None),
        ({"ready": False}, "not_ready"),
        ({"taints": [taint("node.kubernetes.io/not-ready")]}, "not_ready"),
        ({"labels": {"nvidia.com/gpu-driver-upgrade-state": "drain-required"}}, "not_ready"),
        ({"labels": {"network.nvidia.com/operator.mofed.wait": "true"}}, "not_ready"),
        ({"labels": {"nvidia.com/gpu.product": f"{PRODUCT}-SHARED"}}, "shared_gpus"),
        ({"labels": {"nvidia.com/gpu.product": f"{PRODUCT}-MIG-1g.10gb"}}, "shared_gpus"),
        ({"labels": {"nvidia.com/gpu.product": f"{PRODUCT}-MIG-1g.10gb-SHARED"}}, "shared_gpus"),
        ({"labels": {"nvidia.com/gpu.replicas": "4"}}, "shared_gpus"),
        ({"gpus": 0, "resources": {"nvidia.com/gpu.shared": 32}}, "shared_gpus"),
        ({"gpus": 7, "resources": {"nvidia.com/mig-1g.10gb": 7}}, "shared_gpus"),
        ({"gpus": 16}, "shared_gpus"),
        ({"gpus": 7}, "gpus_missing"),
        ({"gpus": None}, "gpus_missing"),
        ({"resources": {"rdma/ib": None}}, "rdma_missing"),
        ({"resources": {"rdma/ib": "1k"}}, None),
        ({"taints": [taint("team", value="a")]}, "tainted"),
        ({"taints": [taint("nccl-canary/fault", "NoExecute")]}, "tainted"),
    ],
)
def test_a_node_says_what_keeps_a_probe_off_it(options, obstacle):
    read = node(**options)
    assert read.obstacle == obstacle
    assert bool(read.obstacle_detail) == bool(obstacle)


def test_the_start_up_taint_and_the_pools_tolerations_are_tolerated():
    config = Config.model_validate(
        SITE
        | {"pools": [POOL | {"tolerations": [{"key": "team", "value": "a"}]}]}
        | {"join": {"startupTaint": "example.com/new"}}
    )
    tolerated = [taint("example.com/new", "NoExecute"), taint("team", value="a")]
    assert node(config, taints=tolerated).obstacle is None
    assert node(config, taints=[taint("team", value="b")]).obstacle == "tainted"


def test_a_node_of_another_model_is_in_no_pool():
    assert node(labels={"nvidia.com/gpu.product": "NVIDIA-H100-PCIe"}) is None
    assert node(labels={"nvidia.com/gpu.product": None}) is None


def test_a_node_with_no_cell_label_is_in_its_pools_cell():
    assert node(cell=None).cell == "h100"


def test_replicas_are_not_cards():
    assert node(gpus=32, labels={"nvidia.com/gpu.replicas": "4"}).gpus == 8


def test_the_selector_holds_only_what_all_pools_share():
    pools = [
        POOL | {"name": name, "nodeSelector": {"site": "x", "kind": name}} for name in ("a", "b")
    ]
    assert node_selector(Config.model_validate(SITE | {"pools": pools})) == "site=x"


def test_a_resource_that_is_no_quantity_is_named():
    with pytest.raises(ConfigError, match="'lots' of rdma/ib"):
        node(with_pool(resources={"rdma/ib": "lots"}))


@pytest.mark.parametrize(
    ("pod", "gpus"),
    [
        (tenant_pod("n1", 0), 0),
        (tenant_pod("n1", containers=[container(1), container(2)]), 3),
        (tenant_pod("n1", 0, initContainers=[container(4)]), 4),
        (tenant_pod("n1", 2, initContainers=[container(1)]), 2),
        (tenant_pod("n1", 2, initContainers=[container(1) | {"restartPolicy": "Always"}]), 3),
        (tenant_pod("n1", containers=[container(1, resource="nvidia.com/mig-1g.10gb")]), 1),
        (tenant_pod("n1") | {"status": {"phase": "Succeeded"}}, 0),
        (tenant_pod("n1", bound=False), 0),
        (tenant_pod("n1", labels={"nccl-canary/job": "lookalike"}), 8),
    ],
)
def test_a_pod_holds_the_gpus_that_the_scheduler_counts(pod, gpus):
    assert pod_holdings(CONFIG, pod) == ((Holding("n1", gpus),) if gpus else ())


def test_our_own_probe_is_no_tenant():
    pod = tenant_pod("n1", labels={"nccl-canary/job": "rail-1"})
    pod["metadata"]["namespace"] = NAMESPACE
    assert pod_holdings(CONFIG, pod) == ()


def test_a_node_promised_to_a_pending_tenant_is_busy():
    pod = tenant_pod("n1", bound=False) | {"status": {"nominatedNodeName": "n1"}}
    read = with_tenants(node(), pod_holdings(CONFIG, pod))
    assert (read.obstacle, read.gpus_allocated) == ("busy", 0)


def test_a_tenant_does_not_hide_a_missing_gpu():
    read = with_tenants(node(gpus=7), [Holding("n1", 2)])
    assert (read.obstacle, read.gpus_allocated) == ("gpus_missing", 2)


@pytest.mark.parametrize(
    ("status", "holdings"),
    [
        ({}, ()),
        (allocation("n1", 2), (Holding("n1", 2),)),
        (allocation("n1", pool="elsewhere"), (Holding("n1", 1),)),
        (allocation("n1", driver="dra.net"), ()),
        (allocation("n1", adminAccess=True), ()),
    ],
)
def test_only_an_allocated_claim_on_gpus_holds_a_node(status, holdings):
    assert claim_holdings(CONFIG, {"status": status}) == holdings
