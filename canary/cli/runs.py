"""`canary runs`: the history."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from canary.cli import options
from canary.cli.command import command
from canary.cli.output import exit_for, print_table, printable, say
from canary.cli.progress import progress_bar
from canary.cli.run_output import (
    explain,
    judgement_json,
    print_judged,
    print_runs,
    print_runs_csv,
    row_json,
    run_json,
    tally,
)
from canary.cli.session import Session
from canary.clock import rfc3339
from canary.errors import Exit, UsageError
from canary.model.runs import Run, RunDetail, Verdict, worst
from canary.model.table import Half
from canary.probes.kinds import KINDS, require_kinds

if TYPE_CHECKING:
    from canary.store.database import Connection

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Look through stored runs.")
app.add_typer(group, name="runs")

RunId = Annotated[int, typer.Argument(metavar="ID", help="The run's id.")]


@command(group, "list")
def list_runs(
    session: Session,
    cell: Annotated[str | None, typer.Option(help="Only this cell.")] = None,
    node: Annotated[str | None, typer.Option(help="Only runs with this node.")] = None,
    rail: Annotated[str | None, typer.Option(help="Only this rail.")] = None,
    sku: Annotated[str | None, typer.Option(help="Only this SKU.")] = None,
    probe: Annotated[str | None, typer.Option(help=f"Only this probe: {', '.join(KINDS)}.")] = None,
    verdict: Annotated[Verdict | None, typer.Option(help="Only this verdict.")] = None,
    since: Annotated[str | None, typer.Option(help="As 7d, or a date.")] = None,
    limit: Annotated[
        int, typer.Option(min=0, max=10**9, help="The most to list; 0 for all.")
    ] = 200,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """List the newest runs, oldest first."""
    from canary.store import runs

    start = options.since(since, session.clock.now()) if since else None
    require_kinds([probe] if probe else [], "--probe")
    where = runs.RunFilter(cell, node, rail, sku, probe, verdict, start)
    with session.store.read() as connection:
        found = runs.search(connection, where, limit + 1 if limit else None)
    truncated = bool(limit) and len(found) > limit
    if truncated:
        found = found[1:]
        session.progress(f"Only the newest {limit} runs are listed; --limit 0 lists them all.")

    def show() -> None:
        if as_csv:
            print_runs_csv(found)
        elif found:
            print_runs(found, times=True)
        else:
            say("No stored run matches. `canary run` and `canary ingest` add runs.")

    session.report({"runs": [run_json(run) for run in found], "truncated": truncated}, show)


@command(group, "show")
def show_run(session: Session, run_id: RunId) -> None:
    """Show one run: its verdict and why, its table, and what was launched."""
    from canary.gpu_health import readings as gpu_readings
    from canary.store import jobs, runs
    from canary.verdicts.rules.identify import judged_rows

    with session.store.read() as connection:
        detail = _detail(connection, run_id)
        launched = jobs.launched(connection, detail.job_id)
        earlier = runs.earlier_verdicts(connection, run_id)
        readings = gpu_readings.of_run(connection, detail.run)
    run = detail.run
    sizes = [row.size_bytes for row in judged_rows(detail.rows)]
    reference = session.site.catalog.reference(run.key, sizes, detail.command.get("nics"))
    # The catalog may have changed since; then its words would describe another figure.
    floor_source = reference.floor_source if reference.floor == run.judgement.floor else ""
    payload = {
        **run_json(run),
        "floor_source": floor_source or None,
        "notes": list(detail.notes),
        "nccl_version": run.nccl_version or None,
        "image": run.image or None,
        "node_states": [state._asdict() for state in run.states],
        "job": launched and {"name": launched.name, "trigger": launched.trigger, **launched.facts},
        "command": {key: detail.command[key] for key in ("argv", "env") if key in detail.command},
        "silicon": readings and readings.payload(),
        "rows": [row_json(row) for row in detail.rows],
        "earlier_verdicts": [{"replaced_at": at, **judgement_json(old)} for at, old in earlier],
    }
    session.report(
        {"runs": [payload]},
        lambda: _print_detail(detail, payload, readings.lines() if readings else ()),
    )


@command(group, "log")
def show_log(
    session: Session,
    run_id: RunId,
    manifest: Annotated[bool, typer.Option("--manifest", help="Print the Job instead.")] = False,
) -> None:
    """Print a run's raw log."""
    import sys

    from canary.store import jobs, logs

    with session.store.read() as connection:
        detail = _detail(connection, run_id)
        launched = jobs.launched(connection, detail.job_id)
        log_id = (launched.manifest_id if launched else None) if manifest else detail.log_id
        text = logs.text_of(connection, log_id)
    what = "manifest" if manifest else "log"
    if text is None:
        raise UsageError(
            f"Run {run_id} has no {what}: there was none, or it has been pruned",
            f"`canary runs show {run_id}` has what is kept of it.",
        )
    session.report(
        {"runs": [{**run_json(detail.run), what: text}]},
        lambda: print(printable(text) if sys.stdout.isatty() else text, end=""),
    )


