"""`canary init --pin` against a real registry on loopback."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from canary.errors import UnavailableError
from canary.install.registry import digest_of
from tests.support.servers import Server, debian_bin, free_port

pytestmark = pytest.mark.servers
OCI = "application/vnd.oci.image"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """Its address, and the digest that it gave the index nccl-tests:v1, built for amd64 alone."""
    folder, address = tmp_path_factory.mktemp("registry"), f"127.0.0.1:{free_port()}"
    settings = {"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": address}}
    (folder / "config.yml").write_text(json.dumps(settings))
    argv = [debian_bin(["docker-registry"]) / "docker-registry", "serve", folder / "config.yml"]
    with httpx.Client(base_url=f"http://{address}/v2/", trust_env=False) as client:

        def push(tag, kind, **content):
            body = json.dumps({"schemaVersion": 2, "mediaType": f"{OCI}.{kind}.v1+json", **content})
            headers = {"Content-Type": f"{OCI}.{kind}.v1+json"}
            answer = client.put(f"nccl-tests/manifests/{tag}", content=body, headers=headers)
            digest = answer.raise_for_status().headers["Docker-Content-Digest"]
            return {"mediaType": headers["Content-Type"], "digest": digest, "size": len(body)}

        def is_up():
            with suppress(httpx.TransportError):
                return client.get("").is_success

        with Server(argv, folder / "log", is_up):
            blob = f"sha256:{hashlib.sha256(b'{}').hexdigest()}"
            upload = client.post("nccl-tests/blobs/uploads/").headers["Location"]
            client.put(f"{upload}&digest={blob}", content=b"{}").raise_for_status()
            config = {"mediaType": f"{OCI}.config.v1+json", "digest": blob, "size": 2}
            plain = push("plain", "manifest", config=config, layers=[])
            amd64 = plain | {"platform": {"os": "linux", "architecture": "amd64"}}
            yield address, push("v1", "index", manifests=[amd64])["digest"], plain["digest"]


def test_a_pinned_draft_installs_with_nothing_typed(cluster, canary, registry):
    address, index, plain = registry
    cluster.add_nodes("n1", labels={"kubernetes.io/arch": "amd64"})
    image, ours = f"{address}/nccl-tests:v1", f"{address}/nccl-tests:plain"

    draft = canary("init", "--pin", "--image", image, "--scheduler-image", ours)

    assert (draft.code, "FILL-IN" in draft.stdout) == (0, False)
    assert f"image: {image}@{index}\nschedulerImage: {ours}@{plain}\n" in draft.stdout
    cluster.config_path.write_text(draft.stdout)
    assert canary("manifests").code == 0

    cluster.add_nodes("n2", labels={"kubernetes.io/arch": "arm64"})
    draft = canary("init", "--pin", "--image", image, "--scheduler-image", f"{ours}-typo")
    assert (draft.code, draft.stdout.count("@sha256:FILL-IN")) == (3, 2)
    assert "is not built for arm64" in draft.stderr and "does not have" in draft.stderr


def test_a_registry_that_is_away_is_named():
    with pytest.raises(UnavailableError, match=r"127\.0\.0\.1:\d+ gave no digest"):
        digest_of(f"127.0.0.1:{free_port()}/nccl-tests:v1")


def test_an_anonymous_token_is_fetched_where_the_registry_asks_for_one(registry):
    """The public registries' challenge, played in front of the real one."""
    address, index, _ = registry

    class Door(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = 401, b""
            if self.path == "/token?service=door&scope=repository%3Anccl-tests%3Apull":
                status, body = 200, b'{"token": "anyone"}'
            elif self.headers["Authorization"] == "Bearer anyone":
                accept = {"Accept": self.headers["Accept"]}
                status, body = (
                    200,
                    httpx.get(f"http://{address}{self.path}", headers=accept).content,
                )
            self.send_response(status)
            realm = f"http://{self.headers['Host']}/token"
            self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",service="door"')
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Door) as door:
        threading.Thread(target=door.serve_forever, args=(0.05,), daemon=True).start()
        try:
            assert digest_of(f"127.0.0.1:{door.server_port}/nccl-tests:v1") == index
            with pytest.raises(UnavailableError, match="wants a login"):
                digest_of(f"127.0.0.1:{door.server_port}/private:v1")
        finally:
            door.shutdown()
