"""What all settings share: camelCase keys, no unknown key, and durations as people write them."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer
from pydantic.alias_generators import to_camel

FILL_IN = "FILL-IN"  # in a draft, which loads but does not run

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SIZE_UNITS = {"G": 1 << 30, "M": 1 << 20, "K": 1 << 10}


class Settings(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhdw])", str(value).strip())
    if not match:
        raise ValueError(f"{value!r} is not a duration; write it as 30s, 15m, 12h, 7d or 2w")
    return timedelta(seconds=float(match[1]) * _UNIT_SECONDS[match[2]])


def format_duration(duration: timedelta) -> str:
    seconds = duration.total_seconds()
    unit = next((unit for unit in "dhm" if seconds % _UNIT_SECONDS[unit] == 0), "s")
    return f"{seconds / _UNIT_SECONDS[unit]:g}{unit}"


def parse_size(value: object) -> int:
    """A size as nccl-tests takes it: K, M and G are powers of 1024."""
    match = re.fullmatch(r"(\d+) ?(?:([KMG])(?:iB?)?)?", str(value).strip())
    if not match or not int(match[1]):
        raise ValueError(f"{value!r} is not a size; write it as 512M or 2G")
    return int(match[1]) * _SIZE_UNITS.get(match[2], 1)


def format_size(size: int) -> str:
    for unit, factor in _SIZE_UNITS.items():
        if size and size % factor == 0:
            return f"{size // factor}{unit}"
    return str(size)


def matching(pattern: str, expected: str) -> AfterValidator:
    """A check whose message says what is expected, rather than showing a regular expression."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} is not {expected}")
        return value

    return AfterValidator(check)


Duration = Annotated[timedelta, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
Size = Annotated[int, BeforeValidator(parse_size), PlainSerializer(format_size)]
DnsLabel = Annotated[
    str,
    matching(
        r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "a name of lower-case letters, digits and hyphens"
    ),
]
Image = Annotated[
    str,
    matching(
        rf"[a-zA-Z0-9][\w.:/-]*@sha256:([0-9a-f]{{64}}|{FILL_IN})",
        "pinned by digest; write it as repository@sha256:<64 hex digits>, since a tag can move",
    ),
]
