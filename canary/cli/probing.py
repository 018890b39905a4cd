"""What the commands that launch probes show while they wait."""

from typing import TYPE_CHECKING

from canary.cli.run_output import node_list
from canary.cli.session import Session
from canary.model.runs import Verdict

if TYPE_CHECKING:
    from canary.scheduler.dispatch import Tick

_MOST_LINES_PER_STEP = 8


def show_progress(session: Session, tick: "Tick") -> None:
    if len(tick.launched) > _MOST_LINES_PER_STEP:
        session.progress(f"Launched {len(tick.launched)} Jobs.")
    else:
        for queued in tick.launched:
            rails = " ".join(filter(None, (m.rail for m in queued.job.measurements)))
            what = f"{queued.job.probe} {rails}".rstrip()
            session.progress(
                f"Launched {what} on {node_list(queued.job.nodes)} ({queued.job.name})."
            )
    if tick.runs:
        verdicts = [run.verdict for run in tick.runs]
        counts = ", ".join(f"{verdicts.count(v)} {v}" for v in Verdict if v in verdicts)
        session.progress(f"Measured: {counts}. Nodes still to conclude: {tick.open_requests}.")
