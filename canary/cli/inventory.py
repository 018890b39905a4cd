"""The cluster's nodes, for the commands that also answer without a cluster."""

from collections.abc import Iterator, Sequence
from typing import Any

from canary.cli.session import Session
from canary.errors import ClusterError
from canary.forked import ahead
from canary.model.nodes import Node


def inventory(session: Session, cell: str | None) -> tuple[Sequence[Node] | None, str]:
    """The nodes; or None, and why there are none to be had."""
    if not session.config.pools:
        return None, "No configuration with pools was given."

    def ask() -> Iterator[Any]:
        from canary.cluster.identity import read_claim
        from canary.cluster.inventory import ClusterFleet

        api, config = session.api, session.config
        yield read_claim(api, config)
        # All cells only for a name that has no node, to suggest another.
        yield ClusterFleet(api, config, cell).nodes() or ClusterFleet(api, config).nodes()

    try:
        # Importing the cluster's client takes about as long as importing the store's.
        with ahead(ask, fork=not session.is_connected) as answers:
            site = session.site
            session.check_claim(next(answers), site.store)
            return next(answers), ""
    except ClusterError as error:
        return None, str(error)
