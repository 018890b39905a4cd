"""The metrics that have a series for each node or target, kept as text and renewed node by node.

The client library takes seconds over the 150,000 samples of 5,000 nodes. Only the pools' targets
appear, whose names Kubernetes and the configuration confine to characters that need no escape.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from canary.config.site import Config
from canary.model.nodes import Node
from canary.probes.kinds import targets_of
from canary.store import newest
from canary.store.database import Connection
from canary.store.lookup import chunks

PREFIX = "nccl_canary_"
_BUSBW = PREFIX + "busbw_bytes_per_second"
_FLOOR = PREFIX + "busbw_floor_ratio"
_BASELINE = PREFIX + "busbw_baseline_ratio"
_HELP = {
    _BUSBW: "busbw of the newest run that passed or failed.",
    _FLOOR: "That busbw over the efficiency floor.",
    _BASELINE: "That busbw over the baseline.",
}


class _NodeSeries(NamedTuple):
    place: tuple[str, str]  # cell and pool
    lines: tuple[bytes, ...]  # for each of the three metrics


class BandwidthSeries:
    def __init__(self, config: Config) -> None:
        self._due = {
            pool.name: {(target.probe, target.rail) for target in targets_of(pool, "")}
            for pool in config.pools
        }
        self._revision = newest.Revision(0, 0)
        self._kept: dict[str, _NodeSeries] = {}

    def refresh(self, connection: Connection, nodes: Sequence[Node]) -> None:
        before, now = self._revision, newest.revision(connection)
        # A store that was restored from a backup has gone back.
        if now.last_rejudgement != before.last_rejudgement or now.last_run < before.last_run:
            self._kept = {}
        measured = newest.nodes_measured_after(connection, before.last_run) if self._kept else ()
        self._kept = {
            node.name: kept
            for node in nodes
            if (kept := self._kept.get(node.name))
            if kept.place == (node.cell, node.pool) and node.name not in measured
        }
        self._revision = now
        for some in chunks([node for node in nodes if node.name not in self._kept], 500):
            results = newest.results(connection, [node.name for node in some])
            self._kept |= {n.name: self._write(n, results.get(n.name, ())) for n in some}

    def text(self) -> list[bytes]:
        parts = []
        for index, (name, about) in enumerate(_HELP.items()):
            parts.append(heading(name, about))
            parts += [kept.lines[index] for kept in self._kept.values()]
        return parts

    def _write(self, node: Node, results: Iterable[newest.NewestResult]) -> _NodeSeries:
        due = self._due[node.pool]
        speeds = floors = baselines = ""
        for probe, rail, _, busbw, floor, baseline in results:
            if (probe, rail) not in due or busbw is None:
                continue
            labels = f'{{cell="{node.cell}",node="{node.name}",probe="{probe}",rail="{rail}"}}'
            speeds += f"{_BUSBW}{labels} {busbw * 1e9:.5g}\n"
            if floor:
                floors += f"{_FLOOR}{labels} {busbw / floor:.4f}\n"
            if baseline:
                baselines += f"{_BASELINE}{labels} {busbw / baseline:.4f}\n"
        lines = (speeds.encode(), floors.encode(), baselines.encode())
        return _NodeSeries((node.cell, node.pool), lines)


def heading(name: str, about: str) -> bytes:
    return f"# HELP {name} {about}\n# TYPE {name} gauge\n".encode()
