"""A simulated cluster: the fleet and the launcher of simulated hardware."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from canary.clock import Clock
from canary.launch.simulator.hardware import SimulatedHardware
from canary.model.jobs import Outcome, ProbeJob
from canary.model.nodes import Node
from canary.model.runs import Source

_JOB_TIME = timedelta(seconds=15)


class SimulatedCluster:
    source = Source.SIMULATED

    def __init__(self, members: Sequence[Node], hardware: SimulatedHardware, clock: Clock) -> None:
        self.members = list(members)
        self.hardware = hardware
        self._clock = clock
        self._jobs: set[str] = set()

    def nodes(self) -> Sequence[Node]:
        return tuple(self.members)

    def start(self, job: ProbeJob) -> Outcome | None:
        self._jobs.add(job.name)
        return None

    def poll(self, jobs: Sequence[ProbeJob]) -> Mapping[str, Outcome]:
        ended = (job for job in jobs if self._clock.now() >= job.created_at + _JOB_TIME)
        return {job.name: self._outcome(job) for job in ended}

    def remove(self, name: str) -> bool:
        self._jobs.discard(name)
        return True

    def existing(self) -> set[str]:
        return set(self._jobs)

    def _outcome(self, job: ProbeJob) -> Outcome:
        if job.name not in self._jobs:
            return Outcome.without_result(job, "job_deleted")
        outputs = {m.name: self.hardware.output(job, m) for m in job.measurements}
        return Outcome(outputs, held_s=_JOB_TIME.total_seconds())
