"""When the scheduler launches probes, and how many."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator, model_validator

from canary.config.base import Duration, Settings, matching
from canary.config.launching import Limit
from canary.model.nodes import FAULT_TAINT, PREFIX, QUARANTINE_TAINT, TURN_TAINT

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
TaintKey = Annotated[
    str,
    matching(
        r"([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?",
        "a taint's key, such as nccl-canary/untested, without a value or an effect",
    ),
]


class Nightly(Settings):
    enabled: bool = Field(default=True, description="Whether the whole fleet is swept on `cron`.")
    cron: str = Field(
        default="0 2 * * *", description="Five fields, as in crontab: Sunday is 0 or 7."
    )
    timezone: str = Field(default="UTC", description="The IANA time zone that `cron` is read in.")
    probes: tuple[str, ...] | None = Field(
        default=None, min_length=1, description="What each night measures; by default, every probe."
    )

    @field_validator("cron")
    @classmethod
    def _comes_due(cls, cron: str) -> str:
        cron = _NICKNAMES.get(cron.strip(), cron)
        hint = 'write minute, hour, day, month and weekday, as "0 2 * * *"'
        if len(cron.split()) != 5:
            raise ValueError(f"{cron!r} does not have five fields; {hint}")
        try:
            next(CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"{cron!r}: {str(error).lower() or 'never due'}; {hint}") from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone; write UTC or Europe/Berlin") from None
        return name


class Join(Settings):
    startup_taint: TaintKey | None = Field(
        default=None,
        description="The key of a taint that nodes register with. It is lifted on a pass.",
    )
    ready_within: Limit = Field(
        default=timedelta(minutes=30),
        description="How long a new or rebooted node may stay untestable before that is a finding.",
    )

    @field_validator("startup_taint")
    @classmethod
    def _is_not_taken(cls, key: str | None) -> str | None:
        ours = (FAULT_TAINT, QUARANTINE_TAINT, TURN_TAINT)
        if key and (key in ours or key.startswith("node.kubernetes.io/")):
            raise ValueError(f"{key} has another meaning; use a key such as {PREFIX}untested")
        return key


class Flaps(Settings):
    interval: Limit = Field(
        default=timedelta(seconds=30), description="How often the link counters are read."
    )
    quiet: Duration = Field(
        default=timedelta(minutes=2),
        description="How long a port must stay up after a flap before it is tested.",
    )
    settle_within: Limit = Field(
        default=timedelta(minutes=30),
        description="How long a port may keep flapping, or stay down, before that is a finding.",
    )
    repeats: int = Field(
        default=3, ge=2, le=50, description="This many flaps within `window` are a finding."
    )
    window: Limit = Field(
        default=timedelta(hours=12), description="How long a flap counts towards `repeats`."
    )
    clear_after: Duration = Field(
        default=timedelta(hours=1),
        description="How long a port with a finding must stay up before passes can close it.",
    )
    storm_nodes: int = Field(
        default=3, ge=2, description="This many nodes of a leaf that flap together are one finding."
    )
    webhook_token_file: Path | None = Field(
        default=None,
        description="A file that holds Alertmanager's bearer token. Without it the webhook is off.",
    )

    @model_validator(mode="after")
    def _can_settle(self) -> Self:
        if self.settle_within < self.quiet:
            raise ValueError("`settleWithin` must be at least as long as `quiet`")
        return self


class Access(Settings):
    mode: Literal["idle", "turn"] = Field(
        default="idle", description="With `turn`, a node that is due is held between two tenants."
    )
    due_after: Limit = Field(
        default=timedelta(days=1), description="The age of proof at which a node is due."
    )
    budget: float = Field(
        default=0.005,
        gt=0,
        le=1,
        description="The share of a cell's GPU time that turns may hold in a UTC day.",
    )
    max_held: int = Field(
        default=64, ge=2, description="How many free nodes of a cell may be held at once."
    )
    partner_wait: Limit = Field(
        default=timedelta(minutes=2), description="How long a lone free node waits for a partner."
    )
    longest_turn: Limit = Field(
        default=timedelta(minutes=3), description="How long a free node is held, retests included."
    )
    pull_image: bool | None = Field(
        default=None,
        description="Whether a DaemonSet keeps the image on each node; by default, with `turn`.",
    )


class Limits(Settings):
    jobs_per_cell: int = Field(
        default=64, ge=1, description="How many probes may run at once in one cell."
    )
    gpu_hours_per_night: float | None = Field(
        default=None,
        gt=0,
        description="What one nightly sweep may spend. Joins, flaps and gates are not held back.",
    )
