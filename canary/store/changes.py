"""Tells cheaply whether anything that a cell's pages rest on has changed."""

from sqlalchemy import Connection, func, select

from canary.store.schema.findings import events
from canary.store.schema.runs import nodes, run_nodes, targets


def of_cell(connection: Connection, cell: str) -> list[object]:
    """Figures that change with any run or event of its nodes."""
    its_nodes = select(nodes.c.name).where(nodes.c.cell == cell)
    newest = select(func.max(run_nodes.c.at)).where(run_nodes.c.target_id == targets.c.id)
    queries = (
        select(func.sum(newest.scalar_subquery()), func.sum(targets.c.last_run_id)).where(
            targets.c.node.in_(its_nodes)
        ),
        select(func.max(events.c.id), func.count()).where(events.c.node.in_(its_nodes)),
    )
    return [tuple(connection.execute(query).one()) for query in queries]
