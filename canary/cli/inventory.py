"""The cluster's nodes, for the commands that also answer without a cluster."""

from collections.abc import Iterator, Sequence
from typing import Any

from canary.cli.session import Session
from canary.errors import ClusterError
from canary.forked import ahead
from canary.model.nodes import Node


def inventory(session: Session, cell: str | None) -> tuple[Sequence[Node] | None, str]:
    """The nodes; or None, and why there are none to be had.

    The caller's module of `canary.workflows`, and the store, load while the cluster is read.
    """
    fork = bool(session.config_path) and not session.has_connections
    with ahead(lambda: _ask(session, cell), fork=fork) as answers:
        session.config = next(answers)
        if not session.config.pools:
            return None, "No configuration with pools was given."
        store = session.store
        try:
            session.check_claim(next(answers), store)
            return next(answers), ""
        except ClusterError as error:
            return None, str(error)


def _ask(session: Session, cell: str | None) -> Iterator[Any]:
    """The configuration; then, if it has pools, the cluster's claim and the nodes."""
    yield (config := session.config)
    if config.pools:
        from canary.cluster.identity import read_claim
        from canary.cluster.inventory import ClusterFleet

        api = session.api
        yield read_claim(api, config)
        # All cells only for a name that has no node, to suggest another.
        yield ClusterFleet(api, config, cell).nodes() or ClusterFleet(api, config).nodes()
