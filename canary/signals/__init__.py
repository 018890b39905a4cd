"""Signs of trouble that come from elsewhere than our probes: link flaps and DCGM."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Protocol

from canary import service_log
from canary.model.nodes import Node
from canary.model.sight import Sight


class EvidenceSource(Protocol):
    """A source saves what it finds as events and findings, which the gates already obey."""

    interval: timedelta  # between the scheduler's readings
    configured: bool  # False if the site has not set it up, so that it is blind by choice

    def read(self, nodes: Sequence[Node]) -> Sight:
        """Saves what is new about these nodes, and returns how much could be seen.

        Any process may call it, for any nodes, and again. It changes no node. An exporter or a
        Prometheus that cannot be read is blindness, not an error.
        """

    def log_change(self, name: str, before: Sight | None, after: Sight) -> None:
        """Writes to the scheduler's log that blindness began, changed or ended."""
        log = service_log.warning if after.why else service_log.info
        log(f"blind_to_{name}" if after.why else f"{name}_in_sight", why=after.why)
