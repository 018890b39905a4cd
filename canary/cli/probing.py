"""What the commands that launch probes have in common."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from canary.cli.run_output import node_list
from canary.cli.session import Session
from canary.errors import ClusterError
from canary.model.jobs import Request
from canary.model.nodes import Fleet, Node
from canary.model.runs import Verdict

if TYPE_CHECKING:
    from canary.dispatch.dispatcher import Tick
    from canary.dispatch.foreground import Errand, ProbeResult
    from canary.launch import Launcher

_MOST_LINES_PER_STEP = 8


def probe_and_act(
    session: Session, fleet: Fleet, launcher: "Launcher", errand: "Errand"
) -> "ProbeResult":
    """Probe in the cluster, and let each node show its conclusion while others still run."""
    from canary.cluster.control import KubernetesControl
    from canary.dispatch.foreground import probe_now
    from canary.enforce.acting import act

    seen, control = _LastSeen(fleet), KubernetesControl(session.api, session.config)
    shown: set[int] = set()

    def mark(nodes: Sequence[Node], settled: Sequence[Request]) -> None:
        for sentence in act(session.site, control, nodes, settled):
            session.progress(sentence)
        shown.update(request.id for request in settled)

    def on_tick(tick: "Tick") -> None:
        show_progress(session, tick)
        if tick.settled and tick.open_requests:
            with suppress(ClusterError):  # It is tried again at the end.
                mark(seen.last, tick.settled)

    result = probe_now(session.site, seen, launcher, errand, on_tick)
    if result.trouble:
        session.progress(result.trouble)
    if all("api_unreachable" not in request.reasons for request in result.requests):
        try:
            mark(fleet.nodes(), [request for request in result.requests if request.id not in shown])
        except ClusterError as error:
            session.progress(f"The nodes' annotations were not updated: {error}")
    return result


@dataclass
class _LastSeen:
    """A step that settles a request has just listed the fleet, which is costly to do again."""

    fleet: Fleet
    last: Sequence[Node] = ()

    def nodes(self) -> Sequence[Node]:
        self.last = self.fleet.nodes()
        return self.last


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