@command(group, "rejudge")
def rejudge(
    session: Session,
    run_ids: Annotated[list[int] | None, typer.Argument(metavar="[ID]...", help="Runs.")] = None,
    cell: Annotated[str | None, typer.Option(help="Only this cell.")] = None,
    sku: Annotated[str | None, typer.Option(help="Only this SKU.")] = None,
    since: Annotated[str | None, typer.Option(help="As 7d, or a date.")] = None,
    every_run: Annotated[bool, typer.Option("--all", help="Every stored run.")] = False,
) -> Exit:
    """Parse and judge stored logs again, under today's catalog and baselines.

    A run whose verdict changes keeps the earlier one on record.
    """
    from canary.ingest.rejudge import rejudge as rejudge_runs
    from canary.store.runs import RunFilter, by_ids, search_ids

    if bool(run_ids) == bool(cell or sku or since or every_run):
        raise UsageError("Which runs?", "Give either ids, or --cell, --sku, --since or --all.")
    start = options.since(since, session.clock.now()) if since else None
    with session.store.read() as connection:
        if not run_ids:
            run_ids = search_ids(connection, RunFilter(cell=cell, sku=sku, since=start))
        elif absent := set(run_ids) - {run.id for run in by_ids(connection, run_ids)}:
            raise UsageError(f"There is no run {min(absent)}", "`canary runs list` shows the ids.")
    chosen = sorted(set(run_ids))
    with progress_bar(len(chosen)) as show_done:
        result = rejudge_runs(session.site, chosen, show_done)

    def show() -> None:
        changed = [run for run in result.runs if run.id in result.earlier]
        turned = [run for run in changed if run.verdict is not result.earlier[run.id].verdict]
        print_judged(turned)
        say(
            f"{len(changed)} of {len(result.runs)} runs changed, {len(turned)} in their verdict. "
            f"{tally(result.runs)}"
        )
        if result.without_log:
            say(f"{len(result.without_log)} have no raw log any more, and stay as they were.")

    def earlier(run: Run) -> dict[str, Any] | None:
        return judgement_json(result.earlier[run.id]) if run.id in result.earlier else None

    judged = [{**run_json(run), "earlier": earlier(run)} for run in result.runs]
    session.report({"runs": judged, "without_log": result.without_log}, show)
    return exit_for(worst(run.verdict for run in result.runs))


def _detail(connection: "Connection", run_id: int) -> RunDetail:
    from canary.store import runs

    found = runs.details(connection, [run_id])
    if not found:
        raise UsageError(f"There is no run {run_id}", "`canary runs list` shows the ids.")
    return found[0]


def _print_detail(detail: RunDetail, payload: dict[str, Any], gpus: Sequence[str]) -> None:
    import shlex

    from canary.config.base import format_size

    run, judgement, job = detail.run, detail.run.judgement, payload["job"]
    say(f"Run {run.id}: {run.verdict}  {' '.join(judgement.reasons)}".rstrip())
    facts = {
        "measured": f"{rfc3339(run.at)}, {run.source}" + (f", cell {run.cell}" if run.cell else ""),
        "probe": f"{run.probe} {run.rail}".rstrip() + f": {' '.join(filter(None, run.key[:-1]))}",
        "busbw": judgement.busbw and f"{judgement.busbw} GB/s at {run.key.sizes}",
        "floor": judgement.floor and f"{judgement.floor} GB/s  {payload['floor_source'] or ''}",
        "baseline": judgement.baseline_id
        and f"{judgement.baseline} GB/s, limit {payload['baseline_limit']} "
        f"(baseline {judgement.baseline_id})",
        "path": "proven by NCCL's INFO lines" if judgement.proven else "not proven",
        "NCCL": run.nccl_version,
        "image": run.image,
        "job": job and ", ".join(f"{name} {value}" for name, value in job.items()),
        "command": shlex.join(detail.command.get("argv", ())),
        "variables": shlex.join(f"{k}={v}" for k, v in detail.command.get("env", {}).items()),
    }
    lines = [(name, value) for name, value in facts.items() if value]
    for state in run.states:
        known = (f"{name} {value}" for name, value in state._asdict().items() if value)
        lines.append(("node", ", ".join(known).removeprefix("name ")))
    lines += (("note", note) for note in detail.notes)
    lines += (("GPUs", line) for line in gpus)
    lines += (
        (
            "earlier",
            f"{old['verdict']} {' '.join(old['reasons'])} until {rfc3339(old['replaced_at'])}",
        )
        for old in payload["earlier_verdicts"]
    )
    for name, value in lines:
        say(f"  {name:10} {value}".rstrip())
    if detail.rows:
        say()
        half = ("TIME_US", "ALGBW", "BUSBW", "WRONG")
        print_table(
            ("SIZE", *half, *(f"IN_PLACE_{name}" for name in half)),
            (
                (format_size(row.size_bytes), *_cells(row.out_of_place), *_cells(row.in_place))
                for row in detail.rows
            ),
        )
    explain(judgement.reasons)


def _cells(half: Half | None) -> tuple[object, ...]:
    if half is None:
        return (None,) * len(Half._fields)
    return half.time_us, f"{half.algbw:.2f}", f"{half.busbw:.2f}", half.wrong
