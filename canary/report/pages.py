"""The pages of the review. The file and the live server show the same ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Protocol

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from canary.capacity.review import review
from canary.config.base import format_duration, format_size
from canary.drift.rules import wording
from canary.gates import cell as gates
from canary.gates.survey import CellSurvey, survey
from canary.model.baselines import Baseline, BaselineState
from canary.model.decisions import Decision
from canary.model.nodes import Fleet
from canary.model.reasons import REASONS
from canary.report import capacity, charts, formats
from canary.report import review as report
from canary.report.rules import HeatMap
from canary.site import Site
from canary.version import __version__
from canary.wording import some_of


class Links(Protocol):
    def page(self, name: str) -> str:
        """The link to `baselines`, `capacity` or, with an empty name, the overview."""

    def cell(self, name: str) -> str: ...

    def run(self, run_id: int) -> str | None:
        """The link to a run, or None if it has no page here."""


@dataclass(frozen=True, slots=True)
class Cell:
    name: str
    gate: Decision | None  # None for the runs of no known cell
    trends: report.Trends
    heat_map: HeatMap


class Pages:
    """Made for one report or one request: it asks the cluster once, and each cell's gate once."""

    def __init__(
        self, site: Site, fleet: Fleet | None, trends: dict[str, report.Trends] | None = None
    ) -> None:
        """`trends` carries the analysis of the history from one request to the next."""
        self._site = site
        self._trends = {} if trends is None else trends
        self._cells: dict[str, Cell] = {}
        self._surveys: dict[str, CellSurvey] = {}
        self._inventory = report.take_inventory(fleet)
        self.cell_names = report.cells(site, self._inventory)

    def cell(self, name: str) -> Cell:
        if name not in self._cells:
            site, (nodes, why) = self._site, self._inventory
            self._trends[name] = report.trends(site, name, self._trends.get(name))
            members = {node.name for node in nodes or () if node.cell == name}
            seen = self._surveys[name] = survey(site, name, members)
            gate = gates.decide_cell(site, name, nodes, why, seen) if name else None
            heat_map = report.cell_heat_map(site, name, self._inventory, seen)
            self._cells[name] = Cell(name, gate, self._trends[name], heat_map)
        return self._cells[name]

    def overview(self, links: Links) -> Markup:
        cells = [self.cell(name) for name in self.cell_names]
        urgency = {"closed": 0, "unknown": 1, "open": 2}
        return render(
            "overview",
            links=links,
            cells=sorted(cells, key=lambda cell: urgency[cell.gate.decision] if cell.gate else 3),
            has_inventory=self._inventory.nodes is not None,
            findings=report.open_findings(self._site),
            proposals=self._baselines_in(BaselineState.PROPOSED),
            approved=self._baselines_in(BaselineState.APPROVED),
        )

    def cell_page(self, name: str, links: Links) -> Markup:
        cell, site = self.cell(name), self._site
        nodes = [node for leaf in cell.heat_map.leaves.values() for node in leaf]
        starts = [line.points[0].at for line in cell.trends.timelines if line.points]
        return render(
            "cell",
            links=links,
            cell=cell,
            nodes=nodes,
            findings=report.open_findings(site, name),
            flaps=report.flaps(site, nodes, min(starts)) if starts else [],
            fresh_for=format_duration(site.config.gates.fresh_for),
        )

    def baselines(self, links: Links) -> Markup:
        return render(
            "baselines",
            links=links,
            records=self._baselines,
            proposals=self._baselines_in(BaselineState.PROPOSED),
            approved=self._baselines_in(BaselineState.APPROVED),
        )

    def capacity(self) -> Markup:
        found = review(self._site, self._inventory.nodes, surveys=self._surveys)
        return render("capacity", sections=capacity.sections(self._site, found))

    def document(self, bodies: Mapping[str, Markup], links: Links, **assets: Any) -> str:
        return render(
            "document",
            bodies=bodies,
            links=links,
            cell_names=self.cell_names,
            simulated=self._site.store.simulated,
            now=self._site.clock.now(),
            version=__version__,
            **assets,
        )

    @cached_property
    def _baselines(self) -> list[report.BaselineRecord]:
        return report.baseline_records(self._site)

    def _baselines_in(self, state: BaselineState) -> list[Baseline]:
        return [record.baseline for record in self._baselines if record.baseline.state is state]


def run_page(record: report.RunRecord, links: Links) -> Markup:
    return render("run", links=links, **record._asdict(), run=record.detail.run, meanings=REASONS)


def render(template: str, **values: Any) -> Markup:
    return Markup(_templates().get_template(f"{template}.html").render(values))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("canary.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(charts=charts, wording=wording, formats=formats)
    environment.filters.update(
        percent=formats.percent,
        figure=formats.figure,
        day=formats.day,
        moment=formats.moment,
        some=some_of,
        cell_name=formats.cell_name,
        size=format_size,
    )
    return environment
