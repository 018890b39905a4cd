"""When the scheduler launches probes, and how many."""

from pydantic import Field

from canary.config.base import Settings


class Nightly(Settings):
    cron: str = "0 2 * * *"
    timezone: str = "UTC"


class Join(Settings):
    startup_taint: str | None = None  # the key of a taint that nodes register with


class Flaps(Settings):
    pass


class Limits(Settings):
    jobs_per_cell: int = Field(default=64, ge=1)
    gpu_hours_per_night: float | None = Field(default=None, gt=0)
