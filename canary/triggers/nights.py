"""The nightly sweep. A slot runs once, and of the slots missed while we were down, the last."""

from collections import deque
from datetime import datetime, timedelta
from itertools import takewhile

from canary import service_log
from canary.baselines import approval
from canary.dispatch.job_flow import StepResult
from canary.model.jobs import Request, Trigger
from canary.model.nodes import Fleet
from canary.model.runs import Source
from canary.probes.kinds import targets_of
from canary.site import Site
from canary.store import jobs, nights, queue, settings
from canary.store.database import Connection
from canary.store.nights import Night
from canary.triggers.cron import slots_after

_SCHEDULE = "nightly_schedule"
_MOST_MISSED = 1000
# With requests still waiting for tenants, the sweep ends once nothing has run for this long.
_LULL = timedelta(minutes=10)


class NightlySweep:
    def __init__(self, site: Site, fleet: Fleet, source: Source) -> None:
        self._site, self._fleet, self._source = site, fleet, source
        self._nightly = site.config.nightly
        self._since: datetime | None = None

    def start_due(self) -> None:
        since, now = self._schedule_began(), self._site.clock.now()
        with self._site.store.read() as connection:
            if not self._nightly.enabled or not self._due(connection, since, now):
                return
        nodes, config = self._fleet.nodes(), self._site.config
        with self._site.store.write() as connection:
            if not (due := self._due(connection, since, now)):
                return
            *missed, slot = due
            # A busy node is served in its next gap, up to the moment when it is asked for again.
            batch, deadline = nights.batch_of(slot), next(slots_after(self._nightly, now))
            requests = [
                Request(node.name, Trigger.NIGHTLY, targets, now, deadline, batch)
                for node in nodes
                if (targets := targets_of(config.pool(node.pool), node.name, self._nightly.probes))
            ]
            nights.start(connection, slot, missed, now)
            queue.enqueue(connection, requests, self._source)
        service_log.info("night_started", due=slot, nodes=len(requests), missed=len(missed))

    def end_finished(self) -> None:
        """Proposes baselines, then ends the night, so that a crash does not skip that."""
        site = self._site
        with site.store.read() as connection:
            over = [n for n in nights.running(connection) if self._is_over(connection, n)]
        if not over:
            return
        # A step that always failed would otherwise be repeated for ever.
        steps, proposed = StepResult(), []
        with steps.isolated():
            proposed = [b.id for b in approval.propose(site, only_missing=True).proposed]
        for night in over:
            with site.store.write() as connection:
                nights.end(connection, night.due_at, site.clock.now())
            with site.store.read() as connection:
                asked = queue.of_batch(connection, nights.batch_of(night.due_at))
            ends = [request.verdict or "waiting" for request in asked]
            counts = {str(end): ends.count(end) for end in set(ends)}
            service_log.info("night_ended", due=night.due_at, nodes=counts, proposed=proposed)
        if steps.errors:
            raise steps.errors[0]

    def _schedule_began(self) -> datetime:
        """When this schedule was first seen. No night before then counts as missed."""
        if self._since is None:
            schedule = [self._nightly.enabled, self._nightly.cron, self._nightly.timezone]
            now = self._site.clock.now()
            with self._site.store.write() as connection:
                stored = settings.get(connection, _SCHEDULE)
                same = stored and stored["schedule"] == schedule
                since = min(datetime.fromisoformat(stored["since"]), now) if same else now
                value = {"schedule": schedule, "since": since.isoformat()}
                settings.put(connection, _SCHEDULE, value)
            self._since = since
        return self._since

    def _due(self, connection: Connection, since: datetime, now: datetime) -> list[datetime]:
        start = max(since, nights.last_due(connection, now) or since)
        passed = takewhile(lambda slot: slot <= now, slots_after(self._nightly, start))
        return list(deque(passed, _MOST_MISSED))

    def _is_over(self, connection: Connection, night: Night) -> bool:
        batch = nights.batch_of(night.due_at)
        if not queue.has_open(connection, batch):
            return True
        if settings.get(connection, settings.PAUSED):
            return False
        if any(queued.batch == batch for queued in jobs.active(connection, self._source)):
            return False
        last = jobs.last_finished(connection, batch) or night.started_at or night.due_at
        return self._site.clock.now() - last >= _LULL
