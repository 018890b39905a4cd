"""The first process of the test cluster's namespaces: network, control plane, DNS and nodes.

Nothing here is ever stopped in order. When this process is killed, the kernel removes all of it.
"""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

from tests.nodes.cgroups import joining, make_child, own_cgroups
from tests.nodes.images import PAUSE
from tests.support.controlplane import ControlPlane, kubernetes_bin
from tests.support.postgres import postgres_server
from tests.support.servers import Server, conda_bin, debian_bin, run

NODES = ("n1", "n2", "n3")
_BRIDGE = "10.77.0.1"
# The address of the Service `kubernetes`, so that pods reach it with no kube-proxy.
_API = "10.79.0.1"
_EVERYWHERE = "10.76.0.0/14"
_RUNTIME = [
    *("containerd", "containernetworking-plugins", "runc", "libseccomp2"),
    *("iproute2", "libbpf1", "libcap2", "libelf1", "libmnl0"),
]


def runtime_root():
    return debian_bin(_RUNTIME).parents[1]


def tool_environment():
    """Fetches the programs, which must happen outside: there is no route out of the cluster."""
    root = runtime_root()
    programs = [root / "usr/bin", root / "usr/sbin", root / "bin", kubernetes_bin()]
    programs += [conda_bin(["coredns"]), "/usr/sbin", "/usr/bin", "/sbin", "/bin"]
    libraries = [*root.glob("usr/lib/*-linux-gnu"), *root.glob("lib/*-linux-gnu")]
    return {
        "PATH": ":".join(map(str, programs)),
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
    }


def _ip(commands, *options):
    run(["ip", *options, "-batch", "-"], input="\n".join(commands) + "\n")


def _wire():
    _ip(
        [
            "link set lo up",
            "link add cluster type bridge",
            f"address add {_BRIDGE}/24 dev cluster",
            f"address add {_API}/32 dev cluster",
            "link set cluster up",
        ]
    )
    for number, name in enumerate(NODES, 1):
        _ip(
            [
                f"netns add {name}",
                f"link add {name} type veth peer name eth0 netns {name}",
                f"link set dev {name} master cluster up",
                f"route add 10.78.{number}.0/24 via 10.77.0.1{number}",
            ]
        )
        others = [other for other in range(1, len(NODES) + 1) if other != number]
        _ip(
            [
                "link set lo up",
                f"address add 10.77.0.1{number}/24 dev eth0",
                "link set eth0 up",
                f"route add {_API}/32 via {_BRIDGE}",
                *(f"route add 10.78.{other}.0/24 via 10.77.0.1{other}" for other in others),
            ],
            *("-netns", name),
        )
        run(
            ["nsenter", f"--net=/run/netns/{name}", "tee", "/proc/sys/net/ipv4/ip_forward"],
            input="1",
        )


def _containerd_config(folder):
    return f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # it writes to /opt
[grpc]
  address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{PAUSE}"
  restrict_oom_score_adj = true  # root may lack CAP_SYS_RESOURCE
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "{runtime_root()}/usr/lib/cni"
    conf_dir = "{folder}/cni"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
    runtime_type = "io.containerd.runc.v2"
"""


def _network_config(number):
    addresses = {
        "type": "host-local",
        "subnet": f"10.78.{number}.0/24",
        "routes": [{"dst": _EVERYWHERE}],
    }
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}


def _kubelet_config(folder, address, plane):
    signals = ("memory.available", "nodefs.available", "nodefs.inodesFree", "imagefs.available")
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": address,
        "readOnlyPort": 0,
        "healthzPort": 0,
        "authentication": {"x509": {"clientCAFile": str(plane.ca)}},
        "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "enforceNodeAllocatable": [],
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "maxOpenFiles": 20000,
        "makeIPTablesUtilChains": False,
        "evictionHard": dict.fromkeys(signals, "0%"),
        "imageGCHighThresholdPercent": 100,
        "volumePluginDir": str(folder / "flex"),
        "clusterDNS": [_BRIDGE],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "nodeStatusUpdateFrequency": "2s",
    }


def _node(plane, number, name):
    folder, address = plane.folder / name, f"10.77.0.1{number}"
    for part in ("log", "cni", "cgroups"):
        (folder / part).mkdir(parents=True)
    (folder / "containerd.toml").write_text(_containerd_config(folder))
    (folder / "cni/pods.conflist").write_text(json.dumps(_network_config(number)))
    (folder / "kubelet.json").write_text(json.dumps(_kubelet_config(folder, address, plane)))
    shutil.copy(plane.kubeconfig(f"system:node:{name}"), folder / "kubeconfig")
    for hierarchy, parent in own_cgroups().items():
        (folder / "cgroups" / hierarchy).symlink_to(make_child(parent, name))
    argv = [
        *joining((folder / "cgroups").iterdir()),
        *("nsenter", f"--net=/run/netns/{name}"),
        *("unshare", "--cgroup", "--pid", "--mount", "--uts", "--ipc", "--fork", "--kill-child"),
        *("--mount-proc", "--propagation=private"),
        *("bash", Path(__file__).with_name("node.sh"), folder, name, address),
    ]
    return Server(argv, folder / "kubelet.log")


def _dns(plane):
    corefile = plane.folder / "Corefile"
    corefile.write_text(
        f".:53 {{\n bind {_BRIDGE}\n kubernetes cluster.local in-addr.arpa {{\n"
        f"  kubeconfig {plane.admin_kubeconfig} test\n }}\n}}\n"
    )
    return Server(["coredns", "-conf", corefile], plane.folder / "coredns.log")


def main(folder):
    if os.getpid() != 1:
        sys.exit("This changes mounts and links, so it runs only in namespaces of its own.")
    run(["mount", "--no-mtab", "-t", "tmpfs", "tmpfs", "/run"])
    _wire()
    users = {f"system:node:{name}": "system:nodes" for name in NODES}
    plane = ControlPlane(folder, _API, 443, users, qps=None)
    nodes = [_node(plane, number, name) for number, name in enumerate(NODES, 1)]
    for server in (plane.etcd, plane.apiserver, *nodes, plane.scheduler, _dns(plane)):
        server.start()
    plane.controllers.start()
    for name, node in zip(NODES, nodes, strict=True):
        node.wait_until(lambda name=name: plane.http.get(f"/api/v1/nodes/{name}").is_success)
    rules = folder / "pg_hba.conf"
    rules.write_text(f"host all all 127.0.0.1/32 trust\nhost all all {_EVERYWHERE} trust\n")
    with postgres_server(listen_addresses="*", hba_file=rules) as postgres:
        url = postgres.new_database().replace("127.0.0.1", _BRIDGE)
        (folder / "postgres.url").write_text(url)
        (folder / "ready").touch()
        signal.pause()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
