"""Drift as sentences and a table with sparklines, as JSON, and as CSV."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from canary.cli.output import print_csv, print_table, say
from canary.clock import rfc3339
from canary.drift.review import DriftSurvey
from canary.drift.rules import wording
from canary.drift.rules.robust import group_quantiles
from canary.drift.rules.table import DriftRow
from canary.model.drift import Drift, Extent

_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 30
_LEAST_SPARK_RANGE = 0.03  # so that noise looks flat
_SUBJECT = ("cell", "sku", "topology", "collective", "dtype", "algorithm", "sizes", "rail", "node")


@dataclass(frozen=True, slots=True)
class DriftView:
    survey: DriftSurvey
    rows: list[DriftRow]
    simulated: bool

    def payload(self) -> dict[str, Any]:
        return {
            "findings": [_finding(drift) for drift in self.survey.drifts],
            "series": [_series(row) for row in self.rows],
            "notes": self._notes(),
            "simulated": self.simulated,
        }

    def show(self) -> None:
        for drift in self.survey.drifts:
            say(f"[{wording.label(drift)}] {wording.summary(drift)}")
            if step := wording.next_step(drift):
                say(f"    {step}")
        if self.rows:
            say("" if self.survey.drifts else "No drift found.\n")
            self._print_table()
        for note in self._notes():
            say(f"\n{note}" if self.rows else note)

    def _print_table(self) -> None:
        first = min(int(row.starts[0]) for row in self.rows)
        last = max(int(row.starts[-1]) for row in self.rows)
        subjects = [_subject(row) for row in self.rows]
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
                for row, subject in zip(self.rows, subjects, strict=True)
            ),
        )

    def _notes(self) -> list[str]:
        newest = self.survey.newest_run_at
        if newest is None:
            return ["The store has no runs. Make some with `canary run` or `canary ingest`."]
        if not self.rows:
            return [
                "No measured run matches; runs with the verdict unknown are left out. "
                f"The newest run is of {rfc3339(newest)}."
            ]
        if all(row.against_baseline for row in self.rows):
            return []
        return [
            "* No baseline is approved, so the change is against the series' own first five "
            "nights, and closes no gate. See `canary baseline propose`."
        ]


def print_nights(rows: list[DriftRow]) -> None:
    print_csv(
        [*_SUBJECT, "baseline", "night", "runs", "change_pct"],
        (
            [*_subject(row).values(), row.baseline, at, runs, _percent(change)]
            for row in rows
            for at, runs, change in row.nights
        ),
    )


def _finding(drift: Drift) -> dict[str, Any]:
    ack = drift.acknowledgement
    return {
        "kind": drift.kind.value,
        "extent": drift.extent.value,
        "state": drift.state.value,
        "closes_gate": drift.closes_gate,
        "since": drift.since,
        "dated": drift.dated,
        "change_pct": _percent(drift.change),
        "cell": drift.cell or None,
        **drift.key._asdict(),
        "node": drift.nodes[0] if drift.extent in (Extent.NODE, Extent.PORT) else None,
        "nodes": drift.nodes,
        "rail": drift.rail or None,
        "software": drift.software,
        "busbw_before": round(drift.busbw_before, 2),
        "busbw": round(drift.busbw_now, 2),
        "baseline": drift.baseline and drift.baseline.busbw,
        "limit": drift.limit and round(drift.limit, 2),
        "change_pct_per_night": drift.daily_change and round(100 * drift.daily_change, 3),
        "crosses_limit_at": drift.crosses_limit_at,
        "acknowledgement": ack and {"by": ack.by, "reason": ack.reason, "at": ack.at},
        "summary": wording.summary(drift),
        "next_step": wording.next_step(drift),
    }


def _series(row: DriftRow) -> dict[str, Any]:
    return {
        **_subject(row),
        "nodes": row.nodes,
        "runs": row.runs,
        "coverage_pct": row.coverage and _percent(row.coverage),
        "busbw": row.busbw and round(row.busbw, 2),
        "baseline": row.baseline,
        "against_baseline": row.against_baseline,
        "change_pct": _percent(row.change),
        "spread_pct": _percent(row.spread),
        "nights": [
            {"at": at, "runs": runs, "change_pct": _percent(change)}
            for at, runs, change in row.nights
        ],
    }


def _subject(row: DriftRow) -> dict[str, str | None]:
    subject = row.subject
    known = subject._asdict() | (subject.key._asdict() if subject.key else {})
    return {name: known.get(name) or None for name in _SUBJECT}


def _telling_apart(subjects: list[dict[str, str | None]]) -> list[str]:
    """The usual columns, and the rest of a series' name only where two rows would look alike."""

    def distinct(names: list[str]) -> int:
        return len({tuple(subject[name] for name in names) for subject in subjects})

    usual = ("cell", "sku", "topology", "rail", "node")
    named = [name for name in usual if any(subject[name] for subject in subjects)]
    for name in _SUBJECT:
        if distinct([*named, name]) > distinct(named):
            named.append(name)
    return named


def _sparkline(row: DriftRow, first: int, last: int) -> str:
    """All rows share the time axis. A dot is a stretch without runs."""
    days = round((last - first) / 86_400) + 1
    width = min(_SPARK_WIDTH, days)
    slot = np.round((row.starts - first) / 86_400).astype(np.int64) * width // days
    levels = group_quantiles(slot, row.changes, width, exact=True)
    top = max(float(np.nanmax(levels)), _LEAST_SPARK_RANGE / 3)
    bottom = min(float(np.nanmin(levels)), top - _LEAST_SPARK_RANGE)
    heights = np.round((levels - bottom) / (top - bottom) * (len(_BARS) - 1))
    return "".join("·" if np.isnan(height) else _BARS[int(height)] for height in heights)


def _percent(fraction: float) -> float:
    return round(100 * fraction, 2) + 0.0


def _day(at: int) -> str:
    return str(np.datetime64(at, "s").astype("datetime64[D]"))
