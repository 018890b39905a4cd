"""The cells of the live overview, kept from one request to the next while they still hold."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from canary.drift.gate import window_of
from canary.model.nodes import Node
from canary.report.pages import Cell, Pages
from canary.signals.watching import watches
from canary.site import Site
from canary.store import cell_members, changes, findings, waivers


class _KeptCell(NamedTuple):
    cell: Cell
    inputs: object
    until: datetime  # when its first fresh pass ages


class KeptCells:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._kept: dict[str, _KeptCell] = {}

    def refresh(self, pages: Pages) -> None:
        self._kept = {name: kept for name, kept in self._kept.items() if name in pages.cell_names}
        for name in pages.cell_names:
            self.current(pages, name)

    def current(self, pages: Pages, name: str) -> Cell:
        inputs, kept = self._inputs(pages, name), self._kept.get(name)
        if kept and self._holds(kept, inputs):
            return kept.cell
        cell, seen = pages.work_out(name, kept.cell if kept else None)
        fresh_for = self._site.config.gates.fresh_for
        measured = (r.at for s in seen.port_histories.all_series.values() for r in s.successes)
        ends = [end for at in measured if (end := at + fresh_for) >= cell.at]
        self._kept[name] = _KeptCell(cell, inputs, min(ends, default=cell.at + fresh_for))
        return cell

    def holding(self, pages: Pages) -> set[str]:
        return {
            name
            for name in pages.cell_names
            if (kept := self._kept.get(name)) and self._holds(kept, self._inputs(pages, name))
        }

    def known(self, pages: Pages, holding: Collection[str]) -> dict[str, Cell]:
        """Those that have been worked out, marked unless they are known to hold."""
        return {
            name: replace(kept.cell, outdated=name not in holding)
            for name in pages.cell_names
            if (kept := self._kept.get(name))
        }

    def _holds(self, kept: _KeptCell, inputs: object) -> bool:
        return kept.inputs == inputs and kept.cell.at <= self._site.clock.now() <= kept.until

    def _inputs(self, pages: Pages, name: str) -> object:
        """All that the cell's gate is drawn from, but for the time."""
        site, (nodes, why) = self._site, pages.inventory
        with site.store.read() as connection:
            return (
                why,
                nodes and self._as_the_gate_sees([node for node in nodes if node.cell == name]),
                window_of(site, connection, name),  # with the baselines and acknowledgements
                changes.of_cell(connection, name),
                cell_members.load(connection, name),
                findings.open_findings(connection),
                waivers.in_force(connection, site.clock.now()),
                # Each reading moves `read_until`, which matters only to a run that is later still.
                [w._replace(read_until=None) for w in watches(connection, site, name)],
            )

    def _as_the_gate_sees(self, members: Sequence[Node]) -> list[object]:
        """Tenants come and go all day, which matters only where a busy node is let off."""
        ignored = () if self._site.config.gates.busy_share else ("busy",)
        return [
            (n.state, n.pool, n.created_at, None if n.obstacle in ignored else n.obstacle)
            for n in members
        ]
