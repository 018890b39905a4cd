"""Simulated nightly sweeps as columns: quick enough to make by the thousand.

The fleet model: each port has a fixed efficiency, normal around 1 with 0.5% deviation. A run
measures its slowest port, times noise of 0.7% deviation. In 2% of runs congestion takes a further
5 to 30%. Three random ports are faulty, by 5 to 50%. Partners are drawn anew each night.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np

from canary.config.drift import DriftSettings
from canary.drift.rules.detect import find_drifts
from canary.drift.rules.nights import Nights
from canary.model.baselines import Baseline, BaselineState, SizePoint
from canary.model.history import History, TextColumn
from canary.model.nodes import NodeState
from canary.model.runs import (
    FABRIC,
    NVLINK,
    RAIL,
    Judgement,
    Run,
    RunDetail,
    SeriesKey,
    Source,
    Verdict,
)
from canary.model.table import Half, Row
from canary.store import baselines, recording

START = datetime(2025, 11, 1, 2, tzinfo=UTC)
KEYS = {
    RAIL: SeriesKey("h100-sxm", "2x1-ib400", "all_reduce", "float", "ring", "1G"),
    NVLINK: SeriesKey("h100-sxm", "1x8-nvlink", "all_reduce", "float", "auto", "4G"),
    FABRIC: SeriesKey("h100-sxm", "4x8-ib400", "all_reduce", "float", "ring", "4G"),
}
BUSBW = {RAIL: 48.0, NVLINK: 478.0, FABRIC: 380.0}
WIDTH = {RAIL: 2, NVLINK: 1, FABRIC: 4}
SOFTWARE = {"driver": "570", "kernel": "6.8", "nccl": "2.27", "image": "tests:1"}
_SIZES = (1 << 10, 1 << 15, 1 << 20, 1 << 25, 1 << 30)


@dataclass
class Sweeps:
    """Change `speed`, `measured` and the software, then call `histories()` or `drifts()`."""

    seed: int = 0
    nodes: int = 128
    rails: int = 8
    nights: int = 90
    faulty: int = 3
    probes: tuple[str, ...] = (RAIL,)
    cell: str = "cell-7"
    prefix: str = "n"
    start: datetime = START
    same_partners: bool = False

    def __post_init__(self):
        self.random = np.random.default_rng(self.seed)
        self.names = [f"{self.prefix}{node:03}" for node in range(self.nodes)]
        self.rail_names = list("abcdefgh"[: self.rails])
        self.efficiency = self.random.normal(1, 0.005, (self.nodes, self.rails))
        self.faulty_ports = self.random.choice(self.efficiency.size, self.faulty, replace=False)
        self.speed = np.ones((self.nights, self.nodes, self.rails))
        self.speed.reshape(self.nights, -1)[:, self.faulty_ports] = self.random.uniform(
            0.5, 0.95, self.faulty
        )
        self.measured = np.ones((self.nights, self.nodes), dtype=bool)
        self.versions = {name: [version] for name, version in SOFTWARE.items()}
        self.software = {name: np.zeros((self.nights, self.nodes), dtype=int) for name in SOFTWARE}

    def upgrade(self, name, version, night, nodes=slice(None)):
        if version not in self.versions[name]:
            self.versions[name].append(version)
        self.software[name][night:, nodes] = self.versions[name].index(version)

    def healthy_port(self):
        ports = np.setdiff1d(np.arange(self.efficiency.size), self.faulty_ports)
        return divmod(int(self.random.choice(ports)), self.rails)

    def night_of(self, moment):
        return round((moment - self.start) / timedelta(days=1))

    def histories(self):
        return [self._history(probe) for probe in self.probes]

    def drifts(self, approved=True):
        cell = [Nights(h, baseline_of(h) if approved else None) for h in self.histories()]
        return find_drifts(cell, [], DriftSettings())

    def _history(self, probe):
        width, rails = WIDTH[probe], self.rails if probe == RAIL else 1
        groups = [self._groups(night, width) for night in range(self.nights)]
        night = np.repeat(np.arange(self.nights), [len(group) * rails for group in groups])
        members = np.repeat(np.concatenate(groups), rails, axis=0)
        rail = np.arange(len(night)) % rails
        ports = self.speed * self.efficiency
        if probe == RAIL:
            share = ports[night[:, None], members, rail[:, None]].min(axis=1)
        elif probe == FABRIC:
            share = ports.min(axis=2)[night[:, None], members].min(axis=1)
        else:
            share = self.random.normal(1, 0.005, self.nodes)[members[:, 0]]
        share = share * self.random.normal(1, 0.007, len(night))
        congested = self.random.random(len(night)) < 0.02
        share[congested] *= 1 - self.random.uniform(0.05, 0.3, congested.sum())
        run, node = np.repeat(np.arange(len(night)), width), members.ravel()
        return History(
            cell=self.cell,
            key=KEYS[probe],
            floor=0.8 * BUSBW[probe],
            at=int(self.start.timestamp()) + night * 86_400 + 600 * width,
            busbw=np.round(BUSBW[probe] * share, 2).clip(min=0.01),
            rail=TextColumn.of(self.rail_names if probe == RAIL else [""], rail),
            run=run,
            node=TextColumn.of(self.names, node),
            leaf=TextColumn.of([f"leaf-{n // 16}" for n in range(self.nodes)], node),
            software={
                name: TextColumn.of(self.versions[name], codes[night[run], node])
                for name, codes in self.software.items()
            },
        )

    def _groups(self, night, width):
        nodes = np.flatnonzero(self.measured[night])
        nodes = nodes if self.same_partners else self.random.permutation(nodes)
        return nodes[: len(nodes) // width * width].reshape(-1, width)


def baseline_of(history):
    """From the first five nights, and approved then."""
    fifth = np.unique(history.at)[:5][-1]
    early = history.busbw[history.at <= fifth]
    early = early[early > 0.97 * np.quantile(early, 0.8)]
    busbw, at = float(np.median(early)), datetime.fromtimestamp(int(fifth), UTC)
    curve = tuple(SizePoint(size, _at_size(busbw, size), 0.01, 20.0) for size in _SIZES)
    baseline = Baseline(
        0, history.key, 1, BaselineState.APPROVED, busbw, 0.008, 0.025, curve, 8, at
    )
    return replace(baseline, approved_at=at, approved_by="ops", approved_reason="bring-up")


def approve(site, history):
    with site.store.write() as connection:
        return baselines.add(connection, baseline_of(history))


def save(site, history, nights=slice(None)):
    """Store these of its nights. The site's store must be a simulated one."""
    wanted = np.isin(history.at, np.unique(history.at)[nights])
    with site.store.read() as connection:
        baseline = baselines.in_force(connection).get(history.key)
    details = {
        recording.fingerprint(d.run.cell, d.run.key, d.run.rail, d.run.nodes, str(d.run.at)): d
        for d in details_of(history, np.flatnonzero(wanted), baseline)
    }
    save_details(site.store, details)


