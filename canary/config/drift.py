"""When a change over time counts as drift."""

from canary.config.base import Settings


class DriftSettings(Settings):
    pass
