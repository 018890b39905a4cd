"""Made-up GPU nodes and their tenants, as Kubernetes objects, and the site that they fit."""

import uuid

NAMESPACE = "gpu-observability"
TENANTS = "tenants"
PRODUCT = "NVIDIA-H100-80GB-HBM3"
_HCAS = (0, 1, 2, 3, 4, 5, 10, 11)

POOL = {
    "name": "h100",
    "nodeSelector": {"nvidia.com/gpu.product": PRODUCT},
    "sku": "h100-sxm",
    "gpus": 8,
    "fabric": "ib400",
    "resources": {"rdma/ib": 1},
    "rails": {
        rail: {"hca": f"mlx5_{hca}", "gpu": gpu}
        for gpu, (rail, hca) in enumerate(zip("abcdefgh", _HCAS, strict=True))
    },
}
SITE = {
    "namespace": NAMESPACE,
    "image": "registry.example.com/nccl-tests@sha256:" + "1" * 64,
    "schedulerImage": "registry.example.com/nccl-canary@sha256:" + "3" * 64,
    "labels": {"cell": "example.com/cell", "leaf": "example.com/leaf"},
    "pools": [POOL],
}


def gpu_node(
    name,
    *,
    cell="c1",
    leaf="l1",
    gpus=8,
    labels=None,
    resources=None,
    taints=(),
    cordoned=False,
    ready=True,
    kubelet_port=1,
):
    """A node of POOL. A label or a resource given as None is left out."""
    labels = {
        "kubernetes.io/hostname": name,
        "nvidia.com/gpu.product": PRODUCT,
        "nvidia.com/cuda.driver-version.full": "570.86.15",
        "example.com/cell": cell,
        "example.com/leaf": leaf,
        **(labels or {}),
    }
    resources = {"cpu": 96, "memory": "1Ti", "pods": 110, "nvidia.com/gpu": gpus, "rdma/ib": 1} | (
        resources or {}
    )
    offered = {key: str(value) for key, value in resources.items() if value is not None}
    return {
        "metadata": {"name": name, "labels": {k: v for k, v in labels.items() if v is not None}},
        "spec": {"taints": list(taints), "unschedulable": cordoned},
        "status": {
            "capacity": offered,
            "allocatable": offered,
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
            "nodeInfo": {"bootID": str(uuid.uuid4()), "kernelVersion": "6.8.0"},
        },
    }


def container(gpus, name="train", resource="nvidia.com/gpu"):
    limits = {resource: str(gpus)} if gpus else {}
    return {"name": name, "image": "example.com/train", "resources": {"limits": limits}}


def tenant_pod(node, gpus=8, *, name=None, labels=None, bound=True, **spec):
    """Unless `bound`, it goes through the scheduler, and so may preempt a probe."""
    place = {"nodeName": node} if bound else {"nodeSelector": {"kubernetes.io/hostname": node}}
    return {
        "metadata": {
            "name": name or f"tenant-{uuid.uuid4().hex[:8]}",
            "namespace": TENANTS,
            "labels": labels or {},
        },
        "spec": {"containers": [container(gpus)], **place, **spec},
    }


def gpu_claim(name, gpus=1):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": gpus}}
    return {
        "metadata": {"name": name, "namespace": TENANTS},
        "spec": {"devices": {"requests": [request]}},
    }


def allocation(node, gpus=1, driver="gpu.nvidia.com", **result):
    """The status of a claim whose devices are on `node`."""
    results = [
        {"request": "gpu", "driver": driver, "pool": node, "device": f"gpu-{index}", **result}
        for index in range(gpus)
    ]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {
        "allocation": {
            "devices": {"results": results},
            "nodeSelector": {"nodeSelectorTerms": [term]},
        }
    }
