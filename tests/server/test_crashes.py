"""Whatever dies, every request is completed exactly once. CANARY_TEST_KILLS=50 runs it in full."""

import os
import random
import signal
import time
from collections import Counter

import pytest
from sqlalchemy import select

from canary.model.runs import Verdict
from canary.store import jobs, runs
from canary.store.schema.queue import jobs as jobs_table
from tests.support.kubelet import Fault
from tests.support.postgres import postgres_server
from tests.support.scheduling import TWO_RAILS, all_requests
from tests.support.serving import HELD, NO_NIGHTS, STARTUP_TAINT, Scheduler, store_of

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("CANARY_TEST_KILLS", "4"))
SEED = int(os.environ.get("CANARY_TEST_SEED", "1"))
# An event in the log, or a state of a Job in the store.
_STEPS = ("join", "requested", "planned", "launched", "collected", "collected", "settled")


def prepare(cluster):
    cluster.configure(pool=TWO_RAILS, nightly=NO_NIGHTS, join={"startupTaint": STARTUP_TAINT})
    cluster.install()
    cluster.add_nodes("old")


def unfinished(store):
    query = select(jobs_table.c.name, jobs_table.c.state).where(jobs_table.c.state != "done")
    with store.read() as connection:
        return {tuple(row) for row in connection.execute(query)}


def assert_each_was_served_once(cluster, scheduler, names):
    with store_of(cluster) as store:

        def is_finished():
            return not unfinished(store) and not any(cluster.taints(name) for name in names)

        scheduler.wait_for(is_finished, "every node to be let in")
        cluster.wait_until_clean()
        served = sorted((request.node, request.verdict) for request in all_requests(store))
        with store.read() as connection:
            stored = runs.search(connection, runs.RunFilter())
            job_names = set(connection.scalars(select(jobs_table.c.name)))
            assert jobs.locks(connection) == {}
    assert served == [(name, Verdict.PASS) for name in sorted(names)]
    # Each probe that the kubelet ran is in the store, with each of its tables once, and no other.
    ran = {job.name: job for job in cluster.kubelet.launched}
    assert ran.keys() == job_names
    measured = Counter((frozenset(j.nodes), m.rail) for j in ran.values() for m in j.measurements)
    assert Counter((frozenset(run.nodes), run.rail) for run in stored) == measured
    assert {run.verdict for run in stored} == {Verdict.PASS}
    assert all(measured[frozenset([name]), ""] == 1 for name in names)


@pytest.mark.long
def test_sigkill_at_random_points_loses_and_repeats_nothing(cluster):
    prepare(cluster)
    chance, names, interrupted = random.Random(SEED), [], Counter()
    Scheduler(cluster).ready().kill()
    with store_of(cluster) as store:
        for kill in range(KILLS):
            names.append(f"new{kill}")
            cluster.add_nodes(names[-1], taints=HELD)
            # Each step takes milliseconds, so a random delay after one lands inside the next.
            step, delay = chance.choice(_STEPS), chance.choice([0, 0.02, 0.3]) * chance.random()
            left_over, scheduler = unfinished(store), Scheduler(cluster)
            give_up_at = time.monotonic() + 120
            while not (
                any(f'"event": "{e}"' in scheduler.command.stderr for e in (step, "settled"))
                or step in {state for _, state in unfinished(store) - left_over}
            ):
                assert scheduler.process.poll() is None, scheduler.command.stderr
                assert time.monotonic() < give_up_at, scheduler.command.stderr
                time.sleep(0.005)
            time.sleep(delay)
            scheduler.kill()
            interrupted.update({state for _, state in unfinished(store)} or ["no Job"])
    print(f"{KILLS} kills left Jobs in these states: {dict(interrupted)}")
    assert_each_was_served_once(cluster, Scheduler(cluster), names)


@pytest.mark.long
def test_replicas_on_postgresql_bear_a_frozen_one_and_a_restart_of_the_database(cluster):
    with postgres_server() as postgres:
        cluster.db = postgres.new_database()
        prepare(cluster)
        sleeper, other = Scheduler(cluster), Scheduler(cluster)
        sleeper.ready(), other.ready()
        cluster.kubelet.faults["a"] = Fault.NEVER_ENDS
        cluster.add_nodes("a", "b", taints=HELD)
        other.wait_for(lambda: "a" in cluster.kubelet.running(), "a probe to run")

        sleeper.process.send_signal(signal.SIGSTOP)
        cluster.kubelet.faults.clear()
        cluster.add_nodes("c", taints=HELD)
        other.wait_for(lambda: not any(map(cluster.taints, "abc")), "the other to do the work")
        sleeper.process.send_signal(signal.SIGCONT)

        cluster.kubelet.faults["d"] = Fault.NEVER_ENDS
        cluster.add_nodes("d", taints=HELD)
        other.wait_for(lambda: "d" in cluster.kubelet.running(), "a probe to run")
        postgres.stop()
        other.wait_for(lambda: not other.is_ready(), "the outage to show")
        assert other.metric("heartbeat_timestamp_seconds") and other.get("/healthz").is_success
        other.kill()
        cluster.kubelet.faults.clear()
        cluster.add_nodes("e", taints=HELD)
        postgres.start()
        assert_each_was_served_once(cluster, sleeper, "abcde")
        sleeper.kill()
