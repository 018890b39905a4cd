"""Sixty simulated nights, through the same dispatcher, verdicts, findings and gates as a fleet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from canary.baselines import approval
from canary.demo.cells import SimulatedSite
from canary.demo.full_cell import FullCell
from canary.drift import gate as drift_gate
from canary.findings import waivers
from canary.gates import cell as gates
from canary.model.baselines import Baseline
from canary.model.decisions import Decision
from canary.model.findings import Finding
from canary.model.jobs import Trigger
from canary.model.runs import RAIL, Run
from canary.report.file import write_report
from canary.store.database import Store

NIGHTS = 60
CELL, NEW_CELL, FULL_CELL = "sim-a", "sim-b", "sim-c"
BAD_NODE, BAD_RAIL, BAD_SPEED = "sim-a6", "c", 0.92

_UPGRADE_NIGHT, _DRIFT_NIGHT, _NEW_CELL_NIGHT = 30, 45, 57
# Partners depend on the date, so a fixed one makes the story the same on every day.
_FIRST_NIGHT = datetime(2026, 2, 2, 2, tzinfo=UTC)
_BY = "the demo"


@dataclass(frozen=True, slots=True)
class Scene:
    night: int
    text: str
    runs: tuple[Run, ...] = ()
    findings: tuple[Finding, ...] = ()
    gate: Decision | None = None


class Story:
    def __init__(self, store: Store, tell: Callable[[Scene], None]) -> None:
        self._world = SimulatedSite(store, _FIRST_NIGHT)
        self._site = self._world.site
        self._tell = tell
        self._night = 1

    def play(self, report: Path) -> None:
        self._bring_up()
        self._upgrade_the_driver()
        self._add_a_cell()
        self._break_a_port()
        self._repair_it()
        self._take_turns()
        write_report(self._site, report, self._world.cluster)

    def _bring_up(self) -> None:
        self._world.add_cell(CELL, 8)
        runs = self._world.sweep().runs
        text = f"The new cell {CELL} has 8 H100 nodes with 8 rails. A sweep makes {len(runs)} runs."
        self._tell(Scene(self._night, text, gate=self._gate(CELL)))
        approved = self._approve_baselines()
        figures = ", ".join(f"{each.key.topology} {each.busbw:.1f}" for each in approved)
        text = f"Baselines are learned and approved: {figures} GB/s."
        self._tell(Scene(self._night, text, gate=self._gate(CELL)))

    def _upgrade_the_driver(self) -> None:
        self._sweep_until(_UPGRADE_NIGHT)
        self._world.upgrade_driver("575.57", network_speed=0.988)
        self._sweep_until(_DRIFT_NIGHT)
        text = f"Planted on night {_UPGRADE_NIGHT}: a driver that costs 1.2%, which fails no node."
        self._tell(Scene(self._night, text, gate=self._gate(CELL)))
        drift_gate.acknowledge(self._site, CELL, _BY, "the price of the new driver")
        self._approve_baselines(topology="2x1-ib400", allow_lower=True)
        text = "The loss is acknowledged, and the rails get a new baseline."
        self._tell(Scene(self._night, text, gate=self._gate(CELL)))

    def _add_a_cell(self) -> None:
        """It gives the report a cell that is not ready: one port at half rate, one node busy."""
        self._sweep_until(_NEW_CELL_NIGHT)
        self._world.add_cell(NEW_CELL, 8)
        self._world.set_speed(f"{NEW_CELL}3", "f", 0.5)
        self._world.occupy(f"{NEW_CELL}8")

    def _break_a_port(self) -> None:
        self._sweep_until(NIGHTS)
        self._world.flap(BAD_NODE, BAD_RAIL)
        self._world.set_speed(BAD_NODE, BAD_RAIL, BAD_SPEED)
        runs = self._world.sweep().runs
        text = (
            f"Planted: {BAD_NODE}'s port on rail {BAD_RAIL} flaps and comes back "
            f"{1 - BAD_SPEED:.0%} slow. The sweep retests it with other partners."
        )
        self._show_port(text, runs)

    def _repair_it(self) -> None:
        self._world.set_speed(BAD_NODE, BAD_RAIL, 1.0)
        runs = [
            run
            for targets in gates.gaps_to_fill(self._site, CELL, self._world.cluster)
            for run in self._world.probe(targets, Trigger.MANUAL).runs
        ]
        text = f"The cable is replaced. `canary gate cell {CELL} --run` gets the missing proof."
        self._show_port(text, runs)

    def _take_turns(self) -> None:
        full = FullCell(self._world, FULL_CELL, 12)
        names = [node.name for node in full.nodes()]
        full.hand_over(names[:4])
        text = f"In {FULL_CELL}, a queued job takes every node that comes free."
        self._tell(Scene(self._night, " ".join([text, *full.status().notices[0]])))
        full.allow_turns()
        waited = max(full.hand_over(names[:4]), full.hand_over(names[4:8]))
        found, self._site = full.status(), full.site
        text = (
            f"With turns, two hand-overs prove {found.cells[0].covered} nodes, and the next jobs "
            f"wait up to {waited} s. The {len(found.turns[0].waiting)} others wait for their turn."
        )
        self._tell(Scene(self._night, text))

    def _show_port(self, text: str, runs: Sequence[Run]) -> None:
        of_port = tuple(run for run in runs if run.rail == BAD_RAIL and BAD_NODE in run.nodes)
        findings = tuple(waivers.standing(self._site, CELL))
        self._tell(Scene(self._night, text, of_port, findings, self._gate(CELL)))

    def _approve_baselines(self, **selection: Any) -> list[Baseline]:
        proposed = approval.propose(self._site, **selection).proposed
        return [approval.approve(self._site, each.id, _BY, "as measured")[0] for each in proposed]

    def _sweep_until(self, night: int) -> None:
        """Stops just before that night's sweep."""
        while self._night < night:
            due = _FIRST_NIGHT + timedelta(days=self._night - 1)
            if self._site.clock.now() <= due:
                # To keep the demo short, most nights measure the rails alone.
                self._world.sweep([RAIL] if self._night % 5 else None)
            self._world.sleep_until(due + timedelta(days=1))
            self._night += 1

    def _gate(self, cell: str) -> Decision:
        decision = gates.decide_cell(self._site, cell, self._world.cluster.nodes())
        return gates.record(self._site, decision)
