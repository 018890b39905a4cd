"""What the store keeps of each cell's turns, and the figures that people see of them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from canary.config.site import Config
from canary.model.control import held_until
from canary.model.nodes import Node
from canary.store import settings
from canary.store.database import Connection
from canary.turns.rules.due import NodeStanding, in_line
from canary.turns.rules.holds import CellHolds, budget_of

_HOLDS = TypeAdapter(CellHolds)
_STANDINGS = TypeAdapter(dict[str, NodeStanding])


def load_holds(connection: Connection, cell: str) -> CellHolds:
    """A damaged record counts as none, so that its taints are still lifted."""
    try:
        return _HOLDS.validate_python(settings.get(connection, f"turns/{cell}") or {})
    except ValidationError:
        return CellHolds()


def save_holds(connection: Connection, cell: str, holds: CellHolds) -> None:
    settings.put(connection, f"turns/{cell}", _HOLDS.dump_python(holds, mode="json"))


def load_standings(connection: Connection, cell: str) -> dict[str, NodeStanding]:
    """As the scheduler last worked them out. They are stored so that its replicas agree."""
    try:
        return _STANDINGS.validate_python(settings.get(connection, f"standings/{cell}") or {})
    except ValidationError:
        return {}


def save_standings(connection: Connection, cell: str, standings: dict[str, NodeStanding]) -> None:
    settings.put(connection, f"standings/{cell}", _STANDINGS.dump_python(standings, mode="json"))


class TurnFigures(NamedTuple):
    cell: str
    waiting: list[str]  # busy nodes that are due, the first in line first
    held: list[str]  # with GPUs that are free under our taint now
    overdue: list[str]  # with a hold that is past its deadline
    gpu_seconds_today: float  # free and held, in this UTC day
    budget_gpu_seconds: float
    gpu_seconds: float  # ever


def figures(
    connection: Connection,
    config: Config,
    nodes: Sequence[Node],
    standings: Mapping[str, NodeStanding],
    now: datetime,
) -> TurnFigures:
    """For the nodes of one cell. `rules.due.standing_of` gives their standings."""
    holds = load_holds(connection, nodes[0].cell).charged(now)
    tainted = [(node, until) for node in nodes if (until := held_until(node))]
    return TurnFigures(
        nodes[0].cell,
        in_line(nodes, standings, config, now),
        [node.name for node, _ in tainted if node.gpus_allocated < node.gpus],
        [node.name for node, until in tainted if until < now],
        round(holds.spent_today),
        round(budget_of(config, nodes)),
        round(holds.spent),
    )
