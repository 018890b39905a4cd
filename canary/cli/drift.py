"""`canary drift`, `canary drift ack` and `canary report`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from canary.cli import drift_view
from canary.cli.command import command
from canary.cli.output import say, warn
from canary.cli.session import Session
from canary.cluster.inventory import ClusterFleet
from canary.drift.gate import acknowledge
from canary.drift.review import DriftFilter
from canary.errors import ClusterError, UsageError
from canary.inputs.dates import parse_since
from canary.model.drift import Grouping
from canary.operations.drift import AcceptedDrifts, show_drift
from canary.report.file import write_report


class _ShowByDefault(TyperGroup):
    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        named = arguments and arguments[0] in self.commands
        return super().parse_args(context, arguments if named else ["show", *arguments])


app = typer.Typer()
drift_app = typer.Typer(cls=_ShowByDefault, help="Show what changed over time, when and why.")
app.add_typer(drift_app, name="drift")


def _only(what: str) -> Any:
    return typer.Option(metavar="NAME", help=f"Only this {what}.")


@command(drift_app, "show")
def show(
    session: Session,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="A span such as 30d, or a date. By default, the 90 days up to the newest run.",
        ),
    ] = None,
    cell: Annotated[str | None, _only("cell")] = None,
    sku: Annotated[str | None, _only("SKU")] = None,
    topology: Annotated[str | None, _only("topology, such as 2x1-ib400")] = None,
    rail: Annotated[str | None, _only("rail")] = None,
    node: Annotated[str | None, _only("node")] = None,
    by: Annotated[Grouping, typer.Option(help="What a row stands for.")] = Grouping.CELL,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print the table as CSV, a line for each night.")
    ] = False,
) -> None:
    """Show steps and trends against the approved baseline. `canary drift` is short for this.

    A loss of a whole cell or rail closes the cell's gate, until it recovers, a new baseline is
    approved, or `canary drift ack` accepts it. Exits 0 whatever it finds.
    """
    if as_csv and session.invocation.as_json:
        raise UsageError("--csv and --json both ask for standard output", "Give one of them.")
    start = parse_since(since, session.clock.now()) if since is not None else None
    found = show_drift(session.site, DriftFilter(start, cell, sku, topology, rail, node), by)
    if as_csv:
        drift_view.print_nights(found.rows)
    else:
        session.report(found, lambda: drift_view.print_drift(found))


@command(drift_app, "ack")
def ack(
    session: Session,
    by: Annotated[str, typer.Option(metavar="NAME", help="Who accepts the drift.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why it is acceptable.")],
    cell: Annotated[
        str | None, typer.Option(metavar="NAME", help="The cell, if several have drift.")
    ] = None,
) -> None:
    """Accept the drift that closes a cell's gate. A further loss closes it again."""
    accepted = acknowledge(session.site, cell, by, reason)
    text = "\n".join(f"Accepted: {each.summary}" for each in accepted)
    session.report(AcceptedDrifts(accepted), lambda: say(text))


@command(app, "report")
def report(
    session: Session,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The HTML file to write.")
    ],
) -> None:
    """Write the weekly review as one HTML file that works offline.

    With a configuration and a cluster it holds the gates' real answers. Without them it is made
    from the store alone, and no gate is open.
    """
    try:
        fleet = ClusterFleet(session.cluster(), session.config) if session.config.pools else None
    except ClusterError as error:
        warn(f"Going on without the cluster: {error}")
        fleet = None
    size = write_report(session.site, output, fleet)
    session.report(
        {"path": str(output), "bytes": size}, lambda: say(f"Wrote {output} ({size / 1e6:.1f} MB).")
    )
