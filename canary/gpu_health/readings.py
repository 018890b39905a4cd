"""Keeps beside each failed run what its GPUs showed, and lets that explain findings."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from canary.clock import rfc3339
from canary.errors import TelemetryError
from canary.gpu_health.dcgm import locate, open_dcgm
from canary.gpu_health.rules import readings as meaning
from canary.model.findings import Finding, Origin
from canary.model.nodes import Node
from canary.model.reasons import REASONS, Weight
from canary.model.runs import Run, RunDetail, Topology, Verdict
from canary.model.sight import SILICON
from canary.model.silicon import Gpu
from canary.nccl.buses import buses_in, is_among
from canary.site import Site
from canary.store import findings, logs, runs, sights, silicon
from canary.store.database import Connection
from canary.store.silicon import Readings
from canary.telemetry.dcgm import Dcgm, SavedSamples, Window
from canary.telemetry.gpu_health import read_gpus

_log = logging.getLogger(__name__)
_REACH = timedelta(days=14)  # Prometheus keeps 15 by default
_LAG = timedelta(minutes=1)  # the exporter's interval and the scraper's
_USUAL_RUN = timedelta(minutes=2)  # for a log from outside, whose end is not known
_AT_ONCE = 200


@dataclass(frozen=True, slots=True)
class RunReadings:
    run: Run
    readings: Readings | None  # None if DCGM was never asked

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.readings.gpus if self.readings else ()

    @property
    def throttled(self) -> list[Gpu]:
        """The throttled GPUs, if the run was slow and is known to have used them."""
        weights = {REASONS[code].weight for code in self.run.judgement.reasons if code in REASONS}
        if self.readings and self.readings.exact and Weight.ERROR not in weights:
            return [gpu for gpu in self.gpus if meaning.throttling(gpu)]
        return []

    def payload(self) -> dict[str, Any]:
        return {
            "gpus": [gpu_json(gpu) for gpu in self.gpus],
            "exact": bool(self.readings and self.readings.exact),
            "likely_causes": list(map(meaning.likely_cause, self.throttled)),
            "nodes_not_measured": self._unread_nodes(),
        }

    def lines(self) -> list[str]:
        if self.readings is None:
            return ["No GPU readings: DCGM's evidence is absent for this run."]
        if not self.gpus:
            return ["No GPU readings: DCGM showed nothing of these nodes at the time."]
        lines = [f"Likely cause: {meaning.likely_cause(gpu)}." for gpu in self.throttled]
        for gpu in self.gpus:
            heat = [] if gpu.temperature is None else [f"{gpu.temperature} °C"]
            said = [*meaning.faults_of(gpu), *meaning.remarks_on(gpu)] or ["nothing of note"]
            lines.append(f"{meaning.name_of(gpu)}: {'; '.join([*heat, *said])}.")
        if not self.readings.exact:
            lines.append("These are all the nodes' GPUs: nothing shows which of them the run used.")
        signals = dict.fromkeys(name for gpu in self.gpus for name in meaning.not_measured(gpu))
        if missing := [*signals, *(f"all of {node}" for node in self._unread_nodes())]:
            lines.append(f"Not measured: {', '.join(missing)}.")
        return lines

    def _unread_nodes(self) -> list[str]:
        return sorted(set(self.run.nodes) - {gpu.node for gpu in self.gpus})


def gpu_json(gpu: Gpu) -> dict[str, Any]:
    return asdict(gpu) | {
        "faults": meaning.faults_of(gpu),
        "not_measured": meaning.not_measured(gpu),
    }


def of_run(connection: Connection, run: Run) -> RunReadings | None:
    if run.verdict is not Verdict.FAIL:
        return None
    return RunReadings(run, silicon.readings_of(connection, [run.id]).get(run.id))


def explain(connection: Connection, finding: Finding) -> Finding:
    """The finding, with a throttled GPU as its likely cause if its runs show one."""
    found = silicon.readings_of(connection, finding.evidence)
    read = runs.by_ids(connection, (run_id for run_id in found if found[run_id].gpus))
    throttled = [RunReadings(run, found[run.id]).throttled for run in read]
    return meaning.blame_throttling(finding, throttled)


def coverage(connection: Connection) -> str:
    seen = sights.get(connection, SILICON)
    if seen is None:
        return "DCGM's live evidence is absent: no scheduler reads it. See `canary health`."
    return f"GPU health, as of {rfc3339(seen.at)}: {seen.why or 'DCGM reports on every node.'}"


def attach(site: Site) -> int:
    """Read Prometheus for the failed runs that lack readings. Returns how many gained some."""
    if site.config.prometheus is None or site.store.simulated:
        return 0
    try:
        with open_dcgm(site) as dcgm:
            return attach_from(site, dcgm)
    except TelemetryError as error:
        _log.warning("GPU readings were not attached. %s", error)
        return 0


def attach_from(site: Site, dcgm: Dcgm) -> int:
    """Returns how many failed runs gained readings. A saved page fits only runs of its time."""
    now = site.clock.now()
    since, until = now - _REACH, now
    if saved := isinstance(dcgm, SavedSamples):
        times = [datetime.fromtimestamp(series.points[0].at, UTC) for series in dcgm.series]
        since, until = min(times) - timedelta(hours=1), max(times) + _LAG
    with site.store.read() as connection:
        ends = silicon.failed_runs(connection, since, until, unread=not saved, limit=_AT_ONCE)
        details = runs.details(connection, ends)
        before = silicon.readings_of(connection, ends)

    read: dict[int, Readings] = {}
    shown: dict[tuple[Window, tuple[str, ...]], list[Gpu]] = {}  # a Job's rails share one reading
    for detail in details:
        run = detail.run
        end = (ends[run.id] or run.at + _USUAL_RUN) + _LAG
        window = Window(run.at - _LAG, min(end, now))
        if (key := (window, run.nodes)) not in shown:
            source = dcgm.within(window) if isinstance(dcgm, SavedSamples) else dcgm
            nodes = [Node(name, "", run.cell) for name in run.nodes]
            shown[key] = read_gpus(source, locate(source, nodes, window), window) if nodes else []
        # One node's page must not take away another's, nor an empty answer what a page gave.
        fresh = {gpu.node for gpu in shown[key]}
        old = before.get(run.id, Readings(final=False, exact=True, gpus=()))
        kept = tuple(gpu for gpu in old.gpus if gpu.node not in fresh)
        used, exact = _used(site, detail, shown[key])
        if used or not saved:
            final = old.final or (not saved and end <= now)
            read[run.id] = Readings(final, exact and (old.exact or not kept), (*kept, *used))

    if read:
        with site.store.write() as connection:
            silicon.put_readings(connection, read)
            for finding in findings.open_findings(connection, origin=Origin.RUNS):
                if not read.keys().isdisjoint(finding.evidence):
                    findings.save(connection, explain(connection, finding))
    return sum(bool(readings.gpus) for readings in read.values())


def _used(site: Site, detail: RunDetail, gpus: Sequence[Gpu]) -> tuple[Sequence[Gpu], bool]:
    """The cards that the run used, or all of them and False where that cannot be told."""
    run = detail.run
    each = Topology.parse(run.key.topology).gpus_per_node or 0
    sku = site.catalog.skus.get(run.key.sku)
    if not gpus or (sku and each == sku.gpus):
        return gpus, True
    with site.store.read() as connection:
        buses = buses_in(logs.text_of(connection, detail.log_id) or "")
    used = [gpu for gpu in gpus if is_among(gpu.pci_bus_id, buses)]
    nodes = [gpu.node for gpu in used]
    return (used, True) if used and max(map(nodes.count, nodes)) <= each else (gpus, False)
