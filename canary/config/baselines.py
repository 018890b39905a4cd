"""How baselines are learned, and how long history is kept."""

from datetime import timedelta

from pydantic import Field

from canary.config.base import Duration, Settings


class BaselineSettings(Settings):
    min_nodes: int = Field(
        default=8, ge=1, description="The distinct nodes that a baseline must be learned from."
    )


class Retention(Settings):
    runs: Duration = Field(
        default=timedelta(days=400),
        description="The scheduler and `db prune` remove older runs that are not evidence.",
    )
    logs: Duration = Field(
        default=timedelta(days=90),
        description="The same for raw logs, counted from when they were stored.",
    )
