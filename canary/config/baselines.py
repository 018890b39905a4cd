"""How baselines are learned, and how long history is kept."""

from canary.config.base import Settings


class BaselineSettings(Settings):
    pass


class Retention(Settings):
    pass
