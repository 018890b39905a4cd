"""Gathers what the weekly review shows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from canary.drift import gate as drift_gate
from canary.drift import review as drift
from canary.drift.rules.timeline import Timeline, timeline
from canary.errors import ClusterError
from canary.findings.rules.waiving import waiver_of
from canary.gates.survey import CellSurvey
from canary.model.baselines import Baseline
from canary.model.drift import Drift
from canary.model.findings import Event, EventKind, Finding, Waiver
from canary.model.nodes import Fleet, Node
from canary.model.runs import RunDetail, Target
from canary.probes.kinds import targets_of
from canary.report.rules import HeatMap, heat_map, natural
from canary.site import Site
from canary.store import baselines, events, findings, logs, runs, waivers
from canary.store import drift as stored_drift


class Inventory(NamedTuple):
    nodes: Sequence[Node] | None
    missing_because: str = ""


@dataclass(frozen=True, slots=True)
class Trends:
    watermark: str
    drifts: list[Drift]
    timelines: list[Timeline]


class RunRecord(NamedTuple):
    detail: RunDetail
    baseline: Baseline | None  # the one that judged it, or else the one in force
    log: str | None


class BaselineRecord(NamedTuple):
    baseline: Baseline
    changes: list[baselines.BaselineChange]


def take_inventory(fleet: Fleet | None) -> Inventory:
    try:
        return Inventory(fleet.nodes() if fleet else None)
    except ClusterError as error:
        return Inventory(None, error.cause)


def cells(site: Site, inventory: Inventory) -> list[str]:
    """The cells' names, in order. The empty name stands for the runs of no known cell."""
    now = site.clock.now()
    with site.store.read() as connection:
        known = {*runs.cells(connection), *(node.cell for node in inventory.nodes or ())}
        nodeless = set(stored_drift.cells_with_runs(connection)) - known
        newest = {cell: stored_drift.newest_run_at(connection, cell, now) for cell in nodeless}
    # Beside cells with nodes, one without is listed only while its runs are recent.
    since = now - site.config.drift.window
    known |= {cell for cell, at in newest.items() if at and (not known or at > since)}
    return sorted(known, key=lambda cell: (not cell, natural(cell)))


def trends(site: Site, cell: str, earlier: Trends | None = None) -> Trends:
    """The cell's drifts and timelines, or `earlier` if its inputs have not changed."""
    with site.store.read() as connection:
        window = drift_gate.window_of(site, connection, cell)
        if window is None:
            return Trends("", [], [])
        if earlier and earlier.watermark == window.watermark:
            return earlier
        histories, drifts = drift.analyse(site, connection, cell, window.since, window.until)
    drift_gate.remember(site, cell, window, drift.closing(drifts))
    timelines = [timeline(nights, drifts) for nights in histories]
    return Trends(window.watermark, drifts, sorted(timelines, key=lambda line: -line.now.runs))


def open_findings(site: Site, cell: str | None = None) -> list[tuple[Finding, Waiver | None]]:
    with site.store.read() as connection:
        excuses = waivers.in_force(connection, site.clock.now())
        found = [(f, waiver_of(f, excuses)) for f in findings.open_findings(connection, cell)]
    return sorted(found, key=lambda pair: pair[1] is not None)


def cell_heat_map(site: Site, cell: str, inventory: Inventory, seen: CellSurvey) -> HeatMap:
    """The cell's heat map. With no inventory, a node gets every column seen on its SKU."""
    members = [node for node in inventory.nodes or () if node.cell == cell]
    targets: dict[Node, Sequence[Target]] = {
        node: targets_of(site.config.pool(node.pool), node.name) for node in members
    }
    if not members:
        records = {name: list(seen.port_histories.records_of(name)) for name in seen.measured}
        columns = {(r.sku, r.series.probe, r.series.rail) for own in records.values() for r in own}
        for name, own in records.items():
            node, skus = Node(name, "", cell), {record.sku for record in own}
            leaf = max((record.leaf for record in own), default="")
            expected = {Target(name, probe, rail) for sku, probe, rail in columns if sku in skus}
            targets[replace(node, leaf=leaf)] = sorted(expected)
    return heat_map(targets, seen.examiner, seen.findings)


def flaps(site: Site, nodes: Iterable[str], since: datetime) -> list[Event]:
    with site.store.read() as connection:
        return events.search(connection, since, set(nodes), [EventKind.FLAP])


def run_record(site: Site, run_id: int) -> RunRecord | None:
    with site.store.read() as connection:
        for detail in runs.details(connection, [run_id]):
            baseline = baselines.get(connection, detail.run.judgement.baseline_id or 0)
            baseline = baseline or baselines.in_force(connection).get(detail.run.key)
            return RunRecord(detail, baseline, logs.text_of(connection, detail.log_id))
    return None


def baseline_records(site: Site) -> list[BaselineRecord]:
    """Every baseline with its history, newest first."""
    with site.store.read() as connection:
        return [
            BaselineRecord(baseline, baselines.history(connection, baseline.id))
            for baseline in reversed(baselines.search(connection))
        ]
