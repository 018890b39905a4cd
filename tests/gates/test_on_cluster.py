"""Both gates and acting on nodes, through the command on the real control plane."""

import json
from base64 import b64encode
from dataclasses import replace
from pathlib import Path

import pytest
from sqlalchemy import select

from canary.cluster.control import PASSED_CORDON, REASON, VERDICT, KubernetesControl
from canary.cluster.inventory import ClusterFleet
from canary.cluster.paths import path_of
from canary.enforce.acting import act
from canary.findings.waivers import standing
from canary.model.findings import Finding, Kind, Origin
from canary.model.nodes import FAULT_TAINT, Taint
from canary.store import findings
from canary.store.schema.drift import drift_checks
from tests.support.kubelet import Fault
from tests.support.objects import POOL
from tests.support.servers import wait_for
from tests.support.serving import store_of

TWO_RAILS = {"rails": {rail: POOL["rails"][rail] for rail in "ab"}}
CORDON = "node.kubernetes.io/unschedulable"
STARTUP = "example.com/untested"
FOREIGN = {"key": "example.com/spot", "value": "yes", "effect": "PreferNoSchedule"}


@pytest.fixture(autouse=True)
def _steady_hardware(cluster):
    cluster.hardware.noise = cluster.hardware.port_spread = 0.001
    cluster.configure(pool=TWO_RAILS)


def annotations(cluster, name):
    return cluster.node(name)["metadata"].get("annotations", {})


def is_cordoned(cluster, name):
    return cluster.node(name)["spec"].get("unschedulable", False)


def cordon(cluster, name):
    cluster.patch_node(name, spec={"unschedulable": True})
    wait_for(lambda: CORDON in cluster.taints(name), "the cordon's taint")


def our_events(cluster, name):
    found = cluster.api.items(path_of("Event", namespace="default"))
    return sorted(
        event["reason"]
        for event in found
        if event["involvedObject"]["name"] == name and event["reason"].startswith("Canary")
    )


def codes(answer):
    return {reason["code"] for reason in answer.json["reasons"]}


def test_a_new_cell_of_tainted_nodes_goes_from_no_history_through_a_repair_to_open(cluster):
    cluster.configure(pool=TWO_RAILS, join={"startupTaint": STARTUP})
    cluster.install()
    tainted = [{"key": STARTUP, "effect": "NoSchedule"}]
    cluster.add_nodes("n1", "n2", "n3", "n4", leaf="l1", taints=tainted)
    cluster.add_nodes("n5", "n6", "n7", "n8", leaf="l2", taints=tainted)
    cluster.hardware.speeds["n3", "mlx5_1"] = 0.5

    unknown = cluster.canary("gate", "cell", "c1", "--json")
    assert (unknown.code, codes(unknown)) == (3, {"untested", "no_baseline"})
    assert cluster.kubelet.launched == []

    closed = cluster.canary("gate", "cell", "c1", "--run", "--json")
    assert closed.code == 1
    assert [(r["node"], r["rail"]) for r in closed.json["reasons"] if r["closes"]] == [("n3", "b")]
    assert annotations(cluster, "n3")[VERDICT] == "fail"
    assert FAULT_TAINT not in cluster.taints("n3")

    cluster.hardware.speeds.clear()
    repaired = cluster.canary("gate", "cell", "c1", "--run", "--json")
    assert (repaired.code, codes(repaired)) == (3, {"no_baseline"})
    assert our_events(cluster, "n3") == ["CanaryFailed", "CanaryPassed"]
    for baseline in cluster.canary("baseline", "propose", "--json").json["baselines"]:
        cluster.canary("baseline", "approve", str(baseline["id"]), "--by", "ops", "--reason", "new")

    opened = cluster.canary("gate", "cell", "c1", "--json")
    assert (opened.code, opened.json["reasons"]) == (0, [])
    assert cluster.canary("gate", "cell", "c2").code == 3
    cluster.wait_until_clean()


def stored_drift_check(cluster):
    with store_of(cluster) as store, store.read() as connection:
        return connection.scalar(select(drift_checks.c.watermark))


