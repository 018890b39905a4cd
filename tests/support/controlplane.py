"""A real Kubernetes control plane: etcd, API server, controller manager and scheduler."""

import json
import secrets
import ssl
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from kubernetes.client import Configuration
from kubernetes.config import load_kube_config

from canary.cluster.api import Api
from canary.cluster.credentials import Credentials
from tests.support.certificates import Authority
from tests.support.servers import Server, conda_bin, free_port

PACKAGES = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd"]
_USERS = {
    "admin": "system:masters",
    "system:kube-controller-manager": "",
    "system:kube-scheduler": "",
}
# Only what service accounts outside kube-system ask for, which is to say the product.
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [
        {"level": "None", "userGroups": ["system:serviceaccounts:kube-system"]},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
    ],
}


def kubernetes_bin():
    """Holds kubectl and kubelet too."""
    return conda_bin(PACKAGES)


def _flags(**values):
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


class ControlPlane:
    """`apiserver`, `controllers` and `scheduler` each have `stop()` and `start()`.

    `users` maps further user names to their group, as {"system:node:n1": "system:nodes"}.
    `qps` is the controllers' rate limit; None leaves Kubernetes' default.
    """

    def __init__(self, folder, address="127.0.0.1", port=None, users=None, qps=500):
        self.folder = Path(folder)
        self.bin = kubernetes_bin()
        self.address = address
        self.port = port or free_port(address)
        self.url = f"https://{address}:{self.port}"
        self.authority = Authority(self.folder)
        self.ca = self.authority.certificate
        self._groups = _USERS | (users or {})
        self._tokens = {user: secrets.token_hex(16) for user in self._groups}
        self._account_key = self.authority.issue("service-accounts")[1]
        self.admin_kubeconfig = self.kubeconfig("admin")
        self.http = httpx.Client(
            base_url=self.url,
            verify=ssl.create_default_context(cafile=self.ca),
            headers={"Authorization": f"Bearer {self._tokens['admin']}"},
            timeout=60,
            trust_env=False,
        )
        self._apis = []
        self.api = self.connect(self.admin_kubeconfig)
        etcd_url = f"http://127.0.0.1:{free_port()}"
        self.etcd = self._etcd(etcd_url)
        self.apiserver = self._apiserver(etcd_url)
        common = _flags(secure_port=0, leader_elect="false")
        if qps:
            common += _flags(kube_api_qps=qps, kube_api_burst=2 * qps)
        self.controllers = self._server(
            "kube-controller-manager",
            common
            + _flags(
                kubeconfig=self.kubeconfig("system:kube-controller-manager"),
                use_service_account_credentials="true",
                service_account_private_key_file=self._account_key,
                root_ca_file=self.ca,
                flex_volume_plugin_dir=self.folder / "flex",
                node_monitor_grace_period="24h",  # played nodes send no heartbeat
            ),
            ready=lambda: self._answers("/api/v1/namespaces/default/serviceaccounts/default"),
        )
        self.scheduler = self._server(
            "kube-scheduler", common + _flags(kubeconfig=self.kubeconfig("system:kube-scheduler"))
        )

    def connect(self, kubeconfig):
        """The product's own client, as that kubeconfig's user. `api` is the admin's."""
        configuration = Configuration()
        load_kube_config(str(kubeconfig), client_configuration=configuration)
        self._apis.append(Api(Credentials(configuration)))
        return self._apis[-1]

    def restart_controllers(self):
        """After an outage of the API server, this is quicker than their back-off of up to 30 s."""
        for server in (self.controllers, self.scheduler):
            server.stop()
            server.start()

    def close(self):
        for client in (self.http, *self._apis):
            client.close()

    def kubeconfig(self, user):
        """For `admin`, or one of `users`. Its context is named `test`."""
        return self._write_kubeconfig(user, self._tokens[user])

    def service_account_token(self, namespace, name):
        response = self.http.post(
            f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token",
            json={"spec": {"expirationSeconds": 86400}},
        )
        return response.raise_for_status().json()["status"]["token"]

    def service_account_kubeconfig(self, namespace, name):
        token = self.service_account_token(namespace, name)
        return self._write_kubeconfig(f"{namespace}.{name}", token)

    def kubectl(self, *arguments, stdin=None, kubeconfig=None, check=True):
        argv = [
            self.bin / "kubectl",
            *_flags(kubeconfig=kubeconfig or self.admin_kubeconfig, cache_dir=self.folder / "kube"),
            *arguments,
        ]
        done = subprocess.run(argv, input=stdin or "", capture_output=True, text=True, check=False)
        if check and done.returncode:
            raise RuntimeError(f"kubectl {arguments} failed:\n{done.stdout}{done.stderr}")
        return done

    def requests(self):
        """The audit events of every request that a service account has made so far."""
        log = self.folder / "audit.log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [json.loads(line) for line in lines]

    def _write_kubeconfig(self, user, token):
        path = self.folder / f"{user.replace(':', '-')}.kubeconfig"
        cluster = {"server": self.url, "certificate-authority": str(self.ca)}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path.write_text(json.dumps(content))
        return path

    def _server(self, name, flags, ready=None):
        return Server([self.bin / name, *flags], self.folder / f"{name}.log", ready)

    def _answers(self, path):
        try:
            return self.http.get(path).is_success
        except httpx.TransportError:
            return False

    def _etcd(self, url):
        peer = f"http://127.0.0.1:{free_port()}"
        flags = _flags(
            name="test",
            data_dir=self.folder / "etcd",
            listen_client_urls=url,
            advertise_client_urls=url,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"test={peer}",
            # Without it, a watch with no resourceVersion ends in "Too large resource version".
            experimental_watch_progress_notify_interval="250ms",
            unsafe_no_fsync="true",
            quota_backend_bytes=8 << 30,
        )
        return self._server("etcd", flags)

    def _apiserver(self, etcd_url):
        (self.folder / "tokens.csv").write_text(
            "".join(
                f"{self._tokens[user]},{user},{user}" + (f',"{group}"\n' if group else "\n")
                for user, group in self._groups.items()
            )
        )
        (self.folder / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
        certificate, key = self.authority.issue("apiserver", addresses=[self.address])
        client, client_key = self.authority.issue("kubelet-client", group="system:masters")
        flags = _flags(
            etcd_servers=etcd_url,
            bind_address=self.address,
            advertise_address=self.address,
            secure_port=self.port,
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.79.0.0/24",
            tls_cert_file=certificate,
            tls_private_key_file=key,
            client_ca_file=self.ca,
            token_auth_file=self.folder / "tokens.csv",
            authorization_mode="Node,RBAC",
            enable_admission_plugins="NodeRestriction",
            allow_privileged="true",
            service_account_issuer=self.url,
            service_account_key_file=self._account_key,
            service_account_signing_key_file=self._account_key,
            kubelet_preferred_address_types="InternalIP",
            kubelet_client_certificate=client,
            kubelet_client_key=client_key,
            audit_policy_file=self.folder / "audit-policy.json",
            audit_log_path=self.folder / "audit.log",
            audit_log_maxsize=4096,
        )
        return self._server("kube-apiserver", flags, ready=lambda: self._answers("/readyz"))


@contextmanager
def control_plane(**options):
    """A running ControlPlane in a folder of its own, which goes with it."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="canary-cluster-"))
        plane = ControlPlane(folder, **options)
        stack.callback(plane.close)
        for server in (plane.etcd, plane.apiserver, plane.scheduler, plane.controllers):
            stack.enter_context(server)
        yield plane
