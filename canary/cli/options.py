"""Options that several commands share."""

from datetime import datetime, timedelta

from canary.errors import UsageError


def duration(option: str, text: str) -> timedelta:
    from canary.config.base import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def since(text: str, now: datetime) -> datetime:
    """A length of time back from now, or a date."""
    from canary.inputs.dates import parse_since

    return parse_since(text, now)
