"""Installs the product on a test control plane, with what a GPU cluster has already."""

from canary.cluster.paths import path_of
from canary.config.site import Config
from tests.support.objects import NAMESPACE, SITE, TENANTS
from tests.support.servers import wait_for


class Installation:
    """`kubeconfig` and `api` have the rights of the scheduler's service account."""

    def __init__(self, plane):
        self.plane = plane
        plane.api.create(path_of("Namespace"), {"metadata": {"name": TENANTS}})
        runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        plane.api.create(path_of("RuntimeClass"), runtime)
        self._default = Config.model_validate(SITE)
        self.apply(self._default)
        account = path_of("ServiceAccount", "default", namespace=TENANTS)
        wait_for(lambda: plane.api.find(account), "the tenants' service account")
        self.kubeconfig = plane.admin_kubeconfig
        self.api = plane.connect(self.kubeconfig)

    def apply(self, config):
        level = {"pod-security.kubernetes.io/enforce": "restricted"}
        api = self.plane.api
        if not api.find(path_of("Namespace", NAMESPACE)):
            api.create(path_of("Namespace"), {"metadata": {"name": NAMESPACE, "labels": level}})
            named = {"metadata": {"name": "nccl-canary"}}
            api.create(path_of("ServiceAccount", namespace=NAMESPACE), named)
            api.create(path_of("PriorityClass"), named | {"value": -1, "preemptionPolicy": "Never"})
        self._applied = config

    def restore(self):
        if self._applied != self._default:
            self.apply(self._default)
