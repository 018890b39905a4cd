"""Remembers each cell's nodes, so that one which loses a label must still be proven."""

from collections.abc import Sequence

from canary.config.site import Config
from canary.findings.review import review
from canary.model.control import LiveNode, NodeControl
from canary.model.findings import Event, EventKind
from canary.model.nodes import Node
from canary.model.scope import NODE_DELETED
from canary.site import Site
from canary.store import cell_members, events, findings, rail_maps, silicon


def remember_cells(
    site: Site, control: NodeControl, nodes: Sequence[Node], cell: str | None = None
) -> None:
    """Adds `nodes`, which are all of `cell` or of the fleet, and drops those deleted or moved."""
    present = {(node.cell, node.name) for node in nodes if cell in (None, node.cell)}
    with site.store.read() as connection:
        if site.defers(connection, "layout_digest"):
            return
        remembered = cell_members.load(connection, cell)
    absent = {name: control.read(name) for _, name in remembered - present}
    left = [
        (c, name) for c, name in remembered - present if _has_left(site.config, c, absent[name])
    ]
    if not left and present <= remembered:
        return
    deleted = {name for name, live in absent.items() if live is None}
    now = site.clock.now()
    with site.store.write() as connection:
        for joined in {c for c, _ in present - remembered}:
            cell_members.add(connection, joined, [name for c, name in present if c == joined])
        for former, name in left:
            cell_members.remove(connection, former, name)
            if name not in deleted:
                events.add(connection, Event(EventKind.MOVED, now, name, data={"before": former}))
        for name in deleted:
            events.add(connection, Event(EventKind.DELETED, now, name))
            rail_maps.forget(connection, name)
        for finding in findings.open_findings(connection):
            if finding.nodes and deleted.issuperset(finding.nodes):
                findings.close(connection, finding.id, now, NODE_DELETED)
                # Should the card come back with its XID, that must be news again.
                silicon.forget_scrape(connection, finding.subject)
    if deleted:
        review(site, {c for c, name in left if name in deleted})


def _has_left(config: Config, cell: str, live: LiveNode | None) -> bool:
    """True if it was deleted or given another cell. Losing a label is neither."""
    if live is None or live.cell_label:
        return live is None or live.cell_label != cell
    # Without a cell label, a node's cell is its pool.
    was_labelled = config.labels.cell and all(pool.name != cell for pool in config.pools)
    return live.member is not None and live.member.cell != cell and not was_labelled
