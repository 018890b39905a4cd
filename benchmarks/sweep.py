"""What `canary run` adds to the wall time of a sweep, on the real control plane.

The installed command sweeps 1,024 made-up nodes in cells of 128 with all three probes, under the
shipped RBAC and policies. Its time is the whole process: reading the fleet, planning, launching,
reading logs, judging, storing, deleting and reporting. Then the very same Jobs, with their Secrets
and Services, are submitted bare to a fresh control plane: each as soon as its nodes are free, and
timed until the last pod has ended. That side reads no log and deletes nothing.

Pods end the moment they start, which is the worst case for our share, and their logs are simulated.
The controllers keep Kubernetes' default rate limits unless --qps is given.
"""

import argparse
import resource
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress

from canary.cluster.errors import ExpiredError
from canary.cluster.paths import path_of
from canary.launch.kubernetes.objects import JOB_LABEL, probe_objects
from tests.support.cluster import Cluster
from tests.support.controlplane import control_plane
from tests.support.installation import Installation
from tests.support.kubelet import PlayedKubelet
from tests.support.postgres import postgres_server

CELL, LEAF = 128, 16


@contextmanager
def fleet(nodes, qps):
    with (
        tempfile.TemporaryDirectory() as folder,
        control_plane(qps=qps) as plane,
        PlayedKubelet(plane) as kubelet,
    ):
        cluster = Cluster(Installation(plane), kubelet, folder)
        cluster.hardware.noise = cluster.hardware.port_spread = 0.0
        for first in range(0, nodes, LEAF):
            names = (f"n{index:04}" for index in range(first, min(first + LEAF, nodes)))
            cluster.add_nodes(*names, cell=f"c{first // CELL}", leaf=f"l{first // LEAF}")
        yield cluster


def through_canary(cluster, arguments):
    """Seconds of wall time, and of the command's own CPU."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    began = time.monotonic()
    command = cluster.start("run", "--json", *arguments)
    code = command.process.wait()
    seconds = time.monotonic() - began
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if code:
        raise SystemExit(f"canary run exited {code}:\n{command.stderr[-2000:]}")
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def bare(cluster, jobs):
    api, namespace = cluster.scheduler_api, cluster.namespace
    objects = {job.name: probe_objects(cluster.config, job, "bare") for job in jobs}
    waiting, running, taken, ended = list(jobs), {}, set(), defaultdict(set)

    def submit_what_fits():
        for job in list(waiting):
            if taken.isdisjoint(job.nodes):
                waiting.remove(job)
                taken.update(job.nodes)
                running[job.name] = job
                for item in objects[job.name]:
                    api.create(path_of(item["kind"], namespace=namespace), item)

    began = time.monotonic()
    submit_what_fits()
    for pod in succeeded_pods(api, namespace):
        name = pod["metadata"]["labels"][JOB_LABEL]
        ended[name].add(pod["metadata"]["name"])
        if name in running and len(ended[name]) == len(running[name].nodes):
            taken.difference_update(running.pop(name).nodes)
            submit_what_fits()
        if not running:
            break
    return time.monotonic() - began


def succeeded_pods(api, namespace):
    """For ever, and some more than once: a watch that has fallen behind must list again."""
    path, succeeded = path_of("Pod", namespace=namespace), "status.phase=Succeeded"
    while True:
        listed = api.get(path, fieldSelector=succeeded)
        yield from listed["items"]
        version = listed["metadata"]["resourceVersion"]
        with suppress(ExpiredError):
            for event in api.watch(path, version, seconds=3600, fieldSelector=succeeded):
                if event["type"] == "ADDED":
                    yield event["object"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1024)
    parser.add_argument("--probe", action="append", default=[], help="only this probe")
    parser.add_argument("--qps", type=int, help="raise the controllers' rate limit to this")
    parser.add_argument("--postgresql", action="store_true", help="in place of SQLite")
    options = parser.parse_args()

    with fleet(options.nodes, options.qps) as cluster, ExitStack() as stack:
        if options.postgresql:
            cluster.db = stack.enter_context(postgres_server(fsync="on")).new_database()
        ours, cpu = through_canary(cluster, [f"--probe={probe}" for probe in options.probe])
        jobs = cluster.kubelet.launched
        requests = Counter(
            f"{event['verb']} {event.get('objectRef', {}).get('resource', 'discovery')}"
            for event in cluster.plane.requests()
        )
    print(f"{options.nodes} nodes, {len(jobs)} Jobs, simulated logs")
    print(f"canary run: {ours:.1f} s, with {cpu:.1f} s of CPU", flush=True)
    print("its requests:", ", ".join(f"{n} {what}" for what, n in requests.most_common()))
    with fleet(options.nodes, options.qps) as cluster:
        theirs = bare(cluster, jobs)
    print(f"submitted bare: {theirs:.1f} s")
    print(f"our share: {(ours - theirs) / theirs:+.1%} (target: under 10%)")


if __name__ == "__main__":
    main()
