"""Stands between the product and the real API server, and makes the way there go wrong."""

import json
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import yaml

_EXPIRED = b'{"type":"ERROR","object":{"code":410,"message":"too old resource version"}}\n'


class ApiProxy(ThreadingHTTPServer):
    """`stall()` leaves the open watches open but silent. While `throttling`, all gets a 429.

    While `expiring`, a new watch is told that its version is too old.
    """

    request_queue_size = 64

    def __init__(self, plane, kubeconfig, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        content = yaml.safe_load(kubeconfig.read_text())
        self.upstream = httpx.Client(
            base_url=plane.url,
            verify=ssl.create_default_context(cafile=plane.ca),
            headers={"Authorization": f"Bearer {content['users'][0]['user']['token']}"},
            timeout=120,
            trust_env=False,
        )
        content["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.server_port}"}
        self.kubeconfig = folder / "proxied.kubeconfig"
        self.kubeconfig.write_text(json.dumps(content))
        self.throttling = self.expiring = False
        self.throttled = 0
        self.paths = []
        self.stalls = 0
        self.closing = threading.Event()

    def stall(self):
        self.stalls += 1

    def lists(self, plural):
        return sum(f"/{plural}?" in path and "watch=" not in path for path in self.paths)

    def handle_error(self, *_):
        """The product hangs up on a stalled watch, and may be killed at any time."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy, path = self.server, self.path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if proxy.throttling:
            proxy.throttled += 1
            self._begin(429, {"Retry-After": "1", "Content-Length": "0"})
            return
        watching, stalls = "watch=true" in path, proxy.stalls
        if watching and proxy.expiring:
            self._begin(200, {"Content-Length": str(len(_EXPIRED))})
            self.wfile.write(_EXPIRED)
            return
        proxy.paths.append(path)
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type")}
        with proxy.upstream.stream(self.command, path, content=body, headers=headers) as answer:
            self._begin(answer.status_code, {"Transfer-Encoding": "chunked"})
            for chunk in answer.iter_bytes():
                if chunk and not (watching and stalls != proxy.stalls):
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if watching and stalls != proxy.stalls:
            proxy.closing.wait()
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PATCH = do_DELETE = forward

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def api_proxy(cluster):
    """Its `kubeconfig` has the rights of the scheduler's account."""
    with ApiProxy(cluster.plane, cluster.kubeconfig, cluster.folder) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.closing.set()
            proxy.shutdown()
            with suppress(httpx.HTTPError):
                proxy.upstream.close()
