"""How runs become findings, and what the gates demand."""

from datetime import timedelta

from pydantic import Field

from canary.config.base import Duration, Settings


class FindingSettings(Settings):
    window: Duration = Field(
        default=timedelta(days=7),
        description="How much history findings are drawn from, back from each newest result.",
    )
    passes_to_close: int = Field(
        default=3,
        ge=2,
        le=16,
        description="Passes in a row, each with another partner, that close a finding.",
    )


class Gates(Settings):
    fresh_for: Duration = Field(
        default=timedelta(days=7), description="How long a pass counts as evidence."
    )
    busy_share: float = Field(
        default=0,
        ge=0,
        le=1,
        description="The share of a cell that may be busy and stand on older passing evidence.",
    )
    accept_ingested: bool = Field(
        default=False,
        description="An ingested log can be proof, though its names and time are somebody's word.",
    )
    blind_to: tuple[str, ...] = Field(
        default=(),
        description="Sources (`flaps`, `links`, `silicon`) that proof does not wait for.",
    )
    deadline: Duration = Field(
        default=timedelta(minutes=30),
        description="How long `gate node` and `gate cell --run` wait for their probes.",
    )


class Breaker(Settings):
    share: float = Field(
        default=0.05,
        gt=0,
        le=1,
        description="The share of a cell that may be taken out of service; at least one node may.",
    )
