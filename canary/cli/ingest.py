"""`canary parse` and `canary ingest`: logs that exist already."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from canary.cli.command import command
from canary.cli.output import exit_for, print_csv, print_table, say
from canary.cli.progress import progress_bar
from canary.cli.run_output import explain, print_judged, row_json, run_json, tally
from canary.cli.session import Session
from canary.errors import Exit, InputError, UsageError
from canary.inputs.dates import DateOrder
from canary.model.runs import Verdict, worst
from canary.model.table import Half, ParsedRun
from canary.wording import some_of

if TYPE_CHECKING:
    from canary.ingest.importing import Ingested
    from canary.inputs.files import Unread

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
    from canary.inputs.files import Unread, display_name, find_files, read_blocks
    from canary.nccl.parse import parse_blocks

    found_runs: list[tuple[str, ParsedRun]] = []
    unread = Unread()
    files = list(find_files(paths))
    with progress_bar(len(files)) as show_done:
        for done, found in enumerate(files):
            show_done(done)
            try:
                in_file = parse_blocks(read_blocks(found.path))
            except InputError as error:
                unread.add(found, error)
                continue
            if not in_file:
                unread.add(found)
            found_runs += [(display_name(found.path), run) for run in in_file]
    payload = {
        "runs": [_parsed_json(*each) for each in found_runs] if session.as_json else [],
        **_report_unread(session, unread),
    }
    session.report(payload, lambda: (_print_rows_csv if as_csv else _print_parsed)(found_runs))
    return Exit.PASS if found_runs else Exit.USAGE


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
    from canary.ingest.importing import ingest as ingest_files
    from canary.ingest.index import Index, read_index
    from canary.ingest.labels import read_labels
    from canary.inputs.files import find_files

    if not (paths or index):
        raise UsageError("Nothing to ingest", "Name logs, a folder, - or --index FILE.csv.")
    said = {"sku": sku, "fabric": fabric, "algo": algo, "collective": collective, "rail": rail}
    said |= {"cell": cell, "nodes": nodes, "at": at, "driver": driver}
    now = session.clock.now()
    labels = read_labels(said, now, date_order)
    listed = read_index(index, said, now, date_order) if index else Index()
    if listed.ignored_columns:
        session.progress(f"These columns are not used: {', '.join(listed.ignored_columns)}.")
    entries = [*listed.entries, *((found, labels) for found in find_files(paths or ()))]
    site = session.site
    with progress_bar(len(entries)) as show_done:
        result = ingest_files(site, entries, show_done)
    result.unread.problems[:0] = listed.problems
    if old := sum(now - each.run.at > session.config.retention.runs for each in result.runs):
        session.progress(f"Older than `retention.runs`, so pruning would remove them: {old} runs.")
    payload = {
        "runs": [
            {**run_json(each.run), "file": each.file, "new": each.is_new, "notes": each.notes}
            for each in result.runs
        ],
        **_report_unread(session, result.unread),
    }
    session.report(payload, lambda: _print_ingested(result.runs))
    verdict = worst(each.run.verdict for each in result.runs)
    if verdict is not Verdict.FAIL and (result.unread.problems or not result.runs):
        return Exit.USAGE
    return exit_for(verdict)


def _report_unread(session: Session, unread: "Unread") -> dict[str, Any]:
    for problem in unread.problems:
        session.progress(f"error: {problem.file}: {problem.error}")
    if skipped := unread.skipped:
        session.progress(f"Passed over, as they hold no run: {some_of(skipped, 3)}")
    return {"errors": [problem._asdict() for problem in unread.problems], "skipped": skipped}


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


def _print_parsed(found: Sequence[tuple[str, ParsedRun]]) -> None:
    from canary.config.base import format_size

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


def _print_ingested(ingested: Sequence["Ingested"]) -> None:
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
