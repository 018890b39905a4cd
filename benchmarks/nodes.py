"""How long probes keep GPUs from tenants, on real kubelets. Needs root, as tests/nodes does.

Three nodes and their control plane share this machine. The stand-in for all_reduce_perf returns at
once, so the whole of a hold is counted as overhead, the start of MPI included.

Hold: from a watch's first sight of a pair's pod on a node to its sight of the last one ended,
during `canary run`. The image is on the nodes, and DNS has no cache.

Wait: from just before `kubectl apply` of a tenant's pod that wants a node's GPUs to the first
command in its container, with a probe measuring there and, for comparison, on the idle node.
"""

import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from tests.nodes.cluster import real_cluster
from tests.nodes.operating import PROBE_PODS, Operator, tenant
from tests.support.servers import spawn, wait_for

REPEATS = 5
PAIR = ("--node", "n1", "--node", "n2")


def hold_s(operator, *selection):
    fields = '{.type} {.object.metadata.name} {.object.status.phase} {.object.spec.nodeName}{"\\n"}'
    watch = ("get", *PROBE_PODS, "--watch", "--output-watch-events", f"--output=jsonpath={fields}")
    placed, ended = {}, {}

    def follow(lines):
        for line in lines:
            change, pod, phase, *node = line.split()
            if node:
                placed.setdefault(pod, time.monotonic())
            if change == "DELETED" or phase in ("Succeeded", "Failed"):
                ended.setdefault(pod, time.monotonic())

    argv = operator.cluster.kubectl_argv(*watch)
    with spawn(argv, stdout=subprocess.PIPE, text=True) as watcher:
        follower = threading.Thread(target=follow, args=[watcher.stdout])
        follower.start()
        try:
            answer = operator.canary("run", *selection, *PAIR)
            wait_for(lambda: not operator.leftovers(), "the pods to go", interval=0.5)
        finally:
            watcher.kill()
            follower.join()
    assert answer.code == 0 and len(placed) == len(ended) == 2, answer
    return max(ended.values()) - min(placed.values())


def wait_s(cluster, node):
    began = time.time()
    cluster.apply(tenant(cluster, node))
    cluster.kubectl("wait", "pod/tenant", "--for=condition=Ready", "--timeout=120s")
    started = float(wait_for(lambda: cluster.kubectl("logs", "tenant"), "the tenant's first line"))
    cluster.kubectl("delete", "pod/tenant")
    return started - began


def wait_for_probe_s(operator):
    operator.configure(pool={"env": {"STAND_IN_SECONDS": "100"}})
    with operator.started("run", "--rail", "a", *PAIR):
        waited = wait_s(operator.cluster, operator.measuring_worker()["spec"]["nodeName"])
    operator.clear()
    return waited


def main():
    with real_cluster() as cluster, tempfile.TemporaryDirectory() as folder:

        def fresh():
            return Operator(cluster, Path(tempfile.mkdtemp(dir=folder)))

        fresh().install()
        for what, target, measure in [
            ("hold, one rail", "under 10 s", lambda: hold_s(fresh(), "--rail", "a")),
            ("hold, eight rails", "under 10 s", lambda: hold_s(fresh(), "--probe", "rail")),
            ("tenant's wait, preempting", "under 5 s", lambda: wait_for_probe_s(fresh())),
            ("tenant's wait, idle node", "none", lambda: wait_s(cluster, "n1")),
        ]:
            seconds = [measure() for _ in range(REPEATS)]
            print(
                f"{what:28} median {statistics.median(seconds):4.1f} s, "
                f"worst of {REPEATS} {max(seconds):4.1f} s   target: {target}",
                flush=True,
            )


if __name__ == "__main__":
    main()
