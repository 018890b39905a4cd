"""Dates as people and spreadsheets write them. One that has two readings is refused."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from canary.errors import UsageError

_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(?!\d)")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_FIRST_YEAR = 2015  # of NCCL
_REMEDY = "Write it as 2026-03-04 or 2026-03-04T15:30:00Z."


class DateOrder(StrEnum):
    DAY_FIRST = "dmy"
    MONTH_FIRST = "mdy"


def parse_moment(text: str, order: DateOrder | None = None) -> datetime:
    """A time without a zone is UTC."""
    try:
        moment = _read(text.strip(), order)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, ArithmeticError, OSError) as error:
        raise UsageError(f"{text[:80]!r} is not a whole date", _REMEDY) from error
    if moment.year < _FIRST_YEAR:
        raise UsageError(f"{text!r} reads as the year {moment.year}", _REMEDY)
    return moment


def order_shown_by(texts: Iterable[str]) -> DateOrder | None:
    """A column that holds 25/03/2026, and nothing to the contrary, has its days first."""
    orders = {_only_order(found) for found in map(_YEAR_LAST.search, texts) if found} - {None}
    return orders.pop() if len(orders) == 1 else None


def _only_order(found: re.Match[str]) -> DateOrder | None:
    first, second = int(found[1]), int(found[3])
    if first > 12 >= second:
        return DateOrder.DAY_FIRST
    return DateOrder.MONTH_FIRST if second > 12 >= first else None


def _read(text: str, order: DateOrder | None) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # a spreadsheet's count of days
        days = float(text.replace(",", "."))
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(days * 86400))
    if unix := re.fullmatch(r"@?(1\d{9})(\.\d+|\d{3})?", text):
        return datetime.fromtimestamp(int(unix[1]), UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if len(text) > 80 or re.fullmatch(r"\d{1,7}", text):
        raise ValueError(text)
    return _read_words(_year_first(text, order))


def _year_first(text: str, order: DateOrder | None) -> str:
    if not (found := _YEAR_LAST.search(text)):
        return text
    day, month, year = int(found[1]), int(found[3]), int(found[4])
    order = order or _only_order(found)
    if order is None and day != month and max(day, month) <= 12:
        raise UsageError(
            f"{text!r} is ambiguous: either number can be the month",
            "Write it as YYYY-MM-DD, or give `canary ingest` --date-order dmy or mdy.",
        )
    if order is DateOrder.MONTH_FIRST:
        day, month = month, day
    date = datetime(year if year > 99 else 2000 + year, month, day, tzinfo=UTC)
    return text.replace(found[0], f"{date:%Y-%m-%d}", 1)


def _read_words(text: str) -> datetime:
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> int:
        if name and offset is None:
            raise UsageError(
                f"The zone {name!r} in {text!r} is not known for sure", "Give an offset: +01:00."
            )
        return offset or 0

    # dateutil reads UTC+2 as POSIX does, as two hours behind.
    plain = re.sub(r"(?:UTC|GMT) ?(?=[+-]\d)", "", text)
    # What the text leaves out comes from the default, so two defaults reveal a partial date.
    first, second = (
        parser.parse(plain, default=datetime(year, part, part, tzinfo=UTC), tzinfos=zone)
        for year, part in ((2000, 1), (2004, 3))
    )
    if first != second:
        raise ValueError(text)
    return first


def parse_since(text: str, now: datetime) -> datetime:
    """A date, or a span such as 30d that ends now."""
    from canary.config.base import parse_duration

    with suppress(ValueError, OverflowError):
        return now - parse_duration(text)
    return parse_moment(text)
