"""The everyday commands on a year of simulated nightly sweeps of 1,024 nodes, and on a tenth of it.

Each figure is the median wall time of the installed command as a whole process, against a real
API server that holds the 1,024 nodes. The commands take turns, so that all meet the same changes
in the machine's speed. Each turn begins with a new run in the cell, and times a gate that must
work out the drift. Then comes another new run, the scheduler's step that follows it, and the rest.

Filling the stores takes most of the time; --keep saves the SQLite ones for another run. PostgreSQL
is filled from them.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from benchmarks.year import (
    FLEET,
    LEAF_SIZE,
    add_retest,
    add_tonight,
    catch_up_with_drift,
    copy_to_postgresql,
    fill,
)
from tests.support.cluster import CANARY, Cluster
from tests.support.controlplane import control_plane
from tests.support.installation import Installation
from tests.support.kubelet import PlayedKubelet
from tests.support.postgres import postgres_server

YEAR, TENTH = 365, 36
EVERYDAY = ("gate cell cell-3", "status --cell cell-3", "runs list --cell cell-3")
DRIFT = "drift --cell cell-3 --since 90d"
UNPREPARED = "a gate that works out the drift"
TURNS = 11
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
    for url in (year, tenth):
        add_tonight(url)
    times = defaultdict(list)
    for _ in range(1 + TURNS):
        add_retest(year, "cell-3")
        times[UNPREPARED, year].append(timed(cluster, year, EVERYDAY[0])[0])
        for url in (year, tenth):
            add_retest(url, "cell-3")
            catch_up_with_drift(url)
        for line, url in [*product(EVERYDAY, (year, tenth)), (DRIFT, year), (LIBRARIES, year)]:
            times[line, url].append(timed(cluster, url, line)[0])

    def median(line: str, url: str = year) -> float:
        return statistics.median(times[line, url][1:])  # The first turn compiles the modules.

    def show(line: str, remark: str, title: str = "") -> None:
        spread = f"{min(times[line, year][1:]):.2f} to {max(times[line, year][1:]):.2f}"
        print(f"  {title or line:32} {median(line):5.2f} s ({spread}){remark}")

    print(f"{name}, simulated runs")
    show(LIBRARIES, "", "importing the libraries")
    for line in EVERYDAY:
        show(line, f", target 1; {median(line) / median(line, tenth):.2f} x a tenth, target 1.5")
    show(UNPREPARED, ", target 1")
    show(DRIFT, ", target 2")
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
