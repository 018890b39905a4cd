"""How long each stage of a Job may take."""

from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from canary.config.base import Duration, Settings


def _at_least_a_second(limit: timedelta) -> timedelta:
    if limit < timedelta(seconds=1):
        raise ValueError("a time limit must be at least 1s")
    return limit


Limit = Annotated[Duration, AfterValidator(_at_least_a_second)]


class Timeouts(Settings):
    queue: Limit = Field(
        default=timedelta(minutes=10), description="How long a Job may wait in a Kueue queue."
    )
    schedule: Limit = Field(
        default=timedelta(seconds=60),
        description="How long a pod may be blocked: no room, no quota, or an image that fails.",
    )
    start: Limit = Field(
        default=timedelta(minutes=10),
        description="How long pods that nothing blocks may take to run, image pull included.",
    )
    measure: Limit = Field(
        default=timedelta(seconds=120),
        description="How long one table may take. A dead RDMA path needs 30 s to raise its error.",
    )
    api: Limit = Field(
        default=timedelta(seconds=30),
        description="How long a command bears an unreachable API server or an unreadable log.",
    )
