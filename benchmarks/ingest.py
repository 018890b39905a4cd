"""How many runs a second `canary ingest --index` stores, on SQLite and on PostgreSQL.

10,000 synthetic logs, one rail run of ten sizes each, cover 128 nodes in four cells over ten days.
The installed command reads, scrubs, compresses, parses, judges and stores them, draws findings
and prints JSON. The time is the whole process's, start-up and making the schema included.
PostgreSQL runs on this machine, with fsync on. Each figure is the median of three new stores.
A second 10,000 then go into the last of them, with a baseline approved, so that the command also
works out the cells' drift.

The bare bulk insert is the least that storing these runs could cost: the very rows that the
command wrote, inserted into an empty store in one transaction, one `executemany` for each table.
"""

import argparse
import csv
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from canary.store.database import open_store
from canary.store.schema import metadata
from tests.support.postgres import postgres_server
from tests.support.tables import Log

TARGET_RUNS_PER_S = 1000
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


def time_ingest(index: Path, url: str, count: int) -> float:
    command = [sys.executable, "-m", "canary", "ingest", "--index", str(index), "--json"]
    started = time.perf_counter()
    done = subprocess.run([*command, "--db", url], stdout=subprocess.PIPE)
    seconds = time.perf_counter() - started
    # Against a baseline, a run may fail by chance.
    if done.returncode > 1 or sum(run["new"] for run in json.loads(done.stdout)["runs"]) != count:
        raise SystemExit("Not every run was stored")
    return seconds


def approve_baseline(url: str) -> None:
    for words in ("propose", "approve 1 --by benchmark --reason measured"):
        command = [sys.executable, "-m", "canary", "baseline", *words.split(), "--db", url]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def time_bare_insert(filled: str, empty: str) -> float:
    tables = [table for table in metadata.sorted_tables if table.name != "settings"]
    with closing(open_store(filled)) as store, store.read() as connection:
        rows = {t: [dict(row) for row in connection.execute(t.select()).mappings()] for t in tables}
    with closing(open_store(empty)) as store:
        started = time.perf_counter()
        with store.write() as connection:
            for table in filter(rows.get, tables):
                connection.execute(table.insert(), rows[table])
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    count = parser.parse_args().runs
    print(f"Target: {TARGET_RUNS_PER_S} runs a second.")
    with tempfile.TemporaryDirectory() as folder, postgres_server(fsync="on") as server:
        first, second = (write_logs(Path(folder, f"logs{seed}"), count, seed) for seed in (1, 2))
        stores = {
            "SQLite": [f"sqlite:///{folder}/{number}.db" for number in range(4)],
            "PostgreSQL": [server.new_database() for _ in range(4)],
        }
        for name, (*filled, empty) in stores.items():
            times = [time_ingest(first, url, count) for url in filled]
            seconds, bare = statistics.median(times), time_bare_insert(filled[-1], empty)
            approve_baseline(filled[-1])
            print(
                f"{name:10} {count / seconds:6.0f} runs/s "
                f"({count / max(times):.0f} to {count / min(times):.0f}), "
                f"{seconds / bare:.1f} times a bare bulk insert ({bare:.2f} s); "
                f"{count / time_ingest(second, filled[-1], count):.0f} with a baseline"
            )


if __name__ == "__main__":
    main()
