"""Loads all that `status` and the cell gate read about one cell."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from canary.findings.review import review_cell
from canary.findings.rules.port_histories import PortHistories
from canary.gates.rules.evidence import Examiner
from canary.model.baselines import Baseline
from canary.model.findings import Finding, Waiver
from canary.model.runs import SeriesKey
from canary.site import Site
from canary.store import baselines, events, findings, runs, waivers


@dataclass(frozen=True, slots=True)
class CellSurvey:
    measured: Collection[str]  # the nodes that the store has in this cell
    port_histories: PortHistories
    findings: Sequence[Finding]  # open, waived or not
    waivers: Sequence[Waiver]
    baselines: Mapping[SeriesKey, Baseline]
    examiner: Examiner


def survey(site: Site, cell: str, members: Collection[str] = ()) -> CellSurvey:
    """Reviews first, so that a process that died before its review hides nothing."""
    port_histories, now = review_cell(site, cell, members).port_histories, site.clock.now()
    oldest = min(
        (
            series.successes[0].at
            for series in port_histories.all_series.values()
            if series.successes
        ),
        default=now,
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
    examiner = Examiner(port_histories, happened, approved, site.config.gates.fresh_for, now)
    return CellSurvey(measured, port_histories, found, excuses, approved, examiner)
