"""Runs the scheduler's periodic work, each part on a thread of its own."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger


def every(interval: timedelta) -> BaseTrigger:
    return IntervalTrigger(seconds=interval.total_seconds(), timezone=UTC)


class Timetable:
    def __init__(self) -> None:
        self._scheduler = BackgroundScheduler(
            timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True}
        )
        self._last_time: datetime | None = None

    @property
    def running(self) -> bool:
        return bool(self._scheduler.running)

    def add(self, part: str, work: Callable[[], None], trigger: BaseTrigger) -> None:
        """Its first turn comes at the start."""
        self._scheduler.add_job(work, trigger, id=part, next_run_time=datetime.now(UTC))

    def start(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        if self.running:
            self._scheduler.shutdown()

    def hasten(self, part: str) -> None:
        if self.running:
            self._scheduler.modify_job(part, next_run_time=datetime.now(UTC))

    def keep_time(self, now: datetime) -> None:
        """After the clock steps back, every part would otherwise wait for it to catch up."""
        before, self._last_time = self._last_time, now
        if before and now < before:
            for job in self._scheduler.get_jobs():
                self.hasten(job.id)
