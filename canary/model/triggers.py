"""What the scheduler remembers, so that a restart triggers nothing twice and forgets nothing."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from canary.model.jobs import Trigger


@dataclass(frozen=True, slots=True)
class KnownNode:
    name: str
    uid: str
    boot_id: str
    driver: str
    changed_at: datetime  # when we saw it join, reboot or change its driver
    ready_at: datetime | None  # when it could be tested after that; None until then
    owed: Trigger | None = None  # the test that has yet to reach its end
    batch: str = ""  # of the request for that test


class Signal(NamedTuple):
    """A sign that a port's link went down."""

    at: datetime
    source: str  # the counter's name, or the alert's
    flaps: float  # how many it stands for: a half for a carrier change, none for EFA's errors
    local: bool = True  # False where a dead peer would cause it just as well


@dataclass(frozen=True, slots=True)
class FlappedPort:
    node: str
    rail: str  # empty for an EFA device that belongs to no rail
    uid: str  # the node's
    began_at: datetime  # the first flap since it was last quiet
    flapped_at: datetime
    troubled_at: datetime  # the last flap, or the last time that it was seen down
    signals: tuple[Signal, ...] = ()  # recent ones that no storm explains
    in_storm: bool = False
    asked_at: datetime | None = None  # None until it has been quiet for long enough to test
    batch: str = ""
