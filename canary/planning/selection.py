"""Turns what a person asked to probe into nodes and targets, or says what is wrong with it."""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from canary.config.site import Config
from canary.errors import UsageError
from canary.model.nodes import Node
from canary.model.runs import Target
from canary.probes.kind import Shape
from canary.probes.kinds import KINDS, require_kinds, shape_of, targets_of


@dataclass(frozen=True, slots=True)
class Selection:
    nodes: Sequence[str] = ()
    cell: str | None = None
    rails: Sequence[str] = ()
    probes: Sequence[str] = ()

    def check(self, config: Config) -> None:
        """What can be refused without a cluster."""
        configured = {rail for pool in config.pools for rail in pool.rails}
        for rail in self.rails:
            _require("rail", rail, configured)
        require_kinds(self.probes, "--probe")
        if self.rails and self.probes and Shape.PAIR not in map(shape_of, self.probes):
            raise UsageError("--rail selects rails for the rail probe", "Add `--probe rail`.")

    def targets(self, config: Config, fleet: Sequence[Node]) -> dict[str, tuple[Target, ...]]:
        """Empty only where the pools have no node at all."""
        if self.cell is not None:
            _require("cell", self.cell, {node.cell for node in fleet})
            fleet = [node for node in fleet if node.cell == self.cell]
        for name in self.nodes:
            _require("node", name, {node.name for node in fleet})
        probes = list(dict.fromkeys(self.probes)) or [
            probe for probe in KINDS if not self.rails or shape_of(probe) is Shape.PAIR
        ]
        rails = tuple(dict.fromkeys(self.rails)) or None
        chosen = {
            node.name: targets
            for node in fleet
            if not self.nodes or node.name in self.nodes
            if (targets := targets_of(config.pool(node.pool), node.name, probes, rails))
        }
        unmeasurable = [name for name in self.nodes if name not in chosen]
        if unmeasurable or (fleet and not chosen):
            raise UsageError(
                f"These probes have nothing to measure on {', '.join(unmeasurable) or 'any node'}",
                "; ".join(f"{kind.name} needs {kind.requires}" for kind in KINDS.values()) + ".",
            )
        return chosen


def _require(kind: str, name: str, known: Collection[str]) -> None:
    if name in known:
        return
    close = difflib.get_close_matches(name, known, n=1)
    if len(known) <= 16:
        remedy = f"There are: {', '.join(sorted(known)) or 'none'}."
    else:
        remedy = f"Did you mean {close[0]}?" if close else "Check the pools' `nodeSelector`."
    raise UsageError(f"The pools have no {kind} named {name!r}", remedy)
