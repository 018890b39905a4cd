"""Where a probe runs: Kubernetes, this machine or the simulator, behind one small interface."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from canary.model.jobs import Outcome, ProbeJob
from canary.model.runs import Source


class NoRoomError(Exception):
    """The Job does not fit yet. It stays planned, and is offered again at the next step."""


class Launcher(Protocol):
    """Any call may be repeated, by this process or by the one that takes over after a crash.

    No call waits for a probe. Each raises ClusterError when it cannot reach the place.
    """

    source: Source

    def start(self, job: ProbeJob) -> Outcome | None:
        """Make the Job exist. Returns an outcome only if it was refused for good.

        Raises NoRoomError if it must wait for other Jobs to end.
        """

    def poll(self, jobs: Sequence[ProbeJob]) -> Mapping[str, Outcome]:
        """The outcomes of those started Jobs that have ended, vanished or run out of time."""

    def remove(self, name: str) -> bool:
        """Delete all that the Job made. False while something of it still holds a node."""

    def existing(self) -> set[str]:
        """The names of this store's Jobs that have left anything, to find orphans."""
