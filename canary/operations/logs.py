"""Logs that were made elsewhere: parsing them, and storing them with a verdict."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from canary.errors import InputError
from canary.ingest.importing import Ingested, import_logs
from canary.ingest.index import Index, read_index
from canary.ingest.labels import read_labels
from canary.inputs.dates import DateOrder
from canary.inputs.files import Unread, display_name, find_files, read_blocks
from canary.model.table import ParsedRun
from canary.nccl.parse import parse_blocks
from canary.operations import OnProgress, Tell
from canary.operations.runs import row_json, run_json
from canary.site import Site


class ParsedLogs(NamedTuple):
    runs: list[tuple[str, ParsedRun]]  # each with its file's name
    unread: Unread

    def to_json(self) -> dict[str, Any]:
        return {"runs": [_parsed_json(*each) for each in self.runs], **_unread_json(self.unread)}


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


class IngestedLogs(NamedTuple):
    runs: list[Ingested]
    unread: Unread

    def to_json(self) -> dict[str, Any]:
        runs = [
            {**run_json(each.run), "file": each.file, "new": each.is_new, "notes": each.notes}
            for each in self.runs
        ]
        return {"runs": runs, **_unread_json(self.unread)}


def ingest_logs(
    site: Site,
    paths: Sequence[Path],
    index: Path | None,
    labels: Mapping[str, str | None],
    date_order: DateOrder | None,
    tell: Tell,
    on_progress: OnProgress,
) -> IngestedLogs:
    """The runs of these paths and of the index's files, as stored. `labels` is by index column."""
    now = site.clock.now()
    common = read_labels(labels, now, date_order)
    listed = read_index(index, labels, now, date_order) if index else Index()
    if listed.ignored_columns:
        tell(f"These columns are not used: {', '.join(listed.ignored_columns)}.")
    entries = [*listed.entries, *((found, common) for found in find_files(paths))]
    unread = Unread(list(listed.problems))
    runs = import_logs(site, entries, unread, on_progress)
    if old := sum(now - each.run.at > site.config.retention.runs for each in runs):
        tell(f"Older than `retention.runs`, so pruning would remove them: {old} runs.")
    return IngestedLogs(runs, unread)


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


def _unread_json(unread: Unread) -> dict[str, Any]:
    return {"errors": [problem._asdict() for problem in unread.problems], "skipped": unread.skipped}
