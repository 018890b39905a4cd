"""Keeps the stored findings in step with the stored runs, whoever launched them."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from canary.findings.rules.diagnosis import Diagnosis, Present, diagnose
from canary.gpu_health.readings import explain
from canary.model.findings import Event, EventKind, Finding, Origin
from canary.model.runs import Run, Source, Target
from canary.model.scope import SUPERSEDED
from canary.proof.loading import load_rule
from canary.proof.rules import Claim, ProofRule, follows
from canary.site import Site
from canary.store import cell_members, events, findings, runs
from canary.store.database import Connection

_DELETED = " (deleted)"


class CellHistory(NamedTuple):
    runs: list[Run]
    findings: list[Finding]  # the open ones, and those that closed during these runs
    events: list[Event]  # since the first of these runs


def recall(
    connection: Connection, site: Site, cell: str, also_nodes: Collection[str] = ()
) -> CellHistory:
    """What the diagnosis and the planner need to know of a cell."""
    still_open = findings.open_findings(connection, cell)
    wanted = {*also_nodes, *(node for finding in still_open for node in finding.nodes)}
    recent = site.recent_runs.of_cell(connection, cell, site.config.findings.window, wanted)
    closed = findings.closed_since(connection, recent[0].at, cell, Origin.RUNS) if recent else []
    happened = events.since_runs(connection, recent)
    for event in (event for event in happened if event.kind is EventKind.DELETED):
        recent = [_set_apart(run, event) for run in recent]
    return CellHistory(recent, [*still_open, *closed], happened)


def _set_apart(run: Run, deletion: Event) -> Run:
    """The run with its deleted node renamed, so that a namesake inherits none of its failures."""
    if deletion.node not in run.nodes or follows(run, deletion.after_job, deletion.at):
        return run
    states = (
        s._replace(name=s.name + _DELETED) if s.name == deletion.node else s for s in run.states
    )
    return run._replace(states=tuple(states))


class Review(NamedTuple):
    """A cell's findings, with all that they were drawn from."""

    diagnosis: Diagnosis
    rule: ProofRule
    measured: Collection[str]  # the nodes whose newest run was in this cell
    remembered: Collection[str]  # the nodes that it has had, and that are not deleted or moved


def review(site: Site, cells: Iterable[str] | None = None) -> list[Finding]:
    """Returns the findings that it opened or closed. A second call changes nothing."""
    with site.store.read() as connection:
        chosen = runs.cells(connection) if cells is None else sorted(set(cells))
    changed = []
    for cell in chosen:
        diagnosis = review_cell(site, cell).diagnosis
        changed += [*diagnosis.closed, *diagnosis.opened]
    return changed


def review_cell(site: Site, cell: str, also_nodes: Collection[str] = ()) -> Review:
    """Takes the writers' lock only if there is something to write."""
    with site.store.read() as connection:
        seen = _review(connection, site, cell, also_nodes)
    if not (seen.diagnosis.opened or seen.diagnosis.updated or seen.diagnosis.closed):
        return seen
    with site.store.write() as connection:
        seen = _review(connection, site, cell, also_nodes)
        diagnosis = seen.diagnosis
        for finding in diagnosis.closed:
            findings.close(connection, finding.id, site.clock.now(), finding.closed_why)
        diagnosis.updated, diagnosis.opened = (
            [findings.save(connection, explain(connection, finding)) for finding in changed]
            for changed in (diagnosis.updated, diagnosis.opened)
        )
        diagnosis.open = findings.open_findings(connection, cell)
    return seen


def _review(connection: Connection, site: Site, cell: str, also_nodes: Collection[str]) -> Review:
    history, now = recall(connection, site, cell, also_nodes), site.clock.now()
    members = runs.cells_of(connection, cell)
    remembered = {node for _, node in cell_members.load(connection, cell)}
    happened, defers = history.events, site.defers(connection, "layout_digest")
    rule = load_rule(connection, site, cell, happened)
    deleted = {event.node for event in happened if event.kind is EventKind.DELETED} - remembered
    rails = {"", *(rail for pool in site.config.pools for rail in pool.rails)}

    def proves(run: Run, target: Target) -> bool:
        """Of a node that we have never seen, logs from elsewhere are all there is."""
        never_seen = run.source is Source.INGEST and target.node not in remembered
        return never_seen or not (defers or rule.flaw(Claim(run, target)))

    def exists(node: str, rail: str) -> bool:
        configured = rail in rails or node not in remembered or defers or not site.config.pools
        return configured and node not in deleted and not node.endswith(_DELETED)

    diagnosis = diagnose(
        cell, history.runs, history.findings, site.config, now, Present(proves, exists)
    )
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
    return Review(diagnosis, rule, members, remembered)
