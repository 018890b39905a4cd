"""Keeps the stored findings in step with the stored runs, whoever launched them."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from canary.findings.rules.diagnosis import Diagnosis, diagnose
from canary.gpu_health.readings import explain
from canary.model.findings import Finding, Origin
from canary.model.runs import Run
from canary.model.scope import SUPERSEDED
from canary.site import Site
from canary.store import findings, runs
from canary.store.database import Connection


class CellHistory(NamedTuple):
    runs: list[Run]
    findings: list[Finding]  # the open ones, and those that closed during these runs


def recall(
    connection: Connection, site: Site, cell: str, also_nodes: Collection[str] = ()
) -> CellHistory:
    """What the diagnosis and the planner need to know of a cell."""
    recent = site.recent_runs.of_cell(connection, cell, site.config.findings.window, also_nodes)
    closed = findings.closed_since(connection, recent[0].at, cell, Origin.RUNS) if recent else []
    return CellHistory(recent, [*findings.open_findings(connection, cell), *closed])


def review(site: Site, cells: Iterable[str] | None = None) -> list[Finding]:
    """Returns the findings that it opened or closed. A second call changes nothing."""
    with site.store.read() as connection:
        chosen = runs.cells(connection) if cells is None else sorted(set(cells))
    changed = []
    for cell in chosen:
        diagnosis = review_cell(site, cell)
        changed += [*diagnosis.closed, *diagnosis.opened]
    return changed


def review_cell(site: Site, cell: str, also_nodes: Collection[str] = ()) -> Diagnosis:
    """Takes the writers' lock only if there is something to write."""
    with site.store.read() as connection:
        diagnosis = _diagnose(connection, site, cell, also_nodes)
    if not (diagnosis.opened or diagnosis.updated or diagnosis.closed):
        return diagnosis
    with site.store.write() as connection:
        diagnosis = _diagnose(connection, site, cell, also_nodes)
        for finding in diagnosis.closed:
            findings.close(connection, finding.id, site.clock.now(), finding.closed_why)
        diagnosis.updated, diagnosis.opened = (
            [findings.save(connection, explain(connection, finding)) for finding in changed]
            for changed in (diagnosis.updated, diagnosis.opened)
        )
        diagnosis.open = findings.open_findings(connection, cell)
    return diagnosis


def _diagnose(
    connection: Connection, site: Site, cell: str, also_nodes: Collection[str]
) -> Diagnosis:
    history, now = recall(connection, site, cell, also_nodes), site.clock.now()
    diagnosis = diagnose(cell, *history, site.config, now)
    members = runs.cells_of(connection, cell)
    # A partner from another cell is that cell's concern.
    foreign = [f for f in diagnosis.opened if not any(node in members for node in f.nodes)]
    diagnosis.opened = [finding for finding in diagnosis.opened if finding not in foreign]
    diagnosis.open = [finding for finding in diagnosis.open if finding not in foreign]
    # Nodes that have moved here brought their runs, from which their findings are drawn anew.
    diagnosis.closed += [
        replace(finding, closed_at=now, closed_why=SUPERSEDED)
        for finding in findings.open_findings(connection, origin=Origin.RUNS)
        if finding.cell != cell and all(node in members for node in finding.nodes)
    ]
    return diagnosis
