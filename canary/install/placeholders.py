"""Refuses a drafted configuration that still has placeholders, since it would load."""

from collections.abc import Iterator

from canary.config.base import FILL_IN
from canary.config.site import Config
from canary.errors import ConfigError


def require_filled_in(config: Config) -> None:
    settings = config.model_dump(mode="json", by_alias=True, exclude_unset=True)
    if keys := list(_unfilled(settings, "")):
        raise ConfigError(
            f"The configuration still has {FILL_IN} at {', '.join(keys)}",
            "The comment above each says how to find its value.",
        )


def _unfilled(value: object, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _unfilled(inner, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _unfilled(inner, f"{key}[{index}]")
    elif isinstance(value, str) and FILL_IN in value:
        yield key
