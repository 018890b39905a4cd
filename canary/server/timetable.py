"""Runs the scheduler's periodic work, each part on a thread of its own."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from threading import Thread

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
        self._turns: dict[str, Thread] = {}

    @property
    def running(self) -> bool:
        return bool(self._scheduler.running)

    def add(self, part: str, work: Callable[[], None], trigger: BaseTrigger) -> None:
        """Its first turn comes at the start. A turn is skipped while the last one still runs."""

        def begin() -> None:
            # On one of APScheduler's own threads, a stuck turn would keep the process alive.
            if part not in self._turns or not self._turns[part].is_alive():
                self._turns[part] = Thread(target=work, name=part, daemon=True)
                self._turns[part].start()

        self._scheduler.add_job(begin, trigger, id=part, next_run_time=datetime.now(UTC))

    def start(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        if self.running:
            self._scheduler.shutdown()
        for turn in self._turns.values():
            turn.join()

    def hasten(self, part: str) -> None:
        if self.running:
            self._scheduler.modify_job(part, next_run_time=datetime.now(UTC))

    def keep_time(self, now: datetime) -> None:
        """Run every part now if the clock has stepped back, or each would wait for it."""
        before, self._last_time = self._last_time, now
        if before and now < before:
            for job in self._scheduler.get_jobs():
                self.hasten(job.id)
