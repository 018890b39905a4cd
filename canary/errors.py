"""One exception tree. Every error names its cause and its remedy, and knows its exit code."""

from enum import IntEnum


class Exit(IntEnum):
    PASS = 0
    FAIL = 1
    USAGE = 2
    UNKNOWN = 3


class CanaryError(Exception):
    exit_code = Exit.USAGE

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}" if self.remedy else self.cause


class UsageError(CanaryError):
    """An argument is wrong, or names something that does not exist."""


class ConfigError(CanaryError):
    """The configuration or a catalog file is wrong."""


class InputError(CanaryError):
    """A log or another input file cannot be read."""


class StoreError(CanaryError):
    """The database cannot be used as it is: corrupt, too new, or not the cluster's."""


class UnavailableError(CanaryError):
    """Something we depend on did not answer, so the result is unknown. Trying again may work."""

    exit_code = Exit.UNKNOWN


class StoreUnavailableError(UnavailableError):
    """The database is unreachable, locked or out of space."""


class ClusterError(UnavailableError):
    """The Kubernetes API server is unreachable, or refused a request."""


class TelemetryError(UnavailableError):
    """Prometheus is unreachable, or refused a query."""
