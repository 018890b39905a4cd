"""The shipped install on a shared control plane, without the scheduler's own pod."""

from canary.cluster.identity import SCHEDULER_DEPLOYMENT
from canary.cluster.paths import path_of
from canary.config.site import Config
from tests.support.install import SCHEDULER_ACCOUNT, install
from tests.support.objects import NAMESPACE, SITE, TENANTS
from tests.support.servers import wait_for


class Installation:
    """`kubeconfig` and `api` have the rights of the scheduler's service account."""

    def __init__(self, plane):
        self.plane = plane
        plane.api.create(path_of("Namespace"), {"metadata": {"name": TENANTS}})
        self._default = Config.model_validate(SITE)
        self._objects = ()
        self.apply(self._default)
        account = path_of("ServiceAccount", "default", namespace=TENANTS)
        wait_for(lambda: plane.api.find(account), "the tenants' service account")
        self.kubeconfig = plane.service_account_kubeconfig(NAMESPACE, SCHEDULER_ACCOUNT)
        self.api = plane.connect(self.kubeconfig)

    def apply(self, config):
        self._applied = config
        self._objects = install(self.plane, config, self._objects)
        deployment = path_of("Deployment", SCHEDULER_DEPLOYMENT, namespace=NAMESPACE)
        self.plane.api.patch(deployment, {"spec": {"replicas": 0}})

    def restore(self):
        if self._applied != self._default:
            self.apply(self._default)
