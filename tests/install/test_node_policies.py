"""What the scheduler may do to a node, and who may uncordon one."""

import pytest

from canary.cluster.control import PASSED_CORDON
from canary.cluster.errors import ForbiddenError
from canary.cluster.paths import path_of
from canary.config.site import Config
from tests.support.objects import PRODUCT, SITE, gpu_node
from tests.support.servers import wait_for

STARTUP = {"key": "example.com/untested", "effect": "NoExecute"}
FOREIGN = {"key": "example.com/repair", "value": "a", "effect": "NoSchedule"}
OURS = {"key": "nccl-canary/fault", "value": "port", "effect": "NoSchedule"}
TURN = {"key": "nccl-canary/turn", "effect": "NoSchedule"}
CORDON = "node.kubernetes.io/unschedulable"
SETTINGS = {
    "join": {"startupTaint": STARTUP["key"]},
    "install": {"uncordonGate": True, "uncordonExempt": ["upgrader"]},
}


def metadata(**fields):
    return {"metadata": fields}


def taints(*entries):
    return {"spec": {"taints": list(entries)}}


RULES = {
    "our label": (metadata(labels={"nccl-canary/quarantine": "true"}), None),
    "our annotation": (metadata(annotations={"nccl-canary/verdict": "pass"}), None),
    "removing our annotation": (metadata(annotations={"nccl-canary/reason": None}), None),
    "our taint": (taints(STARTUP, FOREIGN, OURS), None),
    "lifting the start-up taint": (taints(FOREIGN), None),
    "a hold": (taints(STARTUP, FOREIGN, TURN | {"value": "1790000000"}), None),
    "a hold with no deadline": (taints(STARTUP, FOREIGN, TURN), "its deadline"),
    "an unknown taint of ours": (taints(STARTUP, FOREIGN, OURS | {"key": "nccl-canary/a"}), "only"),
    "a cordon": ({"spec": {"unschedulable": True}}, None),
    "a new label": (metadata(labels={"team": "a"}), "only labels and annotations"),
    "a look-alike label": (metadata(labels={"nccl-canary.io/a": "b"}), "only labels"),
    "a changed label": (metadata(labels={"example.com/cell": "c2"}), "only labels"),
    "a removed label": (metadata(labels={"example.com/cell": None}), "only labels"),
    "a new annotation": (metadata(annotations={"team": "a"}), "only labels and annotations"),
    "a removed annotation": (metadata(annotations={"owner": None}), "only labels"),
    "all annotations removed": (metadata(annotations=None), "only labels"),
    "a new taint": (taints(STARTUP, FOREIGN, FOREIGN | {"key": "b"}), "only taints"),
    "a changed taint": (taints(STARTUP, FOREIGN | {"value": "b"}), "only taints"),
    "a removed taint": (taints(STARTUP), "only taints"),
    "all taints removed": (taints(), "only taints"),
    "our taint evicting": (taints(STARTUP, FOREIGN, OURS | {"effect": "NoExecute"}), "NoExecute"),
    "a second evicting start-up taint": (taints(STARTUP | {"value": "b"}, FOREIGN), "NoExecute"),
    "a provider id": ({"spec": {"providerID": "cloud://a"}}, "nothing else"),
    "a finalizer": (metadata(finalizers=["example.com/stay"]), "nothing else"),
    "an owner": (
        metadata(ownerReferences=[{"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "1"}]),
        "nothing else",
    ),
}


@pytest.fixture(scope="class")
def guarded(installation):
    """One install and one set of nodes serve a class's tests."""
    installation.apply(Config.model_validate(SITE | SETTINGS))
    api = installation.plane.api
    for name, product in {
        "gpu": PRODUCT,
        "upgraded": PRODUCT,
        "sliced": f"{PRODUCT}-SHARED",
        "split": f"{PRODUCT}-MIG-1g.10gb",
        "split-and-sliced": f"{PRODUCT}-MIG-1g.10gb-SHARED",
        "other": f"{PRODUCT}-NVL",
        "cpu": None,
    }.items():
        node = gpu_node(name, labels={"nvidia.com/gpu.product": product}, taints=[STARTUP, FOREIGN])
        node["metadata"]["annotations"] = {"owner": "a", "nccl-canary/reason": "b"}
        api.create(path_of("Node"), node)
    wait_for(lambda: all(len(node["spec"]["taints"]) == 2 for node in api.items(path_of("Node"))))
    yield installation
    api.delete(path_of("Node"))
    installation.restore()


def refusal(api, node, patch, *, dry_run=True):
    try:
        api.patch(path_of("Node", node), patch, dry_run=dry_run)
    except ForbiddenError as error:
        return error.message
    return ""


def cordon(plane, node):
    """Returns the cordon's stamp."""
    plane.api.patch(path_of("Node", node), {"spec": {"unschedulable": True}})
    return wait_for(lambda: stamp(plane, node), "the cordon's taint")


def stamp(plane, node):
    held = plane.api.get(path_of("Node", node))["spec"]["taints"]
    return next((taint["timeAdded"] for taint in held if taint["key"] == CORDON), None)


def uncordon(annotations=None):
    return {"metadata": {"annotations": annotations or {}}, "spec": {"unschedulable": False}}


class TestWithTheGate:
    @pytest.mark.parametrize("case", RULES)
    def test_the_scheduler_changes_only_what_is_ours(self, guarded, case):
        patch, refused_for = RULES[case]

        message = refusal(guarded.api, "gpu", patch)

        assert refused_for in message if refused_for else message == ""
        assert refusal(guarded.plane.api, "gpu", patch) == ""

    def test_the_scheduler_changes_only_nodes_of_its_pools(self, guarded):
        patch = RULES["our annotation"][0]

        for node in ("sliced", "split", "split-and-sliced"):
            assert refusal(guarded.api, node, patch) == ""
        for node in ("other", "cpu"):
            assert "only the nodes of its pools" in refusal(guarded.api, node, patch)

    def test_a_pass_opens_only_the_cordon_during_which_it_was_earned(self, guarded):
        plane = guarded.plane
        first = cordon(plane, "gpu")
        assert "`canary gate node gpu --uncordon`" in plane.kubectl("uncordon", "gpu").stderr
        assert refusal(plane.api, "gpu", uncordon({PASSED_CORDON: "true"}))
        assert refusal(guarded.api, "gpu", uncordon({PASSED_CORDON: first})) == ""

        guarded.api.patch(path_of("Node", "gpu"), metadata(annotations={PASSED_CORDON: first}))
        assert "uncordoned" in plane.kubectl("uncordon", "gpu").stdout

        def cordoned_in_a_later_second():
            wait_for(lambda: not stamp(plane, "gpu"), "the taint to go")
            if cordon(plane, "gpu") != first:
                return True
            plane.api.patch(path_of("Node", "gpu"), uncordon())
            return False

        wait_for(cordoned_in_a_later_second, interval=0.3)
        assert "during this cordon" in refusal(plane.api, "gpu", uncordon())

    def test_the_break_glass_works_once_for_each_reason(self, guarded):
        plane, key = guarded.plane, "nccl-canary/uncordon-override"
        cordon(plane, "sliced")
        assert refusal(plane.api, "sliced", uncordon({key: ""}))

        assert refusal(plane.api, "sliced", uncordon({key: "outage 1"}), dry_run=False) == ""

        cordon(plane, "sliced")
        assert refusal(plane.api, "sliced", uncordon())
        assert refusal(plane.api, "sliced", uncordon({key: "outage 1"}))
        assert refusal(plane.api, "sliced", uncordon({key: "outage 2"})) == ""

    def test_nodes_outside_the_pools_uncordon_freely(self, guarded):
        cordon(guarded.plane, "cpu")

        assert refusal(guarded.plane.api, "cpu", uncordon()) == ""

    def test_an_exempt_user_uncordons_freely(self, guarded):
        cordon(guarded.plane, "upgraded")

        def uncordon_as(user):
            identity = ("--as", user, "--as-group", "system:masters")
            return guarded.plane.kubectl("uncordon", "upgraded", *identity)

        assert "during this cordon" in uncordon_as("someone").stderr
        assert "uncordoned" in uncordon_as("upgrader").stdout


def test_by_default_anyone_uncordons(cluster):
    cluster.add_nodes("n1", cordoned=True)

    assert refusal(cluster.api, "n1", uncordon()) == ""


def test_kubectl_uncordons_a_node_once_it_has_passed_its_gate(cluster, canary):
    cluster.configure(install={"uncordonGate": True})
    cluster.install()
    cluster.add_nodes("n1", "n2")
    cluster.patch_node("n1", spec={"taints": [OURS]})
    cordon(cluster.plane, "n1")
    assert "forbidden" in cluster.plane.kubectl("uncordon", "n1").stderr

    assert canary("gate", "node", "n1").code == 0

    cluster.plane.kubectl("uncordon", "n1")
    assert not cluster.node("n1")["spec"].get("unschedulable")
