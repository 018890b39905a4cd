"""Reads an index of logs: a CSV file, as a person or a spreadsheet saves one."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from canary.errors import CanaryError, InputError
from canary.ingest.labels import OPTIONS, LogLabels, read_labels
from canary.inputs.dates import DateOrder, order_shown_by
from canary.inputs.files import Found, Problem, display_name, find_files, read_small_text

_MAX_BYTES = 256 << 20
_HEADER_WITHIN_LINES = 100
_COLUMNS = ("file", *OPTIONS)
_SYNONYMS = {"algorithm": "algo", "node": "nodes", "date": "at"}
_EMPTY = {"-", "n/a", "#n/a", "na", "null", "none", "nan"}


@dataclass(slots=True)
class Index:
    entries: list[tuple[Found, LogLabels]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)


def read_index(
    path: Path, defaults: Mapping[str, str | None], now: datetime, order: DateOrder | None
) -> Index:
    """`defaults` stand in for empty cells. A bad row is reported, and the others are kept."""
    name = display_name(path)
    try:
        header, rows = _table(read_small_text(path, _MAX_BYTES))
    except InputError as error:
        raise InputError(f"{name}: {error.cause}", error.remedy) from error
    columns = [_column(cell) for cell in header]
    if twice := [column for column in _COLUMNS if columns.count(column) > 1]:
        raise InputError(f"{name}: two columns are named {twice[0]}", "Keep one of them.")
    named = [(line, cells, dict(zip(columns, cells, strict=False))) for line, cells in rows]
    order = order or order_shown_by(row.get("at", "") for _, _, row in named)
    index = Index(ignored_columns=[c for c in header if c and _column(c) not in _COLUMNS])
    width = max(position for position, cell in enumerate(header) if cell) + 1
    for line, cells, row in named:
        try:
            if any(cells[width:]):
                raise InputError(
                    "The row has more cells than the header", 'Quote a list of nodes: "a,b".'
                )
            if not row.get("file"):
                raise InputError("The row names no file", "Fill in its `file` cell.")
            said = {key: text for key, text in row.items() if text and text.lower() not in _EMPTY}
            labels = read_labels({**defaults, **said}, now, order)
        except CanaryError as error:
            index.problems.append(Problem(f"{name}, line {line}", str(error)))
        else:
            files = find_files([_located(path.absolute().parent, row["file"])])
            index.entries += [(found, labels) for found in files]
    if not named:
        raise InputError(f"{name} has no rows under its header", "List one log in each row.")
    return index


def _table(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header is the row with a `file` cell, under the delimiter that finds most columns."""
    lines = text.split("\n")
    if all(line.lstrip().startswith(">") for line in lines if line.strip()):
        lines = [line.lstrip("> ") for line in lines]
    candidates = [
        (sum(_column(cell) in _COLUMNS for cell in cells), -number, -rank, delimiter, cells)
        for number, line in enumerate(lines[:_HEADER_WITHIN_LINES])
        for rank, delimiter in enumerate(",;\t|")
        for _, cells in _rows([line[:10_000]], delimiter)
        if "file" in map(_column, cells)
    ]
    if not candidates:
        raise InputError(
            "No header row has a `file` column", f"Name the columns: {','.join(_COLUMNS)}."
        )
    _, before, _, delimiter, header = max(candidates)
    start = 1 - before
    rows = [(start + line, cells) for line, cells in _rows(lines[start:], delimiter)]
    return header, [row for row in rows if row[1] != header and not _is_decoration(row[1])]


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip(" \t\n\x1a") for cell in cells]
    except csv.Error as error:
        raise InputError(f"Not valid CSV ({error})", "Close every quote.") from error


def _is_decoration(cells: list[str]) -> bool:
    """An empty row, a comment, or a rule or fence of Markdown."""
    text = "".join(cells)
    return not text.strip("-: ") or text.startswith(("```", "# "))


def _column(cell: str) -> str:
    name = re.sub(r"[^a-z0-9]", "", cell.lower())
    return _SYNONYMS.get(name, name)


def _located(folder: Path, file: str) -> Path:
    """An index from Windows has backslashes."""
    if "\\" in file and not os.path.lexists(folder / file):
        file = file.replace("\\", "/")
    return folder / file
