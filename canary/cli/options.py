"""Reads the values of options that several commands share."""

import getpass
import os
from contextlib import suppress
from datetime import datetime, timedelta

from canary.config.base import parse_duration
from canary.errors import UsageError
from canary.inputs.dates import parse_since


def duration(option: str, text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def since(text: str | None, now: datetime) -> datetime | None:
    """The moment that a date or a span back from now names; None if the option was not given."""
    return parse_since(text, now) if text else None


def login() -> str:
    """The user's name, as the default of --by."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"uid {os.getuid()}"
