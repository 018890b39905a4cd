"""Joins, reboots and the start-up taint on the real API server, one step at a time."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from canary.cluster.arrivals import read_arrival
from canary.cluster.control import KubernetesControl
from canary.cluster.inventory import ClusterFleet
from canary.cluster.paths import path_of
from canary.dispatch.dispatcher import Dispatcher
from canary.enforce.admission import Admission
from canary.launch.simulator.cluster import SimulatedCluster
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.control import FleetView
from canary.model.findings import Event, EventKind
from canary.model.jobs import Trigger
from canary.model.runs import NVLINK, RAIL, Source, Verdict
from canary.store import events, queue
from canary.triggers.joins import JoinWatcher
from tests.support.objects import POOL, PRODUCT
from tests.support.scheduling import all_requests, open_findings
from tests.support.serving import HELD, STARTUP_TAINT

DRIVER = "nvidia.com/cuda.driver-version.full"


class Steps:
    """Each step is taken by a process that has just started. The GPUs are stood in for."""

    def __init__(self, cluster, make_site):
        self.cluster, self._make_site = cluster, make_site
        self.configure()
        self.clock = self.site.clock
        self.clock.sleep((datetime.now(UTC) - self.clock.now()).total_seconds())

    def configure(self, **settings):
        config = self.cluster.configure(join={"startupTaint": STARTUP_TAINT}, **settings)
        self.site = self._make_site(self.cluster.db, config)

    def view(self):
        api, config = self.cluster.api, self.site.config
        members = {node.name: node for node in ClusterFleet(api, config).nodes()}
        raw = {each["metadata"]["name"]: each for each in api.items(path_of("Node"))}
        others = (read_arrival(config, raw[name]) for name in raw.keys() - members.keys())
        return FleetView(members, {node.name: node for node in others if node}, frozenset(raw))

    def step(self, minutes=0, view=None):
        self.clock.sleep(1 + 60 * minutes)
        view = view or self.view()
        control = KubernetesControl(self.cluster.api, self.site.config)
        JoinWatcher(self.site, control).notice(view)
        Admission(self.site, control).advance(view)

    def requests(self):
        return all_requests(self.site.store)

    def asked(self):
        return [(request.node, request.trigger) for request in self.requests()]

    def conclude(self, verdict, *reasons):
        last = self.requests()[-1]
        if verdict is Verdict.PASS:  # Only runs are proof.
            played = SimulatedCluster(self.view().members.values(), SimulatedHardware(), self.clock)
            played.source = Source.KUBERNETES
            dispatcher = Dispatcher(self.site, played, played, last.batch)
            while dispatcher.tick().active:
                self.clock.sleep(15)
            assert self.requests()[-1].verdict is verdict
            return
        with self.site.store.write() as connection:
            assert queue.finish(connection, last.id, verdict, reasons, self.clock.now())

    def happened(self):
        with self.site.store.read() as connection:
            return [(event.node, event.kind) for event in events.search(connection)]

    def findings(self):
        return open_findings(self.site.store)


@pytest.fixture
def steps(cluster, make_site):
    cluster.add_nodes("old")
    steps = Steps(cluster, make_site)
    steps.step()
    return steps


def test_a_first_start_a_restart_and_a_new_pool_are_no_joins(steps, cluster):
    other = {"nvidia.com/gpu.product": "NVIDIA-H200"}
    cluster.add_nodes("h200", labels=other)
    steps.step()
    steps.configure(pools=[POOL, POOL | {"name": "h200", "nodeSelector": other}])
    steps.step(60)
    assert (steps.asked(), steps.happened(), steps.findings()) == ([], [], [])


def test_a_new_node_and_a_new_uid_are_tested_on_nvlink_and_every_rail(steps, cluster):
    cluster.delete_node("old")
    cluster.add_nodes("old", "new")
    steps.step()
    steps.step()
    assert sorted(steps.asked()) == [("new", Trigger.JOIN), ("old", Trigger.JOIN)]
    targets = [(target.probe, target.rail) for target in steps.requests()[0].targets]
    assert targets == [(NVLINK, ""), *((RAIL, rail) for rail in "abcdefgh")]


def test_a_join_waits_for_gpus_rdma_and_labels_and_says_what_is_late(steps, cluster):
    late = {"nvidia.com/gpu.product": None, "example.com/cell": None}
    cluster.add_nodes(
        "new", gpus=0, resources={"rdma/ib": 0}, labels=late | {"nvidia.com/gpu.present": "true"}
    )
    steps.step()
    steps.step(29)
    assert steps.findings() == []

    def offer(name, amount):
        return {"status": {"capacity": {name: amount}, "allocatable": {name: amount}}}

    for lack, remedy in (
        ("nvidia.com/gpu.product", {"metadata": {"labels": {"nvidia.com/gpu.product": PRODUCT}}}),
        ("0 of 8 nvidia.com/gpu", offer("nvidia.com/gpu", "8")),
        ("0 rdma/ib", offer("rdma/ib", "1")),
        ("example.com/cell", {"metadata": {"labels": {"example.com/cell": "c1"}}}),
    ):
        steps.step(1)
        (finding,) = steps.findings()
        assert (finding.cause, finding.nodes, steps.asked()) == ("not_testable", ("new",), [])
        assert lack in finding.summary
        cluster.patch_node("new", **remedy)
    steps.step()
    assert (steps.findings(), steps.asked()) == ([], [("new", Trigger.JOIN)])


def test_the_finding_of_a_node_that_never_became_testable_goes_with_it(steps, cluster):
    cluster.add_nodes("new", gpus=7)
    steps.step()
    steps.step(31)
    assert len(steps.findings()) == 1
    cluster.delete_node("new")
    steps.step()
    assert steps.findings() == []


def test_a_reboot_or_a_new_driver_asks_for_a_retest_and_a_lapsed_label_does_not(steps, cluster):
    for label, value in ((DRIVER, "570.86.15"), ("nvidia.com/gpu.product", PRODUCT)):
        for now in (None, value):
            cluster.patch_node("old", metadata={"labels": {label: now}})
            steps.step()
    assert steps.asked() == []
    cluster.patch_node("old", status={"nodeInfo": {"bootID": "second"}})
    steps.step()
    cluster.patch_node("old", metadata={"labels": {DRIVER: "580.65.06"}})
    steps.step()
    assert steps.happened() == [("old", EventKind.REBOOT), ("old", EventKind.DRIVER_CHANGE)]
    assert steps.asked() == [("old", Trigger.CHANGE)] * 2
    assert [request.reasons for request in steps.requests()] == [("superseded",), ()]


def test_a_replica_with_an_old_view_undoes_nothing(steps, cluster):
    old_view = steps.view()
    cluster.patch_node("old", status={"nodeInfo": {"bootID": "second"}})
    cluster.add_nodes("new")
    steps.step()
    steps.step(view=old_view)
    steps.step()
    assert sorted(steps.asked()) == [("new", Trigger.JOIN), ("old", Trigger.CHANGE)]


def test_a_pass_that_a_crash_left_unused_lifts_our_taint_and_no_other(steps, cluster):
    cluster.add_nodes("new", taints=[*HELD, {"key": "nvidia.com/gpu", "effect": "NoSchedule"}])
    steps.step()
    steps.step()
    assert STARTUP_TAINT in cluster.taints("new")
    steps.conclude(Verdict.PASS)
    steps.step()
    assert cluster.taints("new") == {"nvidia.com/gpu"}
    steps.step(120)
    assert len(steps.asked()) == 1


def test_a_node_that_has_the_taint_at_the_first_start_is_tested(cluster, make_site):
    cluster.add_nodes("held", taints=HELD)
    steps = Steps(cluster, make_site)
    steps.step()
    assert steps.asked() == [("held", Trigger.JOIN)]


def test_without_a_pass_the_taint_stays_and_the_test_is_repeated_ever_less_often(steps, cluster):
    cluster.add_nodes("new", taints=HELD)
    steps.step()
    steps.step(40)
    steps.conclude(Verdict.UNKNOWN, "image_pull")
    steps.step(39)
    (finding,) = steps.findings()
    assert finding.cause == "untested" and "image" in finding.summary
    assert len(steps.asked()) == 1
    steps.step(2)
    steps.conclude(Verdict.FAIL, "below_floor")
    steps.step()
    assert STARTUP_TAINT in cluster.taints("new")

    repaired = replace(steps.requests()[-1], batch="gate", trigger=Trigger.RETURN_TO_SERVICE)
    with steps.site.store.write() as connection:
        queue.enqueue(connection, [repaired], Source.KUBERNETES)
    steps.conclude(Verdict.PASS)
    steps.step()
    assert (cluster.taints("new"), steps.findings()) == (set(), [])


@pytest.mark.parametrize("since", ["flap", "reboot that our watch has not shown"])
def test_a_pass_that_no_longer_holds_lifts_nothing(steps, cluster, since):
    cluster.add_nodes("new", taints=HELD)
    steps.step()
    steps.conclude(Verdict.PASS)
    view = steps.view()
    if since == "flap":
        with steps.site.store.write() as connection:
            at = steps.clock.now() + timedelta(seconds=1)
            events.add(connection, Event(EventKind.FLAP, at, "new", "a"))
    else:
        cluster.patch_node("new", status={"nodeInfo": {"bootID": "second"}})
    steps.step(view=view)
    assert STARTUP_TAINT in cluster.taints("new")
