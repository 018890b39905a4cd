"""How many runs a second `canary ingest --index` stores, on SQLite and on PostgreSQL.

10,000 synthetic logs, one rail run of ten sizes each, cover 128 nodes in four cells over ten days.
The installed command reads, scrubs, compresses, parses, judges and stores them, draws findings
and prints JSON. The time is the whole process's CPU time, start-up and making the schema included.
PostgreSQL runs on this machine, with fsync on; its server's work shows only in the wall time.
Each figure is the median of three new stores.
A second 10,000 then go into the last of them, with a baseline approved, so that the command also
works out the cells' drift.
"""

import argparse
import csv
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.postgres import postgres_server
from tests.support.tables import Log

TARGET_RUNS_PER_S = 500
_SIZES = tuple(1 << power for power in range(24, 34))
_NODES, _CELL_NODES = 128, 32


def write_logs(folder: Path, count: int, seed: int) -> Path:
    chance, now = random.Random(seed), datetime.now(UTC)
    folder.mkdir()
    with (folder / "index.csv").open("w", newline="") as file:
        index = csv.writer(file)
        index.writerow(["file", "fabric", "algo", "rail", "cell", "at"])
        for number in range(count):
            cell = chance.randrange(_NODES // _CELL_NODES)
            hosts = tuple(f"c{cell}-n{n}" for n in chance.sample(range(_CELL_NODES), 2))
            log = Log(chance.gauss(48.5, 0.3), hosts, gpus=1, sizes=_SIZES, latency_us=20)
            (folder / f"{number}.log").write_text(log.text())
            at = now - timedelta(days=10 * (1 - number / count))
            rail = chance.choice("abcdefgh")
            index.writerow([f"{number}.log", "ib400", "ring", rail, f"c{cell}", at.isoformat()])
    return folder / "index.csv"


def ingest_rates(index: Path, url: str, count: int) -> tuple[float, float]:
    """Runs a second of CPU time, and a second of wall time."""
    command = [sys.executable, "-m", "canary", "ingest", "--index", str(index), "--json"]
    before = os.times()
    done = subprocess.run([*command, "--db", url], stdout=subprocess.PIPE)
    after = os.times()
    # Against a baseline, a run may fail by chance.
    if done.returncode > 1 or sum(run["new"] for run in json.loads(done.stdout)["runs"]) != count:
        raise SystemExit("Not every run was stored")
    cpu_s = after.children_user + after.children_system
    cpu_s -= before.children_user + before.children_system
    return count / cpu_s, count / (after.elapsed - before.elapsed)


def approve_baseline(url: str) -> None:
    for words in ("propose", "approve 1 --by benchmark --reason measured"):
        command = [sys.executable, "-m", "canary", "baseline", *words.split(), "--db", url]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    count = parser.parse_args().runs
    print(f"Target: {TARGET_RUNS_PER_S} runs a second on one core.")
    with tempfile.TemporaryDirectory() as folder, postgres_server(fsync="on") as server:
        first, second = (write_logs(Path(folder, f"logs{seed}"), count, seed) for seed in (1, 2))
        stores = {
            "SQLite": [f"sqlite:///{folder}/{number}.db" for number in range(3)],
            "PostgreSQL": [server.new_database() for _ in range(3)],
        }
        for name, urls in stores.items():
            by_cpu, by_wall = zip(*(ingest_rates(first, url, count) for url in urls), strict=True)
            approve_baseline(urls[-1])
            print(
                f"{name:10} {statistics.median(by_cpu):6.0f} runs/s "
                f"({min(by_cpu):.0f} to {max(by_cpu):.0f}; wall {statistics.median(by_wall):.0f}); "
                f"{ingest_rates(second, urls[-1], count)[0]:.0f} with a baseline"
            )


if __name__ == "__main__":
    main()
