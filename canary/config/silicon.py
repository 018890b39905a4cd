"""DCGM's evidence, and the inputs of the capacity review."""

from canary.config.base import Settings


class Silicon(Settings):
    pass


class Capacity(Settings):
    pass
