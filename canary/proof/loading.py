"""Loads what the proof rule compares a cell's passes with."""

from collections.abc import Iterable

from canary.model.findings import Event
from canary.proof.rules import ProofRule, Subjects
from canary.signals.watching import watches
from canary.site import Site
from canary.store import baselines
from canary.store.database import Connection


def load_rule(connection: Connection, site: Site, cell: str, events: Iterable[Event]) -> ProofRule:
    return ProofRule(
        site.config,
        site.catalog,
        baselines.in_force(connection),
        Subjects(site.config, events),
        tuple(watches(connection, site, cell)),
        site.clock.now(),
    )
