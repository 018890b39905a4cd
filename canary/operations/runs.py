"""Stored runs: listing them, one in full, its raw log, and judging them again."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from canary.errors import UsageError
from canary.gpu_health import readings
from canary.ingest.rejudge import Rejudged, rejudge
from canary.model.runs import Judgement, Run, RunDetail
from canary.operations import OnProgress
from canary.operations.run_json import judgement_json, row_json, run_json
from canary.site import Site
from canary.store import jobs, logs, runs
from canary.store.database import Connection
from canary.store.runs import RunFilter
from canary.verdicts.rules.identify import judged_rows


class RunList(NamedTuple):
    runs: Sequence[Run]  # oldest first
    truncated: bool

    def to_json(self) -> dict[str, Any]:
        return {"runs": list(map(run_json, self.runs)), "truncated": self.truncated}


def list_runs(site: Site, where: RunFilter, limit: int) -> RunList:
    """The newest `limit` runs that match, or all of them with 0."""
    with site.store.read() as connection:
        found = runs.search(connection, where, limit + 1 if limit else None)
    return RunList(found[-limit:], 0 < limit < len(found))


class ShownRun(NamedTuple):
    detail: RunDetail
    floor_source: str
    job: dict[str, Any] | None
    gpus: readings.RunReadings | None
    earlier: Sequence[tuple[datetime, Judgement]]  # each with the time when it was replaced

    def to_json(self) -> dict[str, Any]:
        run, command = self.detail.run, self.detail.command
        shown = {
            **run_json(run),
            "floor_source": self.floor_source or None,
            "notes": self.detail.notes,
            "nccl_version": run.nccl_version or None,
            "image": run.image or None,
            "node_states": [state._asdict() for state in run.states],
            "job": self.job,
            "command": {key: command[key] for key in ("argv", "env") if key in command},
            "silicon": self.gpus and self.gpus.payload(),
            "rows": list(map(row_json, self.detail.rows)),
            "earlier_verdicts": [
                {"replaced_at": at, **judgement_json(j)} for at, j in self.earlier
            ],
        }
        return {"runs": [shown]}


def show_run(site: Site, run_id: int) -> ShownRun:
    with site.store.read() as connection:
        detail = _detail(connection, run_id)
        launched = jobs.launched(connection, detail.run.job_id)
        earlier = runs.earlier_verdicts(connection, run_id)
        gpus = readings.of_run(connection, detail.run)
    sizes = [row.size_bytes for row in judged_rows(detail.rows)]
    reference = site.catalog.reference(detail.run.key, sizes, detail.command.get("nics"))
    # 0.1.0 did not keep the source. The catalog's words fit only if it has not changed since.
    source = reference.floor_source if reference.floor == detail.run.judgement.floor else ""
    job = launched and {"name": launched.name, "trigger": launched.trigger, **launched.facts}
    return ShownRun(detail, detail.floor_source or source, job, gpus, earlier)


class RunText(NamedTuple):
    run: Run
    kind: str  # "log" or "manifest"
    text: str

    def to_json(self) -> dict[str, Any]:
        return {"runs": [{**run_json(self.run), self.kind: self.text}]}


def run_text(site: Site, run_id: int, *, manifest: bool) -> RunText:
    """A run's raw log, or the manifest of its Job."""
    with site.store.read() as connection:
        detail = _detail(connection, run_id)
        launched = jobs.launched(connection, detail.run.job_id)
        log_id = (launched.manifest_id if launched else None) if manifest else detail.log_id
        text = logs.text_of(connection, log_id)
    kind = "manifest" if manifest else "log"
    if text is None:
        raise UsageError(
            f"Run {run_id} has no {kind}: there was none, or it has been pruned",
            f"`canary runs show {run_id}` has what is kept of it.",
        )
    return RunText(detail.run, kind, text)


class RejudgedRuns(Rejudged):
    def to_json(self) -> dict[str, Any]:
        earlier = {run_id: judgement_json(old) for run_id, old in self.earlier.items()}
        judged = [{**run_json(run), "earlier": earlier.get(run.id)} for run in self.runs]
        return {"runs": judged, "without_log": self.without_log}


def rejudge_runs(
    site: Site, which: Sequence[int] | RunFilter, on_progress: OnProgress
) -> RejudgedRuns:
    with site.store.read() as connection:
        if isinstance(which, RunFilter):
            which = runs.search_ids(connection, which)
        elif absent := set(which) - {run.id for run in runs.by_ids(connection, which)}:
            raise _no_such_run(min(absent))
    ids = sorted(set(which))
    result = rejudge(site, ids, lambda done: on_progress(done, len(ids)))
    return RejudgedRuns(result.runs, result.earlier, result.without_log)


def _detail(connection: Connection, run_id: int) -> RunDetail:
    if found := runs.details(connection, [run_id]):
        return found[0]
    raise _no_such_run(run_id)


def _no_such_run(run_id: int) -> UsageError:
    return UsageError(f"There is no run {run_id}", "`canary runs list` shows the ids.")