def save_details(store, by_fingerprint):
    judged = [recording.Judged(*each) for each in by_fingerprint.items()]
    with store.write() as connection:
        recording.save(connection, judged, START)


def details_of(history, positions, baseline):
    probe = next(probe for probe, key in KEYS.items() if key == history.key)
    columns = {"node": history.node, "leaf": history.leaf, **history.software}
    text = SimpleNamespace(
        **{name: np.array(c.names)[c.codes].tolist() for name, c in columns.items()}
    )
    for position in positions.tolist():
        first, busbw = position * WIDTH[probe], float(history.busbw[position])
        slow = busbw < (baseline.limit if baseline else history.floor)
        reason = "below_baseline" if baseline else "below_floor"
        judgement = Judgement(
            Verdict.FAIL if slow else Verdict.PASS,
            (reason,) if slow else (),
            busbw,
            history.floor,
            *((baseline.busbw, baseline.id, baseline.limit) if baseline else (None,) * 3),
            proven=True,
        )
        states = tuple(
            NodeState(text.node[m], "", "", text.driver[m], text.kernel[m], text.leaf[m])
            for m in range(first, first + WIDTH[probe])
        )
        at = datetime.fromtimestamp(int(history.at[position]), UTC)
        rail = history.rail.names[history.rail.codes[position]]
        run = Run(
            0, at, Source.SIMULATED, probe, rail, history.cell, states, history.key, judgement
        )
        run = run._replace(nccl_version=text.nccl[first], image=text.image[first])
        yield RunDetail(run, tuple(_row(size, _at_size(busbw, size)) for size in _SIZES))


def _at_size(busbw, size):
    return round(busbw * 1.002 * size / (size + (1 << 21)), 2)


def _row(size, busbw):
    half = Half(round(size / max(busbw, 0.01) / 1000, 1), busbw, busbw, 0)
    return Row(size, "float", "sum", half, half)
