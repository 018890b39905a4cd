"""`canary gate`, `canary status` and `canary waive`."""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from canary.cli import options
from canary.cli.command import command
from canary.cli.inventory import inventory
from canary.cli.output import exit_for, print_table, say
from canary.cli.session import Session
from canary.errors import Exit, UsageError

if TYPE_CHECKING:
    from canary.model.decisions import Decision

app = typer.Typer()
group = typer.Typer(
    no_args_is_help=True, help="Decide whether a cell may grow, or a node may return to service."
)
app.add_typer(group, name="gate")

Timeout = Annotated[
    str | None,
    typer.Option(help="How long to wait for probes, as 10m. By default `gates.deadline`."),
]


@command(app, "status")
def status(
    session: Session,
    cell: Annotated[str | None, typer.Option(help="Only this cell.")] = None,
) -> None:
    """Show open findings, and how much of each cell has fresh evidence.

    It exits 0 whatever it finds; scripts that must stop use a gate.
    """
    nodes, why_not = inventory(session, cell)
    from canary.cli.gate_output import print_status
    from canary.operations.status import status as read_status

    if why_not and session.config.pools:
        session.progress(f"{why_not} Only what the store has is counted.")
    found = read_status(session.site, cell, nodes)
    session.report(found.to_json(), lambda: print_status(found))


@command(group, "cell")
def gate_cell(
    session: Session,
    cell: Annotated[str, typer.Argument(help="The cell's name.")],
    run: Annotated[
        bool, typer.Option("--run", help="First probe what is missing, on the idle nodes.")
    ] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="With --run, wait for busy nodes too.")
    ] = False,
    timeout: Timeout = None,
) -> Exit:
    """Open only if every node and port has a fresh pass, with baselines and no open finding.

    It exits 0 for open, 1 for closed (something is wrong) and 3 for unknown (proof is missing).
    """
    if not cell.strip():
        raise UsageError("The cell's name is empty", "`canary status` lists the cells.")
    if (wait or timeout) and not run:
        raise UsageError("--wait and --timeout are for --run", "Add --run.")
    if run:
        _fill_gaps(session, cell, _limit(session, timeout), wait=wait)
    nodes, why_not = inventory(session, cell)
    from canary.gates import cell as gates

    decision = gates.decide_cell(session.site, cell, nodes, why_not)
    return _report(session, gates.record(session.site, decision))


@command(group, "node")
def gate_node(
    session: Session,
    node: Annotated[str, typer.Argument(help="The node's name.")],
    uncordon: Annotated[bool, typer.Option("--uncordon", help="Uncordon it if it passes.")] = False,
    timeout: Timeout = None,
    metrics: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="A saved dcgm-exporter page, in place of Prometheus. Repeatable.",
        ),
    ] = None,
) -> Exit:
    """Test a node's NVLink and every rail now, while it is still cordoned.

    A pass lifts our own taints and quarantine. It exits 0 for open, 1 for closed, 3 for unknown.
    """
    from canary.cli.probing import show_progress
    from canary.cluster.control import KubernetesControl
    from canary.cluster.inventory import ClusterFleet
    from canary.enforce import returning
    from canary.planning.selection import Selection

    limit = _limit(session, timeout)
    fleet, launcher = session.cluster()
    nodes = fleet.nodes()
    Selection(nodes=[node]).targets(session.config, nodes)
    found = next(each for each in nodes if each.name == node)
    idle = [n for n in nodes if (n.cell, n.pool, n.obstacle) == (found.cell, found.pool, None)]
    if found.obstacle or idle == [found]:
        what = f"{node} ({found.obstacle})" if found.obstacle else "an idle partner"
        session.progress(f"Waiting up to {limit} for {what}. {found.obstacle_detail}".rstrip())
    decision = returning.gate_node(
        session.site,
        KubernetesControl(session.api, session.config),
        ClusterFleet(session.api, session.config, found.cell),
        launcher,
        found,
        uncordon=uncordon,
        timeout=limit,
        metrics_files=metrics or (),
        on_tick=lambda tick: show_progress(session, tick),
    )
    return _report(session, decision)


@command(group, "history")
def gate_history(
    session: Session,
    name: Annotated[str | None, typer.Argument(help="Only this cell or node.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The newest so many.")] = 20,
) -> None:
    """List recorded decisions, newest first. With --json, each has its reasons and evidence."""
    from canary.gates import cell as gates

    found = gates.history(session.site, name, limit)
    rows = [
        (
            *(each.id, each.at, each.gate, each.subject, each.decision, len(each.evidence)),
            ",".join(dict.fromkeys(reason.code for reason in each.reasons)),
        )
        for each in found
    ]
    headers = ("ID", "AT", "GATE", "SUBJECT", "DECISION", "RUNS", "REASONS")
    session.report(
        {"decisions": [each.to_json() for each in found]},
        lambda: print_table(headers, rows) if rows else say("No decision is recorded."),
    )


@command(app, "waive")
def waive(
    session: Session,
    finding: Annotated[int | None, typer.Argument(help="The id of an open finding.")] = None,
    node: Annotated[str, typer.Option(help="Excuse this node, in place of a finding.")] = "",
    rail: Annotated[str, typer.Option(help="With --node: only its port on this rail.")] = "",
    by: Annotated[str, typer.Option(metavar="NAME", help="Who answers for it.")] = "",
    reason: Annotated[str, typer.Option(help="Why the risk is accepted.")] = "",
    duration: Annotated[str, typer.Option("--for", help="When it expires, as 12h or 7d.")] = "",
    listing: Annotated[bool, typer.Option("--list", help="List the waivers in force.")] = False,
    revoke: Annotated[int | None, typer.Option(metavar="ID", help="End this waiver now.")] = None,
) -> None:
    """Excuse a finding, a node or a port from the gates, for a limited time."""
    from canary.findings import waivers
    from canary.findings.rules.waiving import describe

    granting = finding is not None or any((node, rail, by, reason, duration))
    if granting + listing + (revoke is not None) > 1:
        raise UsageError("--list and --revoke stand alone", "Leave out the other options.")
    if listing:
        found = waivers.in_force(session.site)
        text = "\n".join(map(describe, found)) or "No waiver is in force."
    elif revoke is not None:
        found = [waivers.revoke(session.site, revoke)]
        text = f"Waiver {revoke} is revoked."
    else:
        length = options.duration("--for", duration) if duration else timedelta(0)
        found = [waivers.waive(session.site, by, reason, length, finding, node, rail)]
        text = describe(found[0])
        if node and not waivers.is_measured(session.site, node):
            session.progress(f"The store has no run of {node}. Is its name spelt right?")
    session.report({"waivers": list(map(waivers.waiver_json, found))}, lambda: say(text))


def _limit(session: Session, timeout: str | None) -> timedelta:
    return options.duration("--timeout", timeout) if timeout else session.config.gates.deadline


def _fill_gaps(session: Session, cell: str, limit: timedelta, *, wait: bool) -> None:
    from canary.cli.probing import probe_and_act
    from canary.dispatch.foreground import Errand
    from canary.gates import cell as gates

    fleet, launcher = session.cluster(cell)
    clock = session.site.clock
    deadline = clock.now() + limit
    for targets in gates.gaps_to_fill(session.site, cell, fleet):
        errand = Errand(targets, timeout=deadline - clock.now(), patient=wait)
        if probe_and_act(session, fleet, launcher, errand).trouble or clock.now() >= deadline:
            return


def _report(session: Session, decision: "Decision") -> Exit:
    from canary.cli.gate_output import print_decision

    session.report(decision.to_json(), lambda: print_decision(decision))
    return exit_for(decision.decision)
