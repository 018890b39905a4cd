from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from canary.config.scheduling import Flaps, Join, Nightly
from canary.triggers.cron import CrontabTrigger, slots_after


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def fire_times(cron, zone, start, count):
    """As APScheduler asks for them."""
    trigger, previous = CrontabTrigger(Nightly(cron=cron, timezone=zone)), None
    for _ in range(count):
        previous = trigger.get_next_fire_time(previous, previous or utc(start))
        yield previous


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 2 * * 0", ["Sun 08", "Sun 15"]),
        ("0 2 * * 7", ["Sun 08", "Sun 15"]),
        ("0 2 * * 1-5", ["Tue 03", "Wed 04", "Thu 05", "Fri 06", "Mon 09"]),
        ("0 2 10 * fri", ["Fri 06", "Tue 10", "Fri 13"]),
        ("@daily", ["Tue 03", "Wed 04"]),
    ],
)
def test_days_mean_what_they_mean_in_crontab(cron, days):
    times = fire_times(cron, "UTC", "2026-03-02 12:00", len(days))
    assert [f"{time:%a %d}" for time in times] == days


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "America/Santiago"])
@pytest.mark.parametrize("cron", ["0 0 * * *", "30 0 * * *", "30 1 * * *", "30 2 * * *"])
def test_every_day_of_a_year_has_exactly_one_slot(zone, cron):
    times = fire_times(cron, zone, "2025-12-31 12:00", 365)
    days = [time.astimezone(ZoneInfo(zone)).date() for time in times]
    assert days == [utc("2026-01-01").date() + timedelta(days=day) for day in range(365)]


def test_a_time_that_the_clocks_skip_is_due_as_they_change():
    assert list(fire_times("30 2 * * *", "America/New_York", "2026-03-07 12:00", 2)) == [
        utc("2026-03-08 07:00"),
        utc("2026-03-09 06:30"),
    ]


def test_a_start_within_the_repeated_hour_does_not_repeat_its_slot():
    nightly = Nightly(cron="30 1 * * *", timezone="America/New_York")
    second_pass = utc("2026-11-01 06:10")
    assert list(islice(slots_after(nightly, second_pass), 1)) == [utc("2026-11-02 06:30")]


def test_two_skipped_times_make_one_slot():
    nightly = Nightly(cron="0,30 2 * * *", timezone="America/New_York")
    slots = slots_after(nightly, utc("2026-03-08 00:00"))
    assert len(list(takewhile(lambda slot: slot < utc("2026-03-09"), slots))) == 1


@pytest.mark.parametrize(
    ("section", "settings", "said"),
    [
        (Nightly, {"cron": "0 0 2 * * *"}, "five fields"),
        (Nightly, {"cron": "0 25 * * *"}, "bad hour"),
        (Nightly, {"cron": "0 2 30 2 *"}, "bad day-of-month"),
        (Nightly, {"timezone": "Mars/Olympus"}, "not a time zone"),
        (Nightly, {"timezone": "Europe"}, "not a time zone"),
        (Join, {"startupTaint": "untested=true:NoSchedule"}, "without a value"),
        (Join, {"startupTaint": "nccl-canary/fault"}, "another meaning"),
        (Flaps, {"quiet": "1h"}, "at least as long"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_its_cause(section, settings, said):
    with pytest.raises(ValidationError, match=said):
        section.model_validate(settings)
