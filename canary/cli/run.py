"""`canary run`: probe now, and wait."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from canary.cli import options
from canary.cli.command import command
from canary.cli.output import say
from canary.cli.probing import probe_and_act, show_progress
from canary.cli.run_result import report_result
from canary.cli.session import Session
from canary.errors import ClusterError, Exit, UsageError
from canary.model.nodes import Node
from canary.model.runs import NVLINK, Target
from canary.probes.kinds import KINDS

if TYPE_CHECKING:
    from canary.planning.selection import Selection

app = typer.Typer()


@command(app, "run")
def run(
    session: Session,
    rail: Annotated[
        list[str] | None, typer.Option(help="Only this rail, with the rail probe. Repeatable.")
    ] = None,
    node: Annotated[list[str] | None, typer.Option(help="Only this node. Repeatable.")] = None,
    cell: Annotated[str | None, typer.Option(help="Only this cell.")] = None,
    probe: Annotated[
        list[str] | None, typer.Option(help=f"Only this probe: {', '.join(KINDS)}. Repeatable.")
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for busy nodes, rather than leave them untested.")
    ] = False,
    timeout: Annotated[str, typer.Option(help="What is not concluded by then is unknown.")] = "1h",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the objects as YAML, and launch nothing.")
    ] = False,
    local: Annotated[bool, typer.Option("--local", help="Probe this machine's own GPUs.")] = False,
) -> Exit:
    """Probe idle nodes now, retest what is doubtful, and wait for the conclusion.

    It exits 0 only if every selected node passed. A node left untested makes it 3.
    """
    from canary.dispatch.foreground import Errand
    from canary.drift import gate as drift_gate
    from canary.planning.selection import Selection

    limit = options.duration("--timeout", timeout)
    selection = Selection(node or (), cell, rail or (), probe or ())
    if local:
        if rail or node or cell or set(selection.probes) - {NVLINK}:
            raise UsageError(
                "--local runs the nvlink probe on this machine alone",
                "Leave out --rail, --node, --cell and --probe.",
            )
        return _run_locally(session, limit, wait=wait, dry_run=dry_run)
    session.require_pools()
    selection.check(session.config)
    if dry_run:
        return _dry_run(session, selection)
    fleet, launcher = session.cluster()
    nodes = fleet.nodes()
    errand = Errand(
        _targets(session, selection, nodes),
        timeout=limit,
        patient=wait,
        partners=tuple(selection.nodes) if len(set(selection.nodes)) > 1 else (),
    )
    result = probe_and_act(session, fleet, launcher, errand)
    code = report_result(session, result, nodes)
    if not result.trouble:
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):  # The verdict has been given.
            drift_gate.prepare(session.site, (each.cell for each in result.runs))
    return code


def _targets(
    session: Session, selection: "Selection", nodes: Sequence[Node]
) -> Mapping[str, Sequence[Target]]:
    if targets := selection.targets(session.config, nodes):
        return targets
    raise ClusterError(
        "No node matches a pool, so nothing was tested", "Check each `nodeSelector`."
    )


def _run_locally(session: Session, limit: timedelta, *, wait: bool, dry_run: bool) -> Exit:
    import shlex

    from canary.dispatch.foreground import Errand, probe_now
    from canary.launch.local import LocalMachine
    from canary.model.jobs import Assignment
    from canary.probes.jobs import build_job

    machine = LocalMachine(session.config, session.site.catalog)
    (node,) = nodes = machine.nodes()
    config = session.config.model_copy(update={"pools": (machine.pool,)})
    if dry_run:
        assignment = Assignment(NVLINK, (node.name,))
        job = build_job(config, assignment, machine.pool, "", "dry-run", session.clock.now())
        argv, env = job.measurements[0].argv, job.measurements[0].env
        line = shlex.join(["env", *(f"{name}={value}" for name, value in env.items()), *argv])
        session.report({"command": {"argv": argv, "env": env}}, lambda: say(line))
        return Exit.PASS
    errand = Errand({node.name: [Target(node.name, NVLINK)]}, timeout=limit, patient=wait)
    site = replace(session.site, config=config)
    with machine.exclusively():
        result = probe_now(site, machine, machine, errand, lambda t: show_progress(session, t))
    return report_result(session, result, nodes)


def _dry_run(session: Session, selection: "Selection") -> Exit:
    import yaml

    from canary.cluster.errors import NoClusterError
    from canary.cluster.inventory import ClusterFleet
    from canary.dispatch import preview

    config = session.config
    try:
        nodes = ClusterFleet(session.api, config).nodes()
    except NoClusterError:
        session.progress("There is no cluster to ask, so these objects are for example nodes.")
        nodes = preview.example_fleet(config, selection)
    targets = _targets(session, selection, nodes)
    for node in nodes:
        if node.name in targets and node.obstacle:
            session.progress(f"{node.name} would not be tested: {node.obstacle}.")
    jobs = preview.first_jobs(config, nodes, targets, session.clock.now())
    objects = preview.objects_of(config, jobs)
    session.report(
        {"runs": [], "objects": objects},
        lambda: print(yaml.safe_dump_all(objects, sort_keys=False), end=""),
    )
    return Exit.PASS if objects else Exit.UNKNOWN
