"""What an install gains for turns: the CronJob that lifts overdue holds, and each pool's image."""

from canary.cluster.taints import probe_tolerations
from canary.config.pools import Pool
from canary.config.site import Config
from canary.install.source import Object, find, read_folder
from canary.launch.kubernetes.objects import ACCOUNT, POOL_LABEL, PRIORITY_CLASS

IMAGE_ROLE = "nccl-canary-image"


def turn_objects(config: Config) -> list[Object]:
    takes_turns, pull = config.access.mode == "turn", config.access.pull_image
    objects = _releaser(config) if takes_turns else []
    if takes_turns if pull is None else pull:
        objects += (_image_keeper(config, pool) for pool in config.pools)
    return objects


def _releaser(config: Config) -> list[Object]:
    objects, options = read_folder("options/turns"), config.install
    pod = find(objects, "CronJob")["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    pod["containers"][0]["image"] = config.scheduler_image
    if options.image_pull_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in options.image_pull_secrets]
    if options.scheduler_egress is not None:
        find(objects, "NetworkPolicy")["spec"]["egress"] = list(options.scheduler_egress)
    return objects


def _image_keeper(config: Config, pool: Pool) -> Object:
    """A sleeping pod with no GPU, so that no probe pulls the image and the kubelet keeps it."""
    labels = {"role": IMAGE_ROLE, POOL_LABEL: pool.name}
    small = {"cpu": "10m", "memory": "32Mi"}
    container = {
        "name": "image",
        "image": config.image_of(pool),
        "command": ["sleep", "infinity"],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "resources": {"requests": small, "limits": small | {"cpu": "100m"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    pod: Object = {
        "serviceAccountName": ACCOUNT,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "priorityClassName": PRIORITY_CLASS,
        "terminationGracePeriodSeconds": 1,
        "nodeSelector": dict(pool.node_selector),
        "tolerations": probe_tolerations(config, pool),
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    if runtime_class := config.runtime_class_of(pool):
        pod["runtimeClassName"] = runtime_class
    if pool.image_pull_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in pool.image_pull_secrets]
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": f"{IMAGE_ROLE}-{pool.name}", "namespace": config.namespace},
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"rollingUpdate": {"maxUnavailable": "25%"}},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
