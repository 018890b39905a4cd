"""The /metrics page. Its labels name cells, nodes and rails, and never a tenant or a pod."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from canary.errors import ClusterError
from canary.findings.waivers import standing
from canary.model.findings import Origin
from canary.model.jobs import Trigger
from canary.model.nodes import Node, by_cell
from canary.model.sight import FLAPS
from canary.server.bandwidth_series import PREFIX, BandwidthSeries
from canary.server.proof_series import ProofSeries
from canary.server.service import Service
from canary.store import drift, jobs, nights, queue, settings
from canary.store.database import Connection
from canary.turns import stored as turns
from canary.version import __version__

LABELS = frozenset(
    ("cell", "node", "probe", "rail", "state", "finding", "kind", "origin", "cause", "trigger")
) | {"part", "version"}

_Samples = Iterable[tuple[Sequence[str], float]]


class MetricsPage:
    def __init__(self, service: Service) -> None:
        self._service, self._site = service, service.site
        self._lock = threading.Lock()
        self._bandwidths = BandwidthSeries(self._site.config)
        self._proofs = ProofSeries(self._site)
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def render(self) -> list[bytes]:
        with self._lock:
            page = [generate_latest(self._registry)]
            if self._service.parts.works("metrics"):
                page += self._proofs.text(self._site.clock.now()) + self._bandwidths.text()
            return page

    def collect(self) -> Iterator[Metric]:
        """The store's metrics if it answers, and the scheduler's own in any case."""
        nodes, stored = self._service.fleet.last_known(), []
        with self._service.parts.attempt("metrics"):
            stored = list(self._from_store(nodes))
        yield from stored
        yield from self._own(nodes)

    def _own(self, nodes: Sequence[Node]) -> Iterator[Metric]:
        service, cells = self._service, sorted({node.cell for node in nodes})
        yield _gauge("build_info", "The version that runs.", ["version"], [([__version__], 1)])
        beat = service.heartbeat.timestamp() if service.heartbeat else 0
        yield _single("heartbeat_timestamp_seconds", "The last full round of dispatch.", beat)
        fresh_s = self._site.config.gates.fresh_for.total_seconds()
        yield _single("evidence_fresh_seconds", "The age at which evidence is stale.", fresh_s)
        parts = [([part], not why) for part, why in service.parts.problems().items()]
        yield _gauge("part_up", "Whether a part's last turn worked.", ["part"], parts)
        sight = service.sights.get(FLAPS)
        blind = Counter(node.cell for node in nodes if not sight or node.name in sight.blind)
        yield _by_cell("flap_blind_nodes", "Nodes whose flaps would go unseen.", cells, blind)
        with suppress(ClusterError):
            states = Counter((node.cell, _state(node)) for node in service.fleet.nodes())
            keys = [(cell, state) for cell in cells for state in ("idle", "busy", "unavailable")]
            counts = [(key, states[key]) for key in keys]
            yield _gauge("nodes", "The pools' nodes.", ["cell", "state"], counts)

    def _from_store(self, nodes: Sequence[Node]) -> Iterator[Metric]:
        cells = sorted({node.cell for node in nodes})
        with self._site.store.read() as connection:
            self._bandwidths.refresh(connection, nodes)
            yield from self._work(connection, cells)
            yield from self._turns(connection, nodes)
        self._proofs.refresh(nodes)
        found = standing(self._site)
        counts = Counter(finding.cell for finding in found)
        yield _by_cell("findings", "Findings that are open and not waived.", cells, counts)
        tripped = {finding.cell: 1 for finding in found if finding.origin is Origin.BREAKER}
        yield _by_cell("breaker_open", "Whether the breaker holds back action.", cells, tripped)
        names = ["finding", "cell", "kind", "origin", "cause", "node", "rail"]
        each = [
            ((str(f.id), f.cell, f.kind, f.origin, f.cause, node, f.rail), 1)
            for f in found
            for node in [f.nodes[0] if len(f.nodes) == 1 else ""]
        ]
        yield _gauge("finding_open", "One series for each such finding.", names, each)

    def _turns(self, connection: Connection, nodes: Sequence[Node]) -> Iterator[Metric]:
        config, now = self._site.config, self._site.clock.now()
        each = [
            turns.figures(connection, config, members, turns.load_standings(connection, cell), now)
            for cell, members in by_cell(nodes).items()
        ]
        for name, about, field in (
            ("turn_waiting_nodes", "Busy nodes that are due for a turn.", "waiting"),
            ("turn_held_nodes", "Nodes with GPUs that are free and held.", "held"),
            ("turn_overdue_nodes", "Nodes whose hold is past its deadline.", "overdue"),
        ):
            yield _gauge(name, about, ["cell"], [([f.cell], len(getattr(f, field))) for f in each])
        used = [([f.cell], f.gpu_seconds_today / max(1, f.budget_gpu_seconds)) for f in each]
        yield _gauge("turn_budget_used_ratio", "Of this UTC day's budget.", ["cell"], used)
        about = "GPU time that was free and held for turns, waiting included."
        spent = CounterMetricFamily(PREFIX + "turn_gpu_seconds", about, labels=["cell"])
        for figures in each:
            spent.add_metric([figures.cell], figures.gpu_seconds)
        yield spent

    def _work(self, connection: Connection, cells: Sequence[str]) -> Iterator[Metric]:
        now, backlog = self._site.clock.now(), queue.backlog(connection)
        waiting = [([trigger], *backlog.get(trigger, (0, now))) for trigger in Trigger]
        counts = [(labels, count) for labels, count, _ in waiting]
        yield _gauge("queue_requests", "Open requests.", ["trigger"], counts)
        ages = [(labels, (now - since).total_seconds()) for labels, _, since in waiting]
        yield _gauge("queue_oldest_age_seconds", "The oldest one's age.", ["trigger"], ages)
        yield _by_cell("jobs", "Probes that hold nodes.", cells, jobs.count_active(connection))
        spent = CounterMetricFamily(
            PREFIX + "gpu_seconds", "GPU time that probes have held.", labels=["cell", "trigger"]
        )
        for labels, seconds in jobs.gpu_seconds_ever(connection).items():
            spent.add_metric(labels, seconds)
        yield spent
        about = "Drifts that close the cell's gate, as of its last check."
        yield _by_cell("drift_open", about, cells, drift.open_counts(connection))
        paused = bool(settings.get(connection, settings.PAUSED))
        yield _single("paused", "Whether probing is paused.", paused)
        if due := nights.last_due(connection, now):
            about = "When the last nightly sweep was due."
            yield _single("nightly_last_timestamp_seconds", about, due.timestamp())


def _state(node: Node) -> str:
    return {None: "idle", "busy": "busy"}.get(node.obstacle, "unavailable")


def _gauge(name: str, about: str, labels: Sequence[str], samples: _Samples) -> Metric:
    assert LABELS.issuperset(labels)
    family = GaugeMetricFamily(PREFIX + name, about, labels=labels)
    for values, value in samples:
        family.add_metric([str(each) for each in values], value)
    return family


def _single(name: str, about: str, value: float) -> Metric:
    return _gauge(name, about, [], [([], value)])


def _by_cell(name: str, about: str, cells: Iterable[str], counts: Mapping[str, int]) -> Metric:
    """A gauge by cell, with zeros too, so that an alert rule can tell none from no data."""
    samples = [([cell], counts.get(cell, 0)) for cell in sorted({*cells, *counts})]
    return _gauge(name, about, ["cell"], samples)
