"""400 simulated days of a cell of 128 nodes with no caretaker: is anything still growing?

To be quick, the cell has two rails and is swept every fifth night, runs are kept for 40 days and
logs for 20, and drift looks at 30. Each day a port flaps and a node reboots, every other day a node
is replaced, and every 20th a port is slow for a day. Each day the real dispatcher gets the proof
that the gate lacks, the gate is asked and recorded, and the scheduler's pruning has its turn.

Days 101 to 160 are compared with the last 60, by their medians. The size is that of SQLite's file.
Memory is the resident size of this process, which does the scheduler's work without a cluster. A
gate's time is CPU time with nothing in memory and its drift worked out, as a command would find it.
"""

import random
import resource
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from canary.catalog.catalog import load_catalog
from canary.clock import VirtualClock
from canary.config.site import Config
from canary.findings.membership import remember_cells
from canary.gates import cell as gates
from canary.launch.simulator.control import SimulatedControl
from canary.model.findings import Event, EventKind
from canary.model.nodes import Node
from canary.site import Site
from canary.store import events
from canary.store.database import open_store
from canary.store.recent import RecentRuns
from canary.triggers.retention import prune_if_due
from tests.support.cell import TWO_RAILS, Cell
from tests.support.objects import SITE

START, NODES, COMPARED = datetime(2026, 1, 1, 2, tzinfo=UTC), 128, 60
SETTINGS = {
    "pools": [TWO_RAILS],
    "retention": {"runs": "40d", "logs": "20d"},
    "drift": {"window": "30d"},
}


def node(number: int, place: int) -> Node:
    return Node(f"n{number}", "h100", "c1", f"l{place // 16}", f"uid{number}", "boot", gpus=8)


def live_a_day(cell: Cell, day: int, chance: random.Random) -> None:
    site, members, now = cell.site, cell.cluster.members, cell.site.clock.now()
    flapped, rebooted, replaced, slow = chance.sample(range(NODES), 4)
    cell.change(rebooted, boot_id=f"boot{day}")
    happened = [
        Event(EventKind.FLAP, now, members[flapped].name, "a"),
        Event(EventKind.REBOOT, now, members[rebooted].name, data={"after": f"boot{day}"}),
    ]
    if day % 2:
        members[replaced] = node(NODES + day, replaced)
        happened.append(Event(EventKind.JOIN, now, members[replaced].name))
    with site.store.write() as connection:
        for event in happened:
            events.add(connection, event)
    remember_cells(site, SimulatedControl(cell.cluster, site.config), members)
    cell.hardware.speeds = {} if day % 20 else {(members[slow].name, "mlx5_0"): 0.5}
    if day % 5 == 0:
        cell.probe()
    for targets in gates.gaps_to_fill(site, "c1", cell.cluster):
        cell.probe(targets)
    cell.decide()
    prune_if_due(site)


def main(days: int) -> None:
    figures, opened, chance = [], 0, random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "canary.db")
        with closing(open_store(f"sqlite:///{path}", simulated=True)) as store:
            config = Config.model_validate(SITE | SETTINGS)
            cell = Cell(Site(config, load_catalog(), store, VirtualClock(START)))
            cell.cluster.members = [node(number, number) for number in range(NODES)]
            cell.opened()
            for day in range(1, days + 1):
                due = START + timedelta(days=day, hours=day / 60)  # each turn a full day later
                cell.site.clock.sleep((due - cell.site.clock.now()).total_seconds())
                live_a_day(cell, day, chance)
                cold, began = replace(cell.site, recent_runs=RecentRuns()), time.process_time()
                decision = gates.record(cold, gates.decide_cell(cold, "c1", cell.cluster.nodes()))
                gate_ms = 1000 * (time.process_time() - began)
                opened += decision.decision == "open"
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                memory = pages * resource.getpagesize()
                figures.append((path.stat().st_size / 1e6, memory / 2**20, gate_ms))
                if day % 40 == 0:
                    print(f"day {day}:", *(f"{each:.1f}" for each in figures[-1]), flush=True)
    print(f"The gate opened on {opened} of {days} days. CPU time: {time.process_time():.0f} s.")
    for place, name in enumerate(("store, MB", "memory, MiB", "gate, ms")):
        column = [each[place] for each in figures]
        early, late = median(column[100 : 100 + COMPARED]), median(column[-COMPARED:])
        print(f"{name:12} {early:7.1f} {late:7.1f} {late / early - 1:+.1%} (target: within 10%)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
