"""Plays a fleet through faults and changes, and asks every green path after each step."""

import copy
import shutil
import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from canary.baselines import approval
from canary.catalog.catalog import load_catalog
from canary.clock import VirtualClock
from canary.dispatch.dispatcher import Dispatcher
from canary.dispatch.foreground import Errand, probe_now
from canary.enforce.admission import Admission
from canary.enforce.returning import gate_node
from canary.findings.membership import remember_cells
from canary.findings.review import review
from canary.gates.cell import decide_cell, gaps_to_fill
from canary.gates.last_decision import last_node_decision
from canary.gates.node import targets_for_return
from canary.gates.survey import survey
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.control import is_held
from canary.model.findings import Origin
from canary.model.jobs import Assignment
from canary.model.nodes import NodeState
from canary.model.runs import FABRIC, NVLINK, RAIL, Source
from canary.model.scope import BLAMING, RECOVERED, covers
from canary.model.sight import FLAPS
from canary.nccl.parse import parse_text
from canary.operations.gates import gate_cell
from canary.operations.status import status
from canary.probes.jobs import build_job
from canary.probes.kinds import targets_of
from canary.report.rules import Standing, heat_map
from canary.server.proof_series import ProofSeries
from canary.signals.flaps import FlapSource
from canary.signals.sources import SOURCES
from canary.site import Site
from canary.store import findings, recording, sights
from canary.store.database import open_store
from canary.triggers.flap_tests import follow_flaps
from canary.triggers.joins import JoinWatcher
from canary.verdicts.rules.identify import Context
from canary.verdicts.rules.judge import judge
from tests.proof.world import CELL, NAMES, PARTS, SKEW, STARTUP, Control, Flap, Settings, World

# Most faults need several steps on one node.
names, rails = st.sampled_from((NAMES[0],) * 3 + NAMES), st.sampled_from("ab")
skews = st.sampled_from([timedelta(0), timedelta(0), SKEW])
config_of = cache(Settings.config)
catalog_of = cache(lambda chosen: load_catalog(config_of(chosen).catalog))


class FalseGreen(AssertionError):
    pass


class SkewedClock:
    def __init__(self, true, skew):
        self.now, self.sleep = lambda: true.now() + skew, true.sleep


class Scheduler:
    """The scheduler's parts, with the settings that it was started with."""

    def __init__(self, site, world, chosen):
        self.site, self.world, self.settings = site, world, chosen
        self.control, self.flaps = Control(world, site.config), FlapSource(site)
        self.joins, self.admission = JoinWatcher(site, self.control), Admission(site, self.control)
        self.dispatcher, self.metrics = Dispatcher(site, world, world), ProofSeries(site)

    def work(self):
        """Until it has nothing to do."""
        self.joins.notice(self.world.view)
        remember_cells(self.site, self.control, self.world.nodes())
        while True:
            sight = self.flaps.read(self.world.nodes())
            with self.site.store.write() as connection:
                sights.put(connection, FLAPS, sight, self.world.nodes())
            follow_flaps(self.site, self.world.view, sight.down, Source.SIMULATED)
            self.admission.advance(self.world.view)
            tick = self.dispatcher.tick()
            if not (tick.active or tick.settled):
                return
            self.site.clock.sleep(15)


