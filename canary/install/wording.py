"""Keeps a list in a message short, however large the fleet."""

from collections.abc import Iterable


def some_of(names: Iterable[str], shown: int = 4) -> str:
    ordered = sorted(names)
    rest = len(ordered) - shown
    return ", ".join(ordered[:shown]) + (f" and {rest} more" if rest > 0 else "")
