"""A part of a page that needs no template of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    text: str = ""
    chart: Mapping[str, Any] | None = None  # a Vega-Lite specification with its data inline
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
