"""When a change over time counts as drift."""

from datetime import timedelta

from pydantic import Field

from canary.config.base import Duration, Settings


class DriftSettings(Settings):
    window: Duration = Field(
        default=timedelta(days=90),
        description="How much history the cell gate, the report and `canary drift` look at.",
    )
    min_change: float = Field(
        default=0.01,
        ge=0.002,
        le=0.5,
        description="The smallest change of a cell or a rail that is drift, as a fraction.",
    )
    min_node_change: float = Field(
        default=0.015,
        ge=0.002,
        le=0.5,
        description="The smallest change of one node or port that is drift, as a fraction.",
    )
