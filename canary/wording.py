"""Keeps a list in a message short, however large the fleet."""

from collections.abc import Iterable
from typing import TypeVar

_Item = TypeVar("_Item", str, int)


def some_of(items: Iterable[_Item], shown: int = 4) -> str:
    ordered = sorted(items)
    rest = len(ordered) - shown
    return ", ".join(map(str, ordered[:shown])) + (f" and {rest} more" if rest > 0 else "")
