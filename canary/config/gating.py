"""How runs become findings, and what the gates demand."""

from datetime import timedelta

from canary.config.base import Duration, Settings


class FindingSettings(Settings):
    window: Duration = timedelta(days=7)  # of history, back from each target's newest result


class Gates(Settings):
    fresh_for: Duration = timedelta(days=7)


class Breaker(Settings):
    pass
