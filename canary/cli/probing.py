"""What the commands that launch probes have in common."""

from functools import partial
from typing import TYPE_CHECKING

from canary.cli.run_output import node_list
from canary.cli.session import Session
from canary.errors import ClusterError
from canary.model.nodes import Fleet
from canary.model.runs import Verdict

if TYPE_CHECKING:
    from canary.launch import Launcher
    from canary.scheduler.dispatch import Tick
    from canary.scheduler.foreground import Errand, Result

_MOST_LINES_PER_STEP = 8


def probe_and_act(
    session: Session, fleet: Fleet, launcher: "Launcher", errand: "Errand"
) -> "Result":
    """Probe in the cluster, then let the nodes show what was concluded."""
    from canary.scheduler.acting import act
    from canary.scheduler.foreground import probe_now

    result = probe_now(session.site, fleet, launcher, errand, partial(show_progress, session))
    if result.trouble:
        session.progress(result.trouble)
    if any("api_unreachable" in request.reasons for request in result.requests):
        return result
    try:
        for sentence in act(session.site, session.api, fleet.nodes(), result.requests):
            session.progress(sentence)
    except ClusterError as error:
        session.progress(f"The nodes' annotations were not updated: {error}")
    return result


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
