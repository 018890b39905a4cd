"""A run's table as the compact arrays of the column `runs.sizes`."""

from collections.abc import Iterable, Sequence
from typing import Any

from canary.model.table import Half, Row

_ABSENT = (None,) * len(Half._fields)


def encode(rows: Iterable[Row]) -> list[list[Any]]:
    arrays, previous = [], None
    for row in rows:
        array: list[Any] = [row.size_bytes]
        array += (*(row.out_of_place or _ABSENT), *(row.in_place or _ABSENT))
        if (row.dtype, row.redop) != previous:
            previous = (row.dtype, row.redop)
            array += previous
        arrays.append(array)
    return arrays


def decode(arrays: Iterable[Sequence[Any]]) -> tuple[Row, ...]:
    rows, dtype, redop = [], "", ""
    for array in arrays:
        dtype, redop = array[9:] or (dtype, redop)
        rows.append(Row(array[0], dtype, redop, _half(array[1:5]), _half(array[5:9])))
    return tuple(rows)


def _half(cells: Sequence[Any]) -> Half | None:
    return None if cells[0] is None else Half(*cells)
