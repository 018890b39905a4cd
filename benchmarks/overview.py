"""How soon the live pages of 1,024 nodes answer, while Prometheus accepts and never answers.

The store is SQLite, with 10 simulated nights of all three probes: more than findings are drawn
from. Times are whole requests over loopback. A page that says a part is being
worked out loads itself again, so the time until it is whole is given too.
"""

import socket
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import httpx

from benchmarks import year
from canary.catalog.catalog import load_catalog
from canary.clock import SystemClock
from canary.config.site import Config
from canary.site import Site
from canary.store.database import open_store
from tests.support.objects import SITE
from tests.support.pages import serving


def timed(client: httpx.Client, path: str) -> tuple[float, str]:
    began = time.perf_counter()
    answer = client.get(path).raise_for_status()
    return time.perf_counter() - began, answer.text


def until_whole(client: httpx.Client, what: str) -> None:
    began, times, text = time.perf_counter(), [], "being worked out"
    while "being worked out" in text:
        time.sleep(3 * bool(times))  # as the page does
        seconds, text = timed(client, "/")
        times.append(seconds)
    whole = time.perf_counter() - began
    print(f"{what:40} {times[0]:.2f} s, at worst {max(times):.2f} s; whole after {whole:.1f} s")


def main(folder: str) -> None:
    url = f"sqlite:///{Path(folder, 'canary.db')}"
    year.fill(url, 10)
    with socket.create_server(("127.0.0.1", 0)) as silent, closing(open_store(url)) as store:
        prometheus = {"url": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        config = Config.model_validate(SITE | {"prometheus": prometheus})
        site = Site(config, load_catalog(), store, SystemClock())
        fleet = SimpleNamespace(nodes=lambda: year.FLEET)
        with (
            serving(site, fleet) as address,
            httpx.Client(base_url=address, trust_env=False, timeout=60) as client,
        ):
            measure(client, url)


def measure(client: httpx.Client, url: str) -> None:
    print("Target: the overview answers within 1 s.")
    until_whole(client, "overview, the first after a start")
    timed(client, "/capacity")  # From here on, a query hangs.
    for path in ("/", "/cells/cell-3", "/nodes/n0400", "/capacity"):
        began, times = time.process_time(), [timed(client, path)[0] for _ in range(3)]
        cpu = (time.process_time() - began) / len(times)
        print(f"{path:40} {median(times):.2f} s, at worst {max(times):.2f} s; {cpu:.2f} s of CPU")
    year.add_retest(url, "cell-3")
    until_whole(client, "overview, after a run in one cell")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1] if sys.argv[1:] else temporary)
