"""What the printed install holds."""

from canary.config.base import Settings


class Install(Settings):
    pass
