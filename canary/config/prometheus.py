"""How to reach Prometheus. Secrets are named by file, so the configuration holds none."""

from canary.config.base import Settings


class Prometheus(Settings):
    url: str
