"""Cron as crontab means it, for APScheduler.

APScheduler's own CronTrigger takes weekday 0 for Monday, fires twice when the clocks go back, and
can skip the day after they go forward.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from apscheduler.triggers.base import BaseTrigger
from cronsim import CronSim

from canary.config.scheduling import Nightly


def slots_after(nightly: Nightly, moment: datetime) -> Iterator[datetime]:
    """In UTC. A time that the clocks skip is due as they change; one that they repeat, once."""
    for local in CronSim(nightly.cron, moment.astimezone(ZoneInfo(nightly.timezone))):
        # From within a repeated hour, cronsim offers slots of that hour's first pass.
        if (slot := local.astimezone(UTC)) > moment:
            moment = slot
            yield slot


class CrontabTrigger(BaseTrigger):  # type: ignore[misc]
    def __init__(self, nightly: Nightly) -> None:
        self._nightly = nightly

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        return next(slots_after(self._nightly, previous or now), None)