def test_a_run_leaves_the_gate_no_drift_to_work_out(cluster):
    cluster.add_nodes("n1", "n2")
    assert cluster.canary("run").code == 0
    prepared = stored_drift_check(cluster)
    assert codes(cluster.canary("gate", "cell", "c1", "--json")) == {"no_baseline"}
    assert prepared and stored_drift_check(cluster) == prepared


def test_a_gate_logs_in_through_a_plugin_and_leaves_no_credential_behind(cluster, tmp_path):
    cluster.add_nodes("n1", "n2")
    kubeconfig = json.loads(cluster.kubeconfig.read_text())
    server, user = kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]
    # The client writes each certificate or key that a kubeconfig holds to a file.
    authority = Path(server.pop("certificate-authority")).read_bytes()
    server["certificate-authority-data"] = b64encode(authority).decode()
    version, temporary = "client.authentication.k8s.io/v1", tmp_path / "temporary"
    temporary.mkdir()

    def gate(token):
        answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
        user["user"] = {
            "exec": {"apiVersion": version, "command": "echo", "args": [json.dumps(answer)]}
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        variables = {"KUBECONFIG": tmp_path / "kubeconfig", "TMPDIR": temporary}
        return cluster.canary("gate", "cell", "c1", "--json", **variables)

    assert codes(gate(user["user"]["token"])) == {"untested", "no_baseline"}
    refused = gate("expired").json["reasons"][0]
    assert refused["code"] == "no_inventory"
    assert "answered 401: Unauthorized. Log in again" in refused["message"]
    assert not list(temporary.iterdir())


def test_a_bad_node_is_tainted_and_refused_and_returns_after_its_repair(cluster):
    cluster.configure(pool=TWO_RAILS, enforce=True)
    cluster.install()
    cluster.add_nodes("n1", taints=[FOREIGN])
    cluster.add_nodes("n2", "n3", "n4", leaf="l2")
    cluster.hardware.speeds["n1", "mlx5_0"] = 0.5
    cordon(cluster, "n1")

    closed = cluster.canary("gate", "node", "n1", "--uncordon", "--json")
    assert (closed.code, closed.json["reasons"][0]["rail"]) == (1, "a")
    assert cluster.taints("n1") == {FOREIGN["key"], CORDON, FAULT_TAINT}
    assert PASSED_CORDON not in annotations(cluster, "n1")
    assert all(cluster.taints(name) == set() for name in ("n2", "n3", "n4"))

    cluster.hardware.speeds.clear()
    opened = cluster.canary("gate", "node", "n1", "--uncordon", "--json")
    assert opened.code == 0
    assert min(opened.json["evidence"]) > max(closed.json["evidence"])
    assert not is_cordoned(cluster, "n1")
    wait_for(lambda: cluster.node("n1")["spec"]["taints"] == [FOREIGN], "only the foreign taint")
    assert annotations(cluster, "n1")[VERDICT] == "pass"


def test_with_no_idle_partner_the_node_gate_is_unknown_at_its_deadline_or_waits_for_one(cluster):
    cluster.add_nodes("n1", "n2")
    cordon(cluster, "n1")
    tenant = cluster.add_tenant("n2")
    unknown = cluster.canary("gate", "node", "n1", "--uncordon", "--timeout", "8s", "--json")
    assert (unknown.code, codes(unknown)) == (3, {"no_partner"})
    assert is_cordoned(cluster, "n1")

    waiting = cluster.start("gate", "node", "n1", "--json")
    wait_for(lambda: "an idle partner" in waiting.stderr, "the gate to wait")
    cluster.remove_tenant(tenant)
    assert waiting.wait().code == 0
    assert is_cordoned(cluster, "n1")
    (taint,) = cluster.node("n1")["spec"]["taints"]
    assert annotations(cluster, "n1")[PASSED_CORDON] == taint["timeAdded"]


def test_a_node_that_reboots_during_its_gate_is_not_uncordoned(cluster):
    cluster.add_nodes("n1", "n2")
    cordon(cluster, "n1")
    cluster.kubelet.faults["n1"] = Fault.NEVER_ENDS
    gate = cluster.start("gate", "node", "n1", "--uncordon", "--json")
    wait_for(lambda: "n1" in cluster.kubelet.running(), "the probe")
    cluster.patch_node("n1", status={"nodeInfo": {"bootID": "another"}})
    cluster.kubelet.faults.clear()

    answer = gate.wait()
    assert (answer.code, codes(answer)) == (3, {"node_changed"})
    assert is_cordoned(cluster, "n1")


def accuse(site, kind, *nodes, origin=Origin.RUNS):
    finding = Finding(
        kind,
        origin,
        "slow",
        "c1",
        nodes,
        "a",
        "It is slow.",
        "Mend it.",
        site.clock.now(),
        nodes[0],
    )
    with site.store.write() as connection:
        return findings.save(connection, finding)


def test_the_breaker_stops_tainting_and_shared_causes_taint_nobody(cluster, make_site):
    site = make_site(cluster.db, cluster.configure(enforce=True))
    cluster.install()
    names = ("n1", "n2", "n3", "n4", "n5")
    cluster.add_nodes(*names)

    def tainted_after_acting():
        control = KubernetesControl(cluster.scheduler_api, site.config)
        act(site, control, ClusterFleet(cluster.api, site.config).nodes())
        return [name for name in names if FAULT_TAINT in cluster.taints(name)]

    accuse(site, Kind.LEAF, "n3", "n4", "n5")
    accuse(site, Kind.PATH, "n3", "n4")
    accuse(site, Kind.NODE, "n5", origin=Origin.JOIN)
    assert tainted_after_acting() == []

    first, _ = accuse(site, Kind.PORT, "n2"), accuse(site, Kind.PORT, "n1")
    assert tainted_after_acting() == tainted_after_acting() == ["n2"]
    assert [f.nodes for f in standing(site) if f.origin is Origin.BREAKER] == [("n1",)]
    assert "It is slow." in annotations(cluster, "n1")[REASON]
    assert our_events(cluster, "n2") == ["CanaryFailed", "CanaryTainted"]

    with site.store.write() as connection:
        findings.close(connection, first.id, site.clock.now(), "recovered")
    assert tainted_after_acting() == ["n1"]
    assert VERDICT not in annotations(cluster, "n2")
    assert [f for f in standing(site) if f.origin is Origin.BREAKER] == []


def test_a_taint_that_another_writer_adds_between_our_read_and_our_write_survives(cluster):
    cluster.add_nodes("n1")
    theirs = []
    ours = Taint(FAULT_TAINT, "true", "NoSchedule")

    def change(node):
        if len(theirs) < 2:
            theirs.append(FOREIGN | {"key": f"example.com/t{len(theirs)}"})
            cluster.patch_node("n1", spec={"taints": theirs})
        return replace(node.marks, holds={FAULT_TAINT})

    KubernetesControl(cluster.scheduler_api, cluster.config).edit("n1", change)
    assert len(theirs) == 2
    assert cluster.node("n1")["spec"]["taints"] == [*theirs, ours._asdict()]


def test_a_node_that_loses_a_label_holds_the_gate_until_it_is_deleted(cluster, canary):
    cluster.install()
    cluster.add_nodes("n1", "n2", "n3")
    assert canary("gate", "cell", "c1").code == 3

    def strays():
        reasons = canary("gate", "cell", "c1", "--json").json["reasons"]
        return {reason["node"] for reason in reasons if reason["code"] == "labels_lost"}

    (cell_label,) = (k for k, v in cluster.node("n2")["metadata"]["labels"].items() if v == "c1")
    cluster.patch_node("n1", metadata={"labels": dict.fromkeys(POOL["nodeSelector"])})
    cluster.patch_node("n2", metadata={"labels": {cell_label: None}})
    assert strays() == {"n1", "n2"}
    cluster.api.delete(path_of("Node", "n1"))
    cluster.patch_node("n2", metadata={"labels": {cell_label: "c2"}})
    assert strays() == set()
