"""`canary db ...`"""

from pathlib import Path
from typing import Annotated

import typer

from canary.cli import options
from canary.cli.command import command
from canary.cli.output import print_csv, say
from canary.cli.session import Session
from canary.operations import upkeep
from canary.store import backups, views

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Upgrade, back up, prune and export the store.")
app.add_typer(group, name="db")


@command(group, "upgrade")
def upgrade(session: Session) -> None:
    """Make the store, or bring its schema up to this version. A newer one is left untouched."""
    found = upkeep.schema_of(session.store)
    text = f"The store at {found['store']} is up to date, at schema {found['schema']}."
    session.report(found, lambda: say(text))


@command(group, "backup")
def backup(
    session: Session, file: Annotated[Path, typer.Argument(help="The new file to write.")]
) -> None:
    """Copy the store, SQLite or PostgreSQL, into one SQLite file. Others may go on writing."""
    written = upkeep.back_up(session.store, file)
    session.report(written, lambda: say(f"Wrote {file} ({written['bytes'] / 1e6:.1f} MB)."))


@command(group, "restore")
def restore(
    session: Session, file: Annotated[Path, typer.Argument(help="From `canary db backup`.")]
) -> None:
    """Fill an empty store from a backup. This also moves a store from SQLite to PostgreSQL."""
    backups.restore(file, session.store)
    location = session.store.location
    session.report({"store": location}, lambda: say(f"Restored {file} to {location}."))


@command(group, "prune")
def prune(
    session: Session,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="For runs: 400d, or a date. [default: retention.runs]"),
    ] = None,
    logs_older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="For raw logs. [default: retention.logs]")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
) -> None:
    """Remove old runs, logs, decisions and events. What a baseline or a gate needs stays."""
    before = (options.since(text, session.clock.now()) for text in (older_than, logs_older_than))
    counts = upkeep.prune(session.site, *before, dry_run=dry_run)
    session.report(
        counts,
        lambda: say(
            f"{'Would remove' if dry_run else 'Removed'} {counts['runs']} runs, "
            f"{counts['logs']} raw logs, {counts['decisions']} gate decisions and "
            f"{counts['events']} events. {counts['kept_as_evidence']} old runs stay as evidence."
        ),
    )


@command(group, "export")
def export(
    session: Session,
    view: Annotated[str, typer.Argument(help="Such as runs, run_nodes, sizes or baselines.")],
    since: Annotated[
        str | None, typer.Option(help="Only rows since a date, or in a span such as 30d.")
    ] = None,
) -> None:
    """Print one of the reviewers' SQL views as CSV."""
    start = options.since(since, session.clock.now())
    with session.store.read() as connection:
        headers, rows = views.read(connection, view, start)
        as_json = session.invocation.as_json  # CSV is printed as it is fetched.
        objects = [dict(zip(headers, row, strict=True)) for row in rows] if as_json else []
        session.report({"rows": objects}, lambda: print_csv(headers, rows))