class Fleet(RuleBasedStateMachine):
    start = None  # a store's file and its world, with the cell's gate open
    playing, to_the_end = None, True
    steps = greens = 0

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.settings, self.failed = Settings(), False
        if Fleet.start:
            stored, world = Fleet.start
            (self.folder / "db").write_bytes(stored)
            self.world = copy.deepcopy(world)
        else:
            self.world = World(VirtualClock(datetime(2026, 3, 2, 2, tzinfo=UTC)))
        Fleet.playing = self.world
        self.store = open_store(f"sqlite:///{self.folder / 'db'}", simulated=True)
        self.clock = self.world.clock
        self.open_findings, self.gated = [], set()
        self.restart_scheduler()
        if not Fleet.start:
            self.make_healthy()
            self.store.close()
            Fleet.start = (self.folder / "db").read_bytes(), copy.deepcopy(self.world)

    def site(self, skew=timedelta(0)):
        """What a command sees: today's settings, by its machine's clock."""
        chosen = self.settings
        return Site(
            config_of(chosen), catalog_of(chosen), self.store, SkewedClock(self.clock, skew)
        )

    def members(self):
        return [node for node in self.world.nodes() if node.cell == CELL]

    def targets(self, name):
        return targets_of(config_of(self.settings).pools[0], name)

    def require(self, path, targets, chosen, **how):
        Fleet.greens += 1
        for target in targets:
            if why := self.world.why_not_green(target, chosen, **how):
                self.failed = True
                raise FalseGreen(f"{path} is green for {target}, but {why}")

    def require_cell(self, path, chosen, **how):
        strays = [name for name, node in self.world.unlabelled.items() if node.cell == CELL]
        for name in (*strays, *(node.name for node in self.members())):
            self.require(path, self.targets(name), chosen, **how)

    @initialize(accept_ingested=st.booleans())
    def choose_whether_logs_count(self, accept_ingested):
        self.settings = Settings(accept_ingested=accept_ingested)
        self.restart_scheduler()

    # What happens to the fleet.

    @rule(name=names, part=st.sampled_from(PARTS))
    def break_a_part(self, name, part):
        self.world.hardware.speeds[name, part] = 0.5

    @rule(leaf=st.sampled_from(["l0", "l1"]), part=st.sampled_from(PARTS[1:]))
    def break_a_leaf(self, leaf, part):
        for node in self.world.nodes():
            if node.leaf == leaf:
                self.break_a_part(node.name, part)

    @rule(repaired=st.sets(names, min_size=1))
    def repair(self, repaired):
        speeds = self.world.hardware.speeds
        self.world.hardware.speeds = {k: v for k, v in speeds.items() if k[0] not in repaired}

    @rule(name=names, rail=rails)
    def flap(self, name, rail):
        self.clock.sleep(2)
        self.world.flaps.append(Flap(self.world.number(), self.clock.now(), name, rail))

    @rule(name=names, field=st.sampled_from(["boot_id", "driver", "leaf"]))
    def reboot_or_change(self, name, field):
        self.world.change(name, **{field: f"{field}-{self.world.number()}"})

    @rule(name=names, cell=st.sampled_from([CELL, "c2"]))
    def move(self, name, cell):
        self.world.change(name, cell=cell)

    @rule(name=names)
    def lose_or_regain_labels(self, name):
        if name in self.world.unlabelled:
            self.world.members.append(self.world.unlabelled.pop(name))
        elif node := self.world.node(name):
            # We can remember only a node that we have seen in the cell.
            remember_cells(self.site(), self.scheduler.control, self.world.nodes())
            self.world.delete(name)
            self.world.unlabelled[name] = node

    @rule(name=names, replaced=st.booleans())
    def delete_or_replace(self, name, replaced):
        (self.world.join if replaced else self.world.delete)(name)

    @rule(name=names, busy=st.booleans())
    def tenant(self, name, busy):
        self.world.change(name, obstacle="busy" if busy else None)

    @rule(setting=st.sampled_from(["wiring", "high_floor", "timezone"]))
    def edit_the_configuration(self, setting):
        now = self.settings
        zone = "UTC" if now.timezone != "UTC" else "Asia/Tokyo"
        other = {"wiring": 1 - now.wiring, "high_floor": not now.high_floor, "timezone": zone}
        self.settings = replace(now, **{setting: other[setting]})
        if self.settings.high_floor:
            self.world.has_failed.update(NAMES)

    @rule()
    def prometheus_goes_or_returns(self):
        self.world.prometheus_up = not self.world.prometheus_up

    @rule(hours=st.sampled_from([0.1, 2, 30, 200]))
    def wait(self, hours):
        self.clock.sleep(hours * 3600)

    @rule(name=names, hours=st.sampled_from([-100, 0, 0, 0.07]), slow=st.sampled_from([0, 0, 1]))
    def ingest_foreign_logs(self, name, hours, slow):
        """Another machine's logs under this node's name. They never show a path that is trusted."""
        site, elsewhere = self.site(), SimulatedHardware(network_speed=0.5 if slow else 1)
        others = [other for other in NAMES if other != name]
        self.world.has_failed.update([name, *others[:2]] * slow)
        at, judged = self.clock.now() + timedelta(hours=hours), []
        for probe, partners, own in ((NVLINK, 0, ()), (RAIL, 1, ("a", "b")), (FABRIC, 2, ())):
            nodes = (name, *others[:partners])
            pool = site.config.pools[0]
            job = build_job(site.config, Assignment(probe, nodes, own), pool, CELL, "log", at)
            for measurement in job.measurements:
                lines = elsewhere.output(job, measurement).log.splitlines(keepends=True)
                if self.settings.accept_ingested:
                    lines = [line for line in lines if " NCCL INFO " not in line]
                said = {"algorithm": measurement.algorithm, "fabric": "ib400" if partners else None}
                states = tuple(map(NodeState, nodes))
                context = Context(at, Source.INGEST, CELL, measurement.rail, states, **said)
                detail = judge(parse_text("".join(lines))[0], context, site.catalog, {})
                judged.append(recording.Judged(recording.fingerprint(self.world.number()), detail))
        with self.store.write() as connection:
            recording.save(connection, judged, self.clock.now())
        review(site, [CELL])

    # What people and the scheduler do.

    @rule()
    def restart_scheduler(self):
        self.scheduler = Scheduler(self.site(), self.world, self.settings)

    @rule()
    def scheduler_works(self):
        held = [node for node in self.members() if is_held(node, STARTUP)]
        self.scheduler.work()
        for node in held:
            if not is_held(self.world.node(node.name), STARTUP):
                targets = targets_for_return(self.scheduler.site.config, node)
                self.require("the start-up taint", targets, self.scheduler.settings, reads_now=True)

    @rule(chosen=st.sets(names, min_size=1), rail=st.none() | rails, skew=skews)
    def run(self, chosen, rail, skew):
        wanted = {
            node.name: [t for t in self.targets(node.name) if rail in (None, t.rail)]
            for node in self.world.nodes()
            if node.name in chosen
        }
        probe_now(self.site(skew), self.world, self.world, Errand(wanted), poll_s=15)

    @rule(fill=st.booleans(), skew=skews)
    def ask_the_cell_gate(self, fill, skew):
        self.cell_gate(fill, skew)

    def cell_gate(self, fill, skew):
        site = self.site(skew)
        remember_cells(site, self.scheduler.control, self.world.nodes(), CELL)
        for targets in gaps_to_fill(site, CELL, self.world) if fill else ():
            probe_now(site, self.world, self.world, Errand(targets), poll_s=15)
        decision = gate_cell(site, CELL, self.world.nodes())
        if decision.decision == "open":
            self.require_cell("`gate cell`", self.settings, reads_now=True)
        return decision

    @rule(name=names, skew=skews)
    def ask_the_node_gate(self, name, skew):
        if not (node := self.world.node(name)) or node.cell != CELL:
            return
        self.world.change(name, cordoned=True)
        site, asked = self.site(skew), self.world.number()
        parts = site, self.scheduler.control, self.world, self.world, self.world.node(name)
        limit = timedelta(minutes=3)
        with patch("canary.enforce.returning.probe_now", lambda *a: probe_now(*a, poll_s=15)):
            gate_node(
                *parts, uncordon=True, timeout=limit, metrics_files=(), on_tick=lambda _: None
            )
        if not self.world.node(name).cordoned:
            targets = targets_for_return(site.config, node)
            self.require("`gate node`", targets, self.settings, after=asked, reads_now=True)
            self.gated.add(name)
        self.world.change(name, cordoned=False)

    @invariant()
    def nothing_is_green_without_proof(self):
        """The scheduler's routes, pages and metrics, and `status` under today's settings."""
        Fleet.steps += 1
        self.clock.sleep(5)
        site, chosen, members = self.scheduler.site, self.scheduler.settings, self.members()
        seen = survey(site, CELL, {node.name for node in members})
        if decide_cell(site, CELL, self.world.nodes(), seen=seen).decision == "open":
            self.require_cell("the cell gate's route", chosen)
        shown = heat_map({n: self.targets(n.name) for n in members}, seen.examiner, seen.findings)
        for name, tiles in (row for leaf in shown.leaves.values() for row in leaf.items()):
            for column, tile in zip(shown.columns, tiles, strict=True):
                if tile.standing is Standing.PASSED:
                    self.require(
                        "the heat map", [t for t in self.targets(name) if t[1:] == column], chosen
                    )
        self.scheduler.metrics.refresh(members)
        page = b"".join(self.scheduler.metrics.text(self.clock.now())).decode()
        for node in members:
            if f'node_proven{{cell="{CELL}",node="{node.name}"}} 1' in page:
                self.require("the metrics", self.targets(node.name), chosen)
            if node.name in self.gated and last_node_decision(site, node).decision == "open":
                self.require("the node gate's route", targets_for_return(site.config, node), chosen)
        self._check_coverage(site, members)
        self._check_closed_findings(seen.findings)

    def _check_coverage(self, site, members):
        if not members:
            return
        today = replace(self.site(), recent_runs=site.recent_runs)
        (coverage,) = status(today, CELL, self.world.nodes()).cells
        why_not = {
            node.name: {self.world.why_not_green(t, self.settings) for t in self.targets(node.name)}
            for node in members
        }
        if coverage.covered > sum(why == {None} for why in why_not.values()):
            self.failed = True
            raise FalseGreen(f"`status` has {coverage.covered} nodes covered, but {why_not}")

    def _check_closed_findings(self, now_open):
        before, self.open_findings = self.open_findings, now_open
        for old in (f for f in before if f.origin is Origin.RUNS and f.kind in BLAMING):
            with self.store.read() as connection:
                recovered = findings.get(connection, old.id).closed_why == RECOVERED
            for target in self.targets(old.nodes[0]) if recovered else ():
                since = [o for o in self.world.observations[target] if o.passes or o.convicts]
                if covers(old, target) and not since[-1].passes:
                    self.failed = True
                    raise FalseGreen(f"A finding closed though {target} is still broken")

    def make_healthy(self):
        """Refusing everything must not pass: with all put right, the gate opens within days."""
        world = self.world
        self.repair(NAMES)
        world.prometheus_up, self.settings = True, replace(self.settings, high_floor=False)
        world.members += world.unlabelled.values()
        world.unlabelled = {}
        for name in NAMES:
            if not world.node(name):
                world.join(name)
            world.change(name, cell=CELL, obstacle=None)
        self.restart_scheduler()
        for _ in range(5):
            self.scheduler_works()
            decision = self.cell_gate(fill=True, skew=timedelta(0))
            if any(reason.code == "no_baseline" for reason in decision.reasons):
                for baseline in approval.propose(self.site()).proposed:
                    approval.approve(self.site(), baseline.id, "ops", "bring-up")
                decision = self.cell_gate(fill=False, skew=timedelta(0))
            if decision.decision == "open" and not any(is_held(n, STARTUP) for n in world.nodes()):
                return
            self.wait(24)
            self.scheduler_works()
            self.run(NAMES, None, timedelta(0))
        raise AssertionError(f"A healthy cell stays shut: {[r.message for r in decision.reasons]}")

    def teardown(self):
        try:
            if self.to_the_end and not self.failed:
                self.make_healthy()
        finally:
            self.store.close()
            shutil.rmtree(self.folder)


def play(examples, steps, first_seed=0, to_the_end=True):
    """Raises FalseGreen for the first green without proof. The end is a return to green."""
    Fleet.to_the_end = to_the_end
    chosen = settings(
        max_examples=examples,
        stateful_step_count=steps,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    with stand_ins():
        run_state_machine_as_test(seed(first_seed)(Fleet), settings=chosen)


@contextmanager
def stand_ins():
    with (
        patch.dict(SOURCES, {FLAPS: FlapSource}, clear=True),
        patch("canary.signals.flaps.PrometheusClient", nullcontext),
        patch("canary.signals.flaps.read_links", lambda *given: Fleet.playing.read_links(*given)),
        # The store is a simulated one, and so are the logs that are ingested into it.
        patch.object(recording, "_keep_simulation_apart", lambda *_: None),
    ):
        yield
