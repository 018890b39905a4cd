"""The everyday commands on a year of simulated nightly sweeps of 1,024 nodes, and on a tenth of it.

Each figure is the median wall time of the installed command as a whole process, after one
untimed call, against a real API server that holds the 1,024 nodes. Filling the stores takes most
of the time; --keep saves the SQLite ones for another run. PostgreSQL is filled from them.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.year import FLEET, LEAF_SIZE, add_tonight, copy_to_postgresql, fill
from tests.support.cluster import CANARY, Cluster
from tests.support.controlplane import control_plane
from tests.support.installation import Installation
from tests.support.kubelet import PlayedKubelet
from tests.support.postgres import postgres_server

YEAR, TENTH = 365, 36
EVERYDAY = ("gate cell cell-3", "status --cell cell-3", "runs list --cell cell-3")
# What a gate cannot do without. It shows how fast the machine is just then.
LIBRARIES = (
    "import gc; gc.disable(); import typer, pydantic.main, sqlalchemy.dialects.postgresql, "
    "kubernetes; gc.freeze()"
)


def timed(cluster: Cluster, url: str, line: str) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    environment = cluster.environment(CANARY_DB=url, PYTHONPYCACHEPREFIX=cluster.folder / "pyc")
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled.
    command = [sys.executable, "-c", line] if line == LIBRARIES else [CANARY, *line.split()]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    began = time.perf_counter()
    with subprocess.Popen(command, env=environment, cwd=cluster.folder, **quiet) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    # A gate may be closed: these nights have chance failures, and no planner to answer them all.
    if process.returncode not in ((0, 1) if line.startswith("gate") else (0,)):
        raise SystemExit(f"`canary {line}` exited {process.returncode}:\n{said}")
    return time.perf_counter() - began, usage.ru_maxrss / 1e3


def median_time(cluster: Cluster, url: str, line: str, repeats: int = 5) -> float:
    timed(cluster, url, line)
    return statistics.median(timed(cluster, url, line)[0] for _ in range(repeats))


def measure(cluster: Cluster, name: str, year: str, tenth: str) -> None:
    print(f"{name}, simulated runs")
    timed(cluster, tenth, EVERYDAY[-1])
    for url in (year, tenth):
        add_tonight(url)
    first = timed(cluster, year, EVERYDAY[0])[0]
    print(
        f"  {'the first gate after a night':28} {first:5.2f} s (target 1); it works out the drift"
    )
    print(f"  {'importing the libraries':28} {median_time(cluster, '', LIBRARIES):5.2f} s")
    for line in EVERYDAY:
        short, long = (median_time(cluster, url, line) for url in (tenth, year))
        print(f"  {line:28} {long:5.2f} s (target 1), {long / short:.2f} x a tenth (target 1.5)")
    line = "drift --cell cell-3 --since 90d"
    print(f"  {line:28} {median_time(cluster, year, line, 3):5.2f} s (target 2)")
    seconds, megabytes = timed(cluster, year, "report -o review.html")
    size = (cluster.folder / "review.html").stat().st_size / 1e6
    print(
        f"  report: {seconds:.1f} s (target 15), {megabytes:.0f} MB (500), file {size:.1f} MB (5)"
    )


def add_fleet(cluster: Cluster) -> None:
    for start in range(0, len(FLEET), LEAF_SIZE):
        leaf = FLEET[start : start + LEAF_SIZE]
        cluster.add_nodes(*(node.name for node in leaf), cell=leaf[0].cell, leaf=leaf[0].leaf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite-only", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        files = {nights: (options.keep or folder) / f"{nights}.db" for nights in (YEAR, TENTH)}
        for nights, path in files.items():
            fill(f"sqlite:///{path}", nights)
        stores = {"SQLite": [f"sqlite:///{path}" for path in files.values()]}
        if not options.sqlite_only:
            server = stack.enter_context(postgres_server(fsync="on"))
            stores["PostgreSQL"] = [server.new_database() for _ in files]
            for path, url in zip(files.values(), stores["PostgreSQL"], strict=True):
                copy_to_postgresql(path, url)
        plane = stack.enter_context(control_plane())
        cluster = Cluster(Installation(plane), stack.enter_context(PlayedKubelet(plane)), folder)
        add_fleet(cluster)
        print(f"--help: {median_time(cluster, '', '--help'):.2f} s (target 0.3)")
        print(f"demo: {median_time(cluster, '', 'demo', 1):.1f} s (target 20)")
        for name, urls in stores.items():
            measure(cluster, name, *urls)


if __name__ == "__main__":
    main()
