"""What a person can ask for: one function and one typed answer each.

A function takes a Site and plain arguments, and knows of no terminal or request, so a command and
its route call the same one. One that takes long reports through its `tell` or `on_progress`.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from canary.clock import rfc3339

Tell = Callable[[str], None]
OnProgress = Callable[[int, int], None]  # the items done, and their total


class Reply(Protocol):
    """An answer. One with only plain fields is a TypedDict instead, which is its own JSON."""

    def to_json(self) -> Mapping[str, Any]: ...


def json_text(answer: Reply | Mapping[str, Any]) -> str:
    payload = answer if isinstance(answer, Mapping) else answer.to_json()
    return json.dumps(payload, default=rfc3339, allow_nan=False)
