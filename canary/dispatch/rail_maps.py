"""Compares what ended Jobs found of their nodes' NICs with the stored maps, and keeps those."""

from collections.abc import Mapping
from datetime import datetime

from canary.model.findings import Event, EventKind
from canary.model.jobs import Outcome
from canary.probes.rail_maps import NodeRails
from canary.site import Site
from canary.store import events, rail_maps
from canary.store.database import Connection
from canary.store.jobs import QueuedJob


def load(site: Site, queued: QueuedJob, outcome: Outcome) -> dict[str, NodeRails]:
    """By node. No other Job can change these maps before `save`, since this one holds its nodes."""
    pool = next((pool for pool in site.config.pools if pool.name == queued.job.pool), None)
    if pool is None or not outcome.surveys:
        return {}
    with site.store.read() as connection:
        stored = rail_maps.named(connection, queued.job.nodes)
    return {
        state.name: NodeRails(pool, state.uid, survey, stored.get(state.name))
        for state in queued.states
        if (survey := outcome.surveys.get(state.name))
    }


def save(
    connection: Connection, job_id: int, nodes: Mapping[str, NodeRails], now: datetime
) -> None:
    for name, node in nodes.items():
        if (found := node.updated()) != node.known:
            rail_maps.put(connection, name, found)
        for rail in node.changed_rails():
            # It happened before the Job that saw it, whose runs therefore count.
            events.add(connection, Event(EventKind.REWIRED, now, name, rail, after_job=job_id - 1))
