"""The GPUs' health now, for `canary health`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from canary.errors import UsageError
from canary.gpu_health import readings, xids
from canary.gpu_health.dcgm import open_dcgm, reported_nodes
from canary.gpu_health.rules import readings as meaning
from canary.model.findings import Finding
from canary.model.nodes import Node
from canary.model.runs import Verdict, worst
from canary.model.silicon import Gpu
from canary.site import Site
from canary.telemetry.dcgm import PRESENT, Window


@dataclass(frozen=True, slots=True)
class Health:
    gpus: Sequence[Gpu]
    findings: Sequence[Finding]  # the open ones on their GPUs
    unreported: dict[str, int] = field(default_factory=dict)  # cards that DCGM lacks, by node

    def verdict_of(self, gpu: Gpu) -> Verdict:
        if meaning.faults_of(gpu) or any(f.subject == gpu.uuid for f in self.findings):
            return Verdict.FAIL
        blind = meaning.DECISIVE.intersection(meaning.not_measured(gpu))
        return Verdict.UNKNOWN if blind else Verdict.PASS

    @property
    def verdict(self) -> Verdict:
        others = [Verdict.FAIL] * bool(self.findings) + [Verdict.UNKNOWN] * bool(self.unreported)
        return worst([*map(self.verdict_of, self.gpus), *others])


def health(
    site: Site,
    inventory: Sequence[Node] | None,
    cell: str | None = None,
    names: Sequence[str] = (),
    files: Sequence[Path] = (),
) -> Health:
    """The chosen nodes' GPUs now. Like the scheduler, it saves faults and runs' readings."""
    now = site.clock.now()
    with open_dcgm(site, files) as dcgm:
        if inventory is None:
            inventory = reported_nodes(site, dcgm, Window(now - PRESENT, now))
        nodes = choose(inventory, cell, names)
        gpus = xids.survey(site, dcgm, nodes)
        if files and not names and cell is None:  # the question is about the pages' nodes alone
            shown = {gpu.node for gpu in gpus}
            nodes = [node for node in nodes if node.name in shown]
            if not nodes:
                raise UsageError(
                    "The pages show the health of no GPU of the pools' nodes",
                    "Check their `hostname` labels, and the exporter's counter list.",
                )
        readings.attach_from(site, dcgm)
    chosen = {node.name for node in nodes}
    with site.store.read() as connection:
        found = [f for f in xids.open_gpu_findings(connection) if chosen.intersection(f.nodes)]
    pools = {pool.name: pool.gpus for pool in site.config.pools}
    lacking = {node.name: pools.get(node.pool, node.gpus) for node in nodes}
    for gpu in gpus:
        lacking[gpu.node] -= 1
    return Health(gpus, found, {name: count for name, count in lacking.items() if count > 0})


def choose(nodes: Sequence[Node], cell: str | None, names: Sequence[str] = ()) -> list[Node]:
    chosen = [node for node in nodes if cell in (None, node.cell)]
    if cell is not None and not chosen:
        cells = ", ".join(sorted({node.cell for node in nodes} - {""})) or "none"
        raise UsageError(f"The cell {cell!r} has no node", f"The known cells: {cells}.")
    if unknown := sorted(set(names) - {node.name for node in chosen}):
        raise UsageError(f"No node {unknown[0]!r} is known", "Check its name, and `pools`.")
    return [node for node in chosen if not names or node.name in names]
