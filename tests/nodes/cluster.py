"""A cluster of real kubelets in namespaces of its own, reached only through its commands."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.nodes.cgroups import capped_subtrees, joining, own_cgroups
from tests.nodes.images import probe_image
from tests.nodes.inside import NODES, runtime_root, tool_environment
from tests.support.controlplane import kubernetes_bin
from tests.support.postgres import postgres_bin
from tests.support.servers import Server, cache_dir, run, wait_for

PRODUCT = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
_DEVICES = {"nvidia.com/gpu": "8", "rdma/ib": "1"}


class Cluster:
    def __init__(self, folder, pid, image):
        self.folder = folder
        self.image = image
        self.admin_kubeconfig = folder / "admin.kubeconfig"
        self.postgres_url = (folder / "postgres.url").read_text()
        self._pid = pid

    def inside(self, *argv):
        """A command line that runs on the cluster's network."""
        return ["nsenter", f"--target={self._pid}", "--net", *map(str, argv)]

    def kubectl_argv(self, *arguments):
        options = [f"--kubeconfig={self.admin_kubeconfig}", f"--cache-dir={self.folder}/kube"]
        return self.inside(kubernetes_bin() / "kubectl", *options, *arguments)

    def kubectl(self, *arguments, stdin=""):
        return run(self.kubectl_argv(*arguments), input=stdin)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", "--output=json", *arguments))

    def apply(self, *objects):
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(listing))

    def succeeds(self, *arguments):
        done = subprocess.run(self.kubectl_argv(*arguments), capture_output=True, check=False)
        return done.returncode == 0

    def load(self, image, node):
        """Puts an image on a node, as a pull would."""
        base = f"--base-name={image.repository}"
        self._ctr(node, "images", "import", "--digests", base, image.archive)

    def kill(self, pod):
        """Ends a pod's container behind the kubelet's back, as the OOM killer would."""
        container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
        self._ctr(pod["spec"]["nodeName"], "tasks", "kill", "--signal=SIGKILL", container)

    def _ctr(self, node, *arguments):
        socket = f"--address={self.folder}/{node}/containerd.sock"
        run([runtime_root() / "usr/bin/ctr", socket, "--namespace=k8s.io", *arguments])

    def _equip(self, node):
        """Does what a device plugin and feature discovery would."""
        self.load(self.image, node)
        self.kubectl("patch", "node", node, "-p", json.dumps({"metadata": {"labels": PRODUCT}}))
        capacity = json.dumps({"status": {"capacity": _DEVICES}})
        self.kubectl("patch", "node", node, "--subresource=status", "-p", capacity)

        def usable():
            found = self.get("node", node)
            offered = found["status"]["allocatable"]
            return _DEVICES.items() <= offered.items() and not found["spec"].get("taints")

        wait_for(usable, f"{node} to be ready (see {self.folder / node})", interval=0.5)


def _check_machine():
    if os.getuid() != 0:
        raise RuntimeError("Real kubelets need root.")
    if "memory" not in own_cgroups():
        raise RuntimeError("Real kubelets are confined with cgroup v1, which this machine lacks.")
    permitted = subprocess.run(["unshare", "--net", "--mount", "true"], check=False)
    if permitted.returncode:
        raise RuntimeError("This machine does not let root make namespaces.")


@contextmanager
def real_cluster():
    _check_machine()
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        # The processes die with this one in any case, but folders and cgroups need removing.
        usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, usual)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="canary-nodes-")))
        folder.chmod(0o711)  # PostgreSQL's folder lies inside, and belongs to another user
        image = pool.submit(probe_image, folder)
        postgres_bin()
        environment = tool_environment()
        environment |= {"TMPDIR": str(folder), "CANARY_TEST_CACHE": str(cache_dir())}
        argv = [
            *joining(stack.enter_context(capped_subtrees())),
            *("unshare", "--net", "--pid", "--mount", "--uts", "--ipc", "--fork", "--kill-child"),
            *("--mount-proc", "--propagation=private"),
            *(sys.executable, "-m", "tests.nodes.inside", folder),
        ]
        holder = Server(
            argv,
            folder / "inside.log",
            ready=(folder / "ready").exists,
            env=environment,
            cwd=Path(__file__).parents[2],
        )
        cluster = Cluster(folder, stack.enter_context(holder).process.pid, image.result())
        list(pool.map(cluster._equip, NODES))
        runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
        cluster.apply(runtime | {"metadata": {"name": "nvidia"}})
        yield cluster
