"""Logs that were made elsewhere, stored with a verdict."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from canary.ingest.importing import Ingested, import_logs
from canary.ingest.index import Index, read_index
from canary.ingest.labels import read_labels
from canary.inputs.dates import DateOrder
from canary.inputs.files import Unread, find_files
from canary.operations import OnProgress, Tell
from canary.operations.log_reading import unread_json
from canary.operations.run_json import run_json
from canary.site import Site


class IngestedLogs(NamedTuple):
    runs: list[Ingested]
    unread: Unread

    def to_json(self) -> dict[str, Any]:
        runs = [
            {**run_json(each.run), "file": each.file, "new": each.is_new, "notes": each.notes}
            for each in self.runs
        ]
        return {"runs": runs, **unread_json(self.unread)}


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
