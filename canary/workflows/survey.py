"""Loads all that `status` and the cell gate read about one cell."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from canary.analysis.evidence import Examiner
from canary.analysis.ledger import Ledger
from canary.model.baselines import Baseline
from canary.model.findings import Finding, Waiver
from canary.model.runs import SeriesKey
from canary.store import baselines, events, findings, runs, waivers
from canary.workflows.review import review_cell
from canary.workflows.site import Site


@dataclass(frozen=True, slots=True)
class Survey:
    measured: Collection[str]  # the nodes that the store has in this cell
    ledger: Ledger
    findings: Sequence[Finding]  # open, waived or not
    waivers: Sequence[Waiver]
    baselines: Mapping[SeriesKey, Baseline]
    examiner: Examiner


def survey(site: Site, cell: str, members: Collection[str] = ()) -> Survey:
    """Reviews first, so that a process that died before its review hides nothing."""
    ledger, now = review_cell(site, cell, members).ledger, site.clock.now()
    oldest = min(
        (lane.successes[0].at for lane in ledger.lanes.values() if lane.successes), default=now
    )
    with site.store.read() as connection:
        measured = runs.cells_of(connection, cell)
        happened = events.search(connection, min(oldest, now), {*members, *measured})
        approved = baselines.in_force(connection)
        # A finding from before a node was given its cell follows the node.
        found = [
            finding
            for finding in findings.open_findings(connection)
            if finding.cell == cell or any(node in members for node in finding.nodes)
        ]
        excuses = waivers.in_force(connection, now)
    examiner = Examiner(ledger, happened, approved, site.config.gates.fresh_for, now)
    return Survey(measured, ledger, found, excuses, approved, examiner)
