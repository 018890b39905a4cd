"""`canary parse` and `canary ingest`: logs that exist already."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from canary.cli.command import command
from canary.cli.output import exit_for, print_csv, print_table, say, warn
from canary.cli.progress import progress_bar
from canary.cli.run_output import explain, print_judged, tally
from canary.cli.session import Session
from canary.config.base import format_size
from canary.errors import Exit, UsageError
from canary.ingest.importing import Ingested
from canary.inputs.dates import DateOrder
from canary.inputs.files import Unread
from canary.model.runs import Verdict, worst
from canary.model.table import Half, ParsedRun
from canary.operations.logs import ingest_logs, parse_logs
from canary.wording import some_of

app = typer.Typer()

_PATHS_HELP = "Logs or folders of logs; - is standard input."
_MOST_NOTES = 20


@command(app, "parse")
def parse(
    session: Session,
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help=_PATHS_HELP)],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every row as CSV.")] = False,
) -> Exit:
    """Read logs of nccl-tests and store nothing. Exits 0 if any run was found."""
    with progress_bar() as on_progress:
        found = parse_logs(paths, on_progress)
    _warn_of_unread(found.unread)
    session.report(found, lambda: (_print_rows_csv if as_csv else _print_parsed)(found.runs))
    return Exit.PASS if found.runs else Exit.USAGE


@command(app, "ingest")
def ingest(
    session: Session,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help=_PATHS_HELP)
    ] = None,
    index: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="A `file` column, and any options below as columns."),
    ] = None,
    sku: Annotated[str | None, typer.Option(help="Such as h100-sxm.")] = None,
    fabric: Annotated[str | None, typer.Option(help="Such as ib400, roce200 or nvlink.")] = None,
    algo: Annotated[str | None, typer.Option(help="What NCCL_ALGO forced, such as ring.")] = None,
    collective: Annotated[
        str | None, typer.Option(help="For a log that neither names nor shows its own.")
    ] = None,
    rail: Annotated[str | None, typer.Option(help="The rail that a pair measured.")] = None,
    cell: Annotated[str | None, typer.Option(help="The nodes' cell.")] = None,
    nodes: Annotated[
        str | None, typer.Option(metavar="A,B", help="In place of the log's host names.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it ran. [default: the log's, or now]")
    ] = None,
    driver: Annotated[str | None, typer.Option(help="The GPU driver's version.")] = None,
    date_order: Annotated[
        DateOrder | None, typer.Option(help="How to read a date such as 03/04/2026.")
    ] = None,
) -> Exit:
    """Store and judge logs made elsewhere. Ingesting a run again adds nothing."""
    if not (paths or index):
        raise UsageError("Nothing to ingest", "Name logs, a folder, - or --index FILE.csv.")
    said = {"sku": sku, "fabric": fabric, "algo": algo, "collective": collective, "rail": rail}
    said |= {"cell": cell, "nodes": nodes, "at": at, "driver": driver}
    site = session.site
    with progress_bar() as on_progress:
        result = ingest_logs(site, paths or (), index, said, date_order, warn, on_progress)
    _warn_of_unread(result.unread)
    session.report(result, lambda: _print_ingested(result.runs))
    verdict = worst(each.run.verdict for each in result.runs)
    if verdict is not Verdict.FAIL and (result.unread.problems or not result.runs):
        return Exit.USAGE
    return exit_for(verdict)


def _warn_of_unread(unread: Unread) -> None:
    for problem in unread.problems:
        warn(f"error: {problem.file}: {problem.error}")
    if skipped := unread.skipped:
        warn(f"Passed over, as they hold no run: {some_of(skipped, 3)}")


def _print_parsed(found: Sequence[tuple[str, ParsedRun]]) -> None:
    def line(file: str, run: ParsedRun) -> list[object]:
        top = max(reversed(run.rows), key=lambda row: row.size_bytes, default=None)
        doubtful = run.doubtful_rows or run.footer_matches_rows is False
        return [
            file,
            run.collective or run.inferred_collective,
            run.ranks or run.inferred_ranks,
            len(run.hosts) or None,
            run.gpu,
            len(run.rows),
            top and format_size(top.size_bytes),
            top and f"{top.halves[0].busbw:.2f}",
            run.failure or ("doubtful" if doubtful else "complete" if run.complete else "cut"),
        ]

    if found:
        headers = ("FILE", "COLLECTIVE", "RANKS", "HOSTS", "GPU", "ROWS", "TOP_SIZE", "BUSBW")
        print_table((*headers, "STATE"), (line(*each) for each in found))
    footer = "The rows do not average to the footer's figure."
    _print_notes(
        (file, note)
        for file, run in found
        for note in (
            run.failure_line,
            footer * (run.footer_matches_rows is False),
            *run.doubtful_rows,
        )
        if note
    )


def _print_rows_csv(found: Sequence[tuple[str, ParsedRun]]) -> None:
    halves = [f"{half}_{name}" for half in ("out_of_place", "in_place") for name in Half._fields]
    absent = (None,) * len(Half._fields)
    print_csv(
        ("file", "run", "collective", "ranks", "size_bytes", "dtype", "redop", *halves),
        (
            (
                *(file, number, run.collective or run.inferred_collective),
                *(run.ranks or run.inferred_ranks, row.size_bytes, row.dtype, row.redop),
                *(*(row.out_of_place or absent), *(row.in_place or absent)),
            )
            for number, (file, run) in enumerate(found, 1)
            for row in run.rows
        ),
    )


def _print_ingested(ingested: Sequence[Ingested]) -> None:
    if not ingested:
        return
    judged = [each.run for each in ingested]
    print_judged(judged)
    _print_notes((f"{each.run.id} ({each.file})", note) for each in ingested for note in each.notes)
    explain(code for run in judged for code in run.judgement.reasons)
    known = sum(not each.is_new for each in ingested)
    again = f" Stored already: {known}; `canary runs rejudge` judges those again." if known else ""
    say(f"\n{tally(judged)}{again}")


def _print_notes(notes: Iterable[tuple[str, str]]) -> None:
    lines = [f"{subject}: {note}" for subject, note in notes]
    more = [f"{len(lines) - _MOST_NOTES} more notes are in --json."] * (len(lines) > _MOST_NOTES)
    if lines:
        say("\n".join(["", *lines[:_MOST_NOTES], *more]))
