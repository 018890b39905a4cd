"""Times the stages of a Job as this process sees them.

The cluster's timestamps are not used, because its clocks need not agree with ours. So a process
that adopts a Job gives it its limits afresh, and the Job's own deadline bounds the total.
"""

from collections.abc import Hashable
from datetime import datetime

# A longer gap between two looks is an outage or a clock's jump, and no fault of the Job.
_LONGEST_STEP_S = 15.0


class Stopwatch:
    def __init__(self) -> None:
        self._spent: dict[Hashable, float] = {}
        self._last: tuple[Hashable, datetime] | None = None

    def lap(self, stage: Hashable, now: datetime) -> float:
        """The seconds spent in `stage` so far. Time counts between two looks that both find it."""
        step = 0.0
        if self._last and self._last[0] == stage:
            step = min(max((now - self._last[1]).total_seconds(), 0.0), _LONGEST_STEP_S)
        self._last = (stage, now)
        self._spent[stage] = self._spent.get(stage, 0.0) + step
        return self._spent[stage]
