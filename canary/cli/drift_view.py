"""Drift as sentences and a table with sparklines, and as CSV."""

import numpy as np

from canary.cli.output import print_csv, print_table, say
from canary.drift.rules import wording
from canary.drift.rules.robust import group_quantiles
from canary.drift.rules.table import DriftRow
from canary.operations.drift import SUBJECT, DriftReport, percent, subject_of

_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 30
_LEAST_SPARK_RANGE = 0.03  # so that noise looks flat


def print_drift(found: DriftReport) -> None:
    for drift in found.survey.drifts:
        say(f"[{wording.label(drift)}] {wording.summary(drift)}")
        if step := wording.next_step(drift):
            say(f"    {step}")
    if found.rows:
        say("" if found.survey.drifts else "No drift found.\n")
        _print_table(found.rows)
    for note in found.notes():
        say(f"\n{note}" if found.rows else note)


def _print_table(rows: list[DriftRow]) -> None:
    first = min(int(row.starts[0]) for row in rows)
    last = max(int(row.starts[-1]) for row in rows)
    subjects = [subject_of(row) for row in rows]
    named = _telling_apart(subjects)
    figures = ("nodes", "runs", "coverage", "busbw", "baseline", "change", "spread")
    print_table(
        [*named, *figures, f"{_day(first)} to {_day(last)}"],
        (
            [
                *(subject[name] for name in named),
                row.nodes,
                row.runs,
                None if row.coverage is None else f"{row.coverage:.0%}",
                row.busbw,
                row.baseline,
                f"{round(row.change, 3) + 0.0:+.1%}{'' if row.against_baseline else '*'}",
                f"{row.spread:.1%}",
                _sparkline(row, first, last),
            ]
            for row, subject in zip(rows, subjects, strict=True)
        ),
    )


def print_nights(rows: list[DriftRow]) -> None:
    print_csv(
        [*SUBJECT, "baseline", "night", "runs", "change_pct"],
        (
            [*subject_of(row).values(), row.baseline, at, runs, percent(change)]
            for row in rows
            for at, runs, change in row.nights
        ),
    )


def _telling_apart(subjects: list[dict[str, str | None]]) -> list[str]:
    """The usual columns, and the rest of a series' name only where two rows would look alike."""

    def distinct(names: list[str]) -> int:
        return len({tuple(subject[name] for name in names) for subject in subjects})

    usual = ("cell", "sku", "topology", "rail", "node")
    named = [name for name in usual if any(subject[name] for subject in subjects)]
    for name in SUBJECT:
        if distinct([*named, name]) > distinct(named):
            named.append(name)
    return named


def _sparkline(row: DriftRow, first: int, last: int) -> str:
    """The row's changes as bars from `first` to `last`, with a dot where it has no runs."""
    days = round((last - first) / 86_400) + 1
    width = min(_SPARK_WIDTH, days)
    slot = np.round((row.starts - first) / 86_400).astype(np.int64) * width // days
    levels = group_quantiles(slot, row.changes, width, exact=True)
    top = max(float(np.nanmax(levels)), _LEAST_SPARK_RANGE / 3)
    bottom = min(float(np.nanmin(levels)), top - _LEAST_SPARK_RANGE)
    heights = np.round((levels - bottom) / (top - bottom) * (len(_BARS) - 1))
    return "".join("·" if np.isnan(height) else _BARS[int(height)] for height in heights)


def _day(at: int) -> str:
    return str(np.datetime64(at, "s").astype("datetime64[D]"))
