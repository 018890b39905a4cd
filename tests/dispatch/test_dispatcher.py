"""The queue from request to stored run, on simulated hardware and both databases."""

import signal
from dataclasses import replace
from datetime import timedelta

import pytest

from canary.dispatch.dispatcher import Dispatcher
from canary.dispatch.foreground import Errand, probe_now
from canary.errors import ClusterError, StoreError
from canary.launch.simulator.cluster import SimulatedCluster
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.jobs import Request, Trigger
from canary.model.runs import RAIL, SIMULATED_MARK, Source, Target
from canary.probes.kinds import targets_of
from canary.store import findings, jobs, logs, queue, runs, settings
from tests.support.simulated import IMAGE, h100_config, h100_nodes


@pytest.fixture
def world(db_url, make_site, clock):
    def make(count, config=None, simulated=True, **hardware):
        site = make_site(db_url, config or h100_config(), simulated)
        return site, SimulatedCluster(h100_nodes(count), SimulatedHardware(**hardware), clock)

    return make


def rail_a(cluster):
    return {node.name: (Target(node.name, RAIL, "a"),) for node in cluster.members}


def enqueue(site, targets, trigger=Trigger.NIGHTLY):
    now = site.clock.now()
    asked = [Request(n, trigger, t, now, now + timedelta(hours=4), "b") for n, t in targets.items()]
    with site.store.write() as connection:
        return queue.enqueue(connection, asked, Source.SIMULATED)


def conclusions(result):
    return {request.node: request.verdict for request in result.requests}


def assert_nothing_left(site, cluster):
    assert not cluster.existing()
    with site.store.read() as connection:
        assert not jobs.locks(connection)
        assert not queue.open_requests(connection, Source.SIMULATED)


def test_a_sweep_stores_every_table_with_its_context(world):
    site, cluster = world(5)
    every = {node.name: targets_of(site.config.pools[0], node.name) for node in cluster.members}
    result = probe_now(site, cluster, cluster, Errand(every), poll_s=15)
    assert result.verdict == "pass"
    measured = {Target(node, r.probe, r.rail) for r in result.runs for node in r.nodes}
    assert measured == {target for targets in every.values() for target in targets}
    assert_nothing_left(site, cluster)

    run = next(run for run in result.runs if run.rail == "g")
    with site.store.read() as connection:
        (detail,) = runs.details(connection, [run.id])
        log = logs.text_of(connection, detail.log_id)
    assert [row.size_bytes for row in detail.rows] == [1 << n for n in (10, 15, 20, 25, 30)]
    assert f"{detail.rows[-1].in_place.busbw:.2f}" in log
    assert log.startswith(SIMULATED_MARK)
    assert detail.command["env"]["NCCL_IB_HCA"] == "=mlx5_10:1"
    assert (run.image, run.states[0].boot_id, run.states[0].driver) == (IMAGE, "boot-1", "570.86")


def test_a_slow_port_fails_and_its_first_partner_is_cleared(world):
    site, cluster = world(6, speeds={("n3", "mlx5_0"): 0.5})
    result = probe_now(site, cluster, cluster, Errand(rail_a(cluster)), poll_s=15)
    assert conclusions(result) == {f"n{n}": "fail" if n == 3 else "pass" for n in range(1, 7)}
    with site.store.read() as connection:
        assert [(f.nodes, f.rail) for f in findings.open_findings(connection)] == [(("n3",), "a")]


def test_a_busy_node_is_untested_and_keeps_the_whole_from_passing(world):
    site, cluster = world(3)
    cluster.members[2] = replace(cluster.members[2], obstacle="busy")
    result = probe_now(site, cluster, cluster, Errand(rail_a(cluster)), poll_s=15)
    assert conclusions(result) == {"n1": "pass", "n2": "pass", "n3": "unknown"}
    assert result.verdict == "unknown"
    assert all("n3" not in run.nodes for run in result.runs)


def test_dispatchers_that_replace_each_other_at_every_step_finish_all_once(world, clock):
    site, cluster = world(4)
    assert enqueue(site, rail_a(cluster)) == 4
    assert enqueue(site, rail_a(cluster)) == 0
    settled, stored = [], []
    for _ in range(6):
        tick = Dispatcher(site, cluster, cluster).tick()
        settled += (request.node for request in tick.settled)
        stored += tick.runs
        clock.sleep(10)
    assert sorted(settled) == ["n1", "n2", "n3", "n4"]
    assert len(stored) == 2
    assert_nothing_left(site, cluster)


def test_a_result_that_two_processes_collect_is_stored_once(world, clock):
    site, cluster = world(2)
    enqueue(site, rail_a(cluster))

    class Overtaken(SimulatedCluster):
        def poll(self, polled):
            outcomes = cluster.poll(polled)
            Dispatcher(site, cluster, cluster).tick()
            return outcomes

    Dispatcher(site, cluster, cluster).tick()
    clock.sleep(20)
    late = Dispatcher(site, cluster, Overtaken([], cluster.hardware, clock)).tick()
    assert late.runs == []
    with site.store.read() as connection:
        assert len(runs.search(connection, runs.RunFilter())) == 1


def test_ctrl_c_ends_the_jobs_as_interrupted(world):
    site, cluster = world(2)

    def interrupt(tick):
        if tick.launched:
            signal.raise_signal(signal.SIGINT)

    result = probe_now(site, cluster, cluster, Errand(rail_a(cluster)), interrupt)
    assert result.verdict == "unknown"
    assert [run.judgement.reasons for run in result.runs] == [("interrupted",)]
    assert_nothing_left(site, cluster)


def test_an_unreachable_cluster_ends_in_time_and_the_next_command_cleans_up(world, clock):
    site, cluster = world(2)
    began, poll = clock.now(), cluster.poll

    def unreachable(_jobs):
        raise ClusterError("no answer")

    cluster.poll = unreachable
    result = probe_now(site, cluster, cluster, Errand(rail_a(cluster)))
    assert {request.reasons for request in result.requests} == {("api_unreachable",)}
    assert clock.now() - began < 2 * site.config.timeouts.api
    cluster.poll = poll
    assert probe_now(site, cluster, cluster, Errand(rail_a(cluster)), poll_s=15).verdict == "pass"
    assert_nothing_left(site, cluster)


def test_nothing_is_launched_while_paused(world):
    site, cluster = world(2)
    with site.store.write() as connection:
        settings.put(connection, settings.PAUSED, {"by": "someone"})
    result = probe_now(site, cluster, cluster, Errand(rail_a(cluster)))
    assert ({r.reasons for r in result.requests}, list(result.runs)) == ({("paused",)}, [])


def test_a_clock_that_jumps_back_does_not_launch_for_ever(world, clock):
    site, cluster = world(2)
    enqueue(site, rail_a(cluster))
    clock.sleep(-120)
    dispatcher, launched = Dispatcher(site, cluster, cluster), []
    for _ in range(20):
        launched += dispatcher.tick().launched
        clock.sleep(15)
    assert len(launched) == 1
    assert_nothing_left(site, cluster)


def test_simulated_runs_never_enter_a_real_store(world):
    site, cluster = world(2, simulated=False)
    with pytest.raises(StoreError, match="Simulated and real"):
        probe_now(site, cluster, cluster, Errand(rail_a(cluster)), poll_s=15)
    with site.store.read() as connection:
        assert not runs.search(connection, runs.RunFilter())
