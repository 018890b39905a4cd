"""What a real API server cannot be made to do on demand, from a scripted server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from canary.cluster.api import connect
from canary.cluster.errors import ApiError, ExpiredError, NoClusterError, UnreachableError
from canary.cluster.paths import path_of
from canary.errors import ConfigError

pytestmark = pytest.mark.servers


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        status, headers, body = self.server.answers.pop(0)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if body is None:
            self.server.released.wait()
        else:
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


def write_kubeconfig(path, url, token="first", name="test"):
    content = {
        "clusters": [{"name": name, "cluster": {"server": url}}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
    path.write_text(json.dumps(content))
    return path


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return tmp_path / "kubeconfig"


@pytest.fixture
def server(kubeconfig):
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.tokens, server.released = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        write_kubeconfig(kubeconfig, server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        server.api = connect()
        yield server
        server.api.close()
        server.released.set()
        server.shutdown()


def test_with_no_kubeconfig_no_address_is_guessed(kubeconfig):
    with pytest.raises(NoClusterError, match="Set KUBECONFIG"):
        connect()


def test_an_unknown_context_is_a_configuration_error(server):
    with pytest.raises(ConfigError, match="elsewhere"):
        connect("elsewhere")


@pytest.mark.parametrize("text", ["users: [token: hunter2", "hunter2", "- hunter2"])
def test_a_broken_kubeconfig_is_named_but_not_quoted(kubeconfig, text):
    kubeconfig.write_text(text)
    with pytest.raises(ConfigError, match="not a valid kubeconfig") as caught:
        connect()
    assert "hunter2" not in str(caught.value)


def test_the_first_file_chooses_the_context_as_for_kubectl(server, kubeconfig, monkeypatch):
    other = write_kubeconfig(kubeconfig.with_name("other"), f"{server.url}/other", name="other")
    monkeypatch.setenv("KUBECONFIG", f"{kubeconfig}:{other}")
    assert connect().server == server.url
    assert connect("other").server == f"{server.url}/other"


def test_a_throttled_request_waits_and_tries_again(server):
    server.answers = [(429, {"Retry-After": "1"}, {}), (200, {}, {"kind": "Node"})]
    assert server.api.get("/x") == {"kind": "Node"}


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "3600"}])
def test_a_429_with_no_end_in_sight_is_raised(server, headers):
    server.answers = [(429, headers, {"message": "not now"})]
    with pytest.raises(ApiError, match="429: not now"):
        server.api.get("/x")


def test_a_refused_token_is_read_again_once(server, kubeconfig):
    write_kubeconfig(kubeconfig, server.url, token="second")
    server.answers = [(401, {}, {"message": "Unauthorized"})] * 2
    with pytest.raises(ApiError, match="Log in again"):
        server.api.get("/x")
    assert server.tokens == ["Bearer first", "Bearer second"]


def test_a_proxys_page_is_not_taken_for_an_answer(server):
    server.answers = [(200, {}, b"<html>Sign in</html>")]
    with pytest.raises(UnreachableError):
        server.api.get("/x")


def test_a_log_comes_back_byte_for_byte(server):
    server.answers = [(200, {}, b'{"a": 1}\xff\n')]
    assert server.api.log("ns", "pod") == b'{"a": 1}\xff\n'


def test_an_expired_watch_asks_for_a_new_list(server):
    server.answers = [(200, {}, {"type": "ERROR", "object": {"code": 410, "message": "too old"}})]
    with pytest.raises(ExpiredError):
        list(server.api.watch("/x", "1"))


def test_a_stalled_watch_ends(server):
    server.answers = [(200, {}, None)]
    with pytest.raises(UnreachableError):
        list(server.api.watch("/x", "1", silence_s=0.2))


@pytest.mark.parametrize("name", ["", "..", "../secrets", "a?watch=1"])
def test_a_name_stays_one_segment_of_the_path(name):
    segment = path_of("Node", name).removeprefix("/api/v1/nodes/")
    assert segment not in ("", "..")
    assert not {"/", "?"} & set(segment)
