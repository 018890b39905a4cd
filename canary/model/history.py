"""Many comparable runs as columns, since a cell makes 60,000 of them in 90 days."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from canary.model.runs import SeriesKey

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]


class TextColumn(NamedTuple):
    """A column of text. `names` is sorted, and an empty name stands for one that is not known."""

    names: tuple[str, ...]
    codes: Ints

    @classmethod
    def of(cls, texts: list[str], index: Ints) -> "TextColumn":
        """The column `texts[index]`."""
        used = np.flatnonzero(np.bincount(index, minlength=len(texts)))
        names = sorted({texts[position] for position in used})
        code_of = {name: code for code, name in enumerate(names)}
        codes = np.array([code_of.get(text, -1) for text in texts], dtype=np.int64)
        return cls(tuple(names), codes[index])


@dataclass(frozen=True, slots=True)
class History:
    """The measured runs of one series in one cell, oldest first."""

    cell: str
    key: SeriesKey
    floor: float | None
    # One value for each run.
    at: Ints  # Unix seconds
    busbw: Floats
    rail: TextColumn
    # One value for each member, which is a node's part in a run, in the order of the runs.
    run: Ints  # the run's position in the columns above
    node: TextColumn
    leaf: TextColumn
    software: Mapping[str, TextColumn]  # driver, kernel, nccl and image
