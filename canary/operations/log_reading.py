"""Logs read where they lie: their tables, or their verdicts and causes. No store is opened."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from canary.catalog.catalog import Catalog
from canary.errors import InputError
from canary.ingest.labels import read_labels
from canary.inputs.files import Unread, display_name, find_files, read_blocks
from canary.model.runs import RunDetail
from canary.model.table import ParsedRun
from canary.nccl.parse import parse_blocks
from canary.operations import OnProgress
from canary.operations.run_json import row_json, run_json
from canary.verdicts.rules.judge import judge


class ParsedLogs(NamedTuple):
    runs: list[tuple[str, ParsedRun]]  # each with its file's name
    unread: Unread

    def to_json(self) -> dict[str, Any]:
        return {"runs": [_parsed_json(*each) for each in self.runs], **unread_json(self.unread)}


def parse_logs(paths: Sequence[Path], on_progress: OnProgress) -> ParsedLogs:
    """Every run in these files and folders. It needs no store."""
    parsed, files = ParsedLogs([], Unread()), list(find_files(paths))
    for done, found in enumerate(files, 1):
        try:
            in_file = parse_blocks(read_blocks(found.path))
        except InputError as error:
            parsed.unread.add(found, error)
        else:
            if not in_file:
                parsed.unread.add(found)
            parsed.runs.extend((display_name(found.path), run) for run in in_file)
        on_progress(done, len(files))
    return parsed


class ExplainedLogs(NamedTuple):
    runs: list[tuple[str, RunDetail]]  # each with its file's name
    unread: Unread

    def to_json(self) -> dict[str, Any]:
        runs = [
            run_json(detail.run)
            | {"id": None, "file": file, "new": False, "notes": detail.notes}
            | {"floor_source": detail.floor_source or None}
            for file, detail in self.runs
        ]
        return {"runs": runs, **unread_json(self.unread)}


def explain_logs(
    paths: Sequence[Path],
    said: Mapping[str, str | None],
    catalog: Catalog,
    now: datetime,
    on_progress: OnProgress,
) -> ExplainedLogs:
    """Every run in these files, judged against the catalog's floors. `said` is by index column."""
    labels = read_labels(said, now)
    found = parse_logs(paths, on_progress)
    judged = [
        (file, judge(parsed, labels.context(parsed, now), catalog, {}))
        for file, parsed in found.runs
    ]
    return ExplainedLogs(judged, found.unread)


def _parsed_json(file: str, run: ParsedRun) -> dict[str, Any]:
    plain = (
        "collective", "inferred_collective", "ranks", "inferred_ranks", "hosts", "gpu", "groups",
        "complete", "wrong", "failure", "failure_line", "avg_busbw", "footer_matches_rows",
        "doubtful_rows", "nccl_version", "algorithm", "started_at",
    )  # fmt: skip
    networks = {network for path in run.paths.values() for network in path.networks}
    return {
        "file": file,
        **{name: getattr(run, name) for name in plain},
        "networks": sorted(networks),
        "rows": [row_json(row) for row in run.rows],
    }


def unread_json(unread: Unread) -> dict[str, Any]:
    return {"errors": [problem._asdict() for problem in unread.problems], "skipped": unread.skipped}
