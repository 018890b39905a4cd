"""`canary init` against a real API server."""

import re

import pytest

from canary.config.reading import parse_settings
from canary.config.site import Config
from tests.support.hosts import Host, plain_host
from tests.support.objects import PRODUCT, SITE

PRODUCT_LABEL = "nvidia.com/gpu.product"
TYPE = "node.kubernetes.io/instance-type"


@pytest.fixture(autouse=True)
def _kubeconfig(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))


@pytest.fixture
def init(cli):
    def run():
        answer = cli("init", "--json")
        assert answer.code == 0, answer.err
        gaps = {gap["key"]: gap for gap in answer.json["gaps"]}
        return parse_settings(answer.json["config"], Config, "the draft"), gaps

    return run


def test_a_draft_is_refused_until_it_is_filled_in_and_then_runs(cluster, canary, cli):
    cluster.add_nodes("n1", "n2")
    draft = cli("init")
    cluster.config_path.write_text(draft.out)

    assert "image: its digest" in draft.err
    for command in (["manifests"], ["doctor"], ["run"], ["run", "--dry-run"]):
        refused = cli(*command, "--config", cluster.config_path)
        assert (refused.code, refused.out) == (2, "")
        assert "FILL-IN at image, schedulerImage." in refused.err

    text = re.sub(r"(?m)^image: .*", f"image: {SITE['image']}", draft.out)
    cluster.config_path.write_text(text.replace("FILL-IN", "3" * 64))
    tree = plain_host(cluster.hardware.hcas)
    cluster.kubelet.hosts = dict.fromkeys(("n1", "n2"), Host(cluster.folder / "host", tree))
    assert canary("run", "--rail", "a").code == 0


def test_it_reads_what_nodes_tell_and_marks_the_rest(cluster, init):
    dedicated = {"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}
    cluster.add_nodes("n1", "n2", taints=[dedicated])
    cluster.add_nodes("lost-one", gpus=7, taints=[dedicated])
    sliced = {PRODUCT_LABEL: f"{PRODUCT}-SHARED"}
    cluster.add_nodes("sliced", gpus=32, labels=sliced, taints=[dedicated])
    cluster.add_nodes("cpu", gpus=None, labels={PRODUCT_LABEL: None})

    config, gaps = init()

    (pool,) = config.pools
    assert (pool.sku, pool.gpus, pool.resources) == ("h100-sxm", 8, {"rdma/ib": "1"})
    assert pool.node_selector == {PRODUCT_LABEL: PRODUCT}
    assert (config.labels.cell, config.labels.leaf) == ("example.com/cell", "example.com/leaf")
    assert (config.runtime_class, config.enforce, pool.tolerations) == ("nvidia", False, ())
    assert re.search("lost-one.*sliced", gaps["pools[0].gpus"]["note"])
    assert {"pools[0].fabric", "pools[0].tolerations", "prometheus"} < gaps.keys()
    required = [key for key, gap in gaps.items() if gap["required"]]
    assert required == ["image", "schedulerImage"]


def test_unlike_nodes_become_pools_of_their_own(cluster, init):
    efa = {"rdma/ib": None, "vpc.amazonaws.com/efa": 32}
    no_rdma = {"rdma/ib": None}
    amd = {PRODUCT_LABEL: None, "amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}
    plain = {"cell": None, "leaf": None}
    cluster.add_nodes("big", labels={TYPE: "p5.48xlarge"}, resources=efa, **plain)
    cluster.add_nodes("small", gpus=1, labels={TYPE: "p5.4xlarge"}, resources=no_rdma, **plain)
    cluster.add_nodes("amd", gpus=None, labels=amd, resources={"amd.com/gpu": 8}, **plain)
    cluster.add_nodes("new", labels={PRODUCT_LABEL: "1e3"}, **plain)
    cluster.add_nodes("bare", labels={PRODUCT_LABEL: None}, **plain)

    config, gaps = init()

    big, small, amd, new, bare = config.pools
    assert (big.fabric, big.nics, big.node_selector[TYPE]) == ("efa100", 32, "p5.48xlarge")
    assert (small.gpus, small.has_network) == (1, False)
    assert "WILL NOT BE TESTED" in gaps["pools[1].fabric"]["note"]
    assert (amd.sku, amd.gpu_resource) == ("mi300x", "amd.com/gpu")
    assert (new.node_selector, new.sku) == ({PRODUCT_LABEL: "1e3"}, "FILL-IN")
    assert bare.node_selector == {"label": "FILL-IN"}
    assert config.labels.cell is config.labels.leaf is None


def test_a_cluster_without_gpus_gives_no_draft(cli):
    answer = cli("init")

    assert (answer.code, answer.out) == (3, "")
    assert "device plugin" in answer.err
