"""Options that several commands share."""

from datetime import UTC, datetime, timedelta

from canary.errors import UsageError


def duration(option: str, text: str) -> timedelta:
    from canary.config.base import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def since(text: str, now: datetime) -> datetime:
    """A length of time back from now, or a date."""
    from canary.config.base import parse_duration

    try:
        return now - parse_duration(text)
    except (ValueError, OverflowError):
        pass
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"--since: {text!r} is neither a duration nor a date", "Write it as 90d or 2026-03-01."
        ) from None
