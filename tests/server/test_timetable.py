"""The scheduler's timetable."""

import subprocess
import sys
from datetime import timedelta
from queue import SimpleQueue

from canary.server.timetable import Timetable, every
from tests.support.servers import wait_for


def test_every_part_takes_a_turn_at_once_when_the_clock_steps_back(clock):
    timetable, turns = Timetable(), SimpleQueue()
    for part in ("flaps", "nightly"):
        timetable.add(part, lambda part=part: turns.put(part), every(timedelta(days=1)))
    timetable.start()

    def turns_after_each_step():
        """A part that is still ending its last turn skips one, so the step is repeated."""
        clock.sleep(-3600)
        timetable.keep_time(clock.now())
        while not turns.empty():
            again.add(turns.get())
        return again == first

    try:
        first, again = {turns.get(timeout=60), turns.get(timeout=60)}, set()
        assert first == {"flaps", "nightly"}
        wait_for(turns_after_each_step, "a second turn of each part")
    finally:
        timetable.stop()


def test_a_part_that_is_stuck_does_not_keep_the_process_alive():
    script = """
import datetime, threading
from canary.server.timetable import Timetable, every
timetable, begun = Timetable(), threading.Event()
day = every(datetime.timedelta(days=1))
timetable.add("stuck", lambda: begun.set() or threading.Event().wait(), day)
timetable.start()
begun.wait()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
