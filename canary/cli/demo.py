"""`canary demo`: the whole job on simulated cells."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from canary.cli.command import command
from canary.cli.output import say, warn
from canary.cli.run_output import print_runs
from canary.cli.session import Session
from canary.demo.story import Scene, Story
from canary.errors import UsageError
from canary.operations.run_json import run_json
from canary.operations.status import finding_json
from canary.store.database import open_store

app = typer.Typer()


@command(app, "demo")
def demo(
    session: Session,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the report.")
    ] = Path("canary-demo.html"),
    keep: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep the simulated store in this new file."),
    ] = None,
) -> None:
    """Watch the whole job on simulated cells. It needs no cluster or GPU.

    It uses a store of its own, and never the one that --db or CANARY_DB names.
    """
    if keep and keep.exists():
        raise UsageError(f"{keep} exists already", "Give --keep a new file's name.")
    if output.is_dir() or not output.parent.is_dir():
        raise UsageError(f"Cannot write {output}", "Give -o a file in a folder that exists.")
    scenes: list[Scene] = []

    def tell(scene: Scene) -> None:
        scenes.append(scene)
        if session.invocation.as_json:
            warn(f"Night {scene.night}: {scene.text}")
        else:
            _print_scene(scene)

    if not session.invocation.as_json:
        say("SIMULATED: the GPUs' numbers are made up. All that reads them is real.")
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{(keep or Path(folder) / 'demo.db').absolute()}"
        with closing(open_store(url, simulated=True)) as store:
            Story(store, tell).play(output)

    def show() -> None:
        say(f"\nThe review of these simulated nights is in {output}; open it in a browser.")
        if keep:
            say(f"Look through the store with `canary runs list --db {url}`.")

    payload = {
        "simulated": True,
        "runs": [run_json(run) for scene in scenes for run in scene.runs],
        "findings": [finding_json(finding) for scene in scenes for finding in scene.findings],
        "decisions": [scene.gate.to_json() for scene in scenes if scene.gate],
        "report": str(output),
    }
    session.report(payload, show)


def _print_scene(scene: Scene) -> None:
    say(f"\nNight {scene.night}. {scene.text}")
    if scene.runs:
        print_runs(scene.runs)
    for finding in scene.findings:
        say(f"  Finding ({finding.kind}): {finding.summary}")
    if scene.gate:
        say(f"  Gate of {scene.gate.subject}: {scene.gate.decision.upper()}")
        for reason in scene.gate.reasons:
            if reason.finding_id is None:
                say(f"    {reason.message}")
