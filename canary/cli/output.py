"""Lines, tables and CSV in which users' text stays text."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

from canary.clock import rfc3339
from canary.errors import Exit

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {"pass": "green", "open": "green", "fail": "red", "closed": "red", "unknown": "yellow"}
_EXITS = {"pass": Exit.PASS, "open": Exit.PASS, "fail": Exit.FAIL, "closed": Exit.FAIL}
_UNWRAPPED = 10_000


def exit_for(answer: str) -> Exit:
    """The exit code of a verdict or of a gate's decision."""
    return _EXITS.get(answer, Exit.UNKNOWN)


def printable(text: str) -> str:
    """The text with its control characters escaped, so that it cannot steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    """Print progress or a remark on standard error, apart from the answer."""
    print(printable(text), file=sys.stderr, flush=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(Text(header), overflow="fold")
    for row in rows:
        table.add_row(*(Text(text, _COLOURS.get(text, "")) for text in map(_cell, row)))
    # In a pipe, a row stays on one line for grep.
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(headers)
    writer.writerows(map(_csv_cell, row) for row in rows)


def _cell(value: object) -> str:
    if value is None or value == "":
        return "-"
    if isinstance(value, float):
        return f"{value:.1f}"
    return rfc3339(value) if isinstance(value, datetime) else printable(str(value))


def _csv_cell(value: object) -> object:
    if isinstance(value, datetime):
        return rfc3339(value)
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
