"""What pruning must spare, however old it is. Forgetting any of it could open a gate."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, Select, func, or_, select

from canary.model.baselines import BaselineState
from canary.model.findings import VOIDS_EVIDENCE, Event, EventKind
from canary.model.runs import Verdict
from canary.store import events
from canary.store.findings import open_findings
from canary.store.lookup import among, rows_with
from canary.store.schema.baselines import baseline_runs, baselines
from canary.store.schema.gates import cell_members, decisions
from canary.store.schema.runs import nodes, run_nodes, runs, targets
from canary.store.schema.triggers import known_nodes

_CARD_FAILURES = (EventKind.XID, EventKind.QUARANTINE)


class Horizon(NamedTuple):
    """What is older than these goes."""

    runs: datetime
    logs: datetime
    events: datetime
    window: timedelta  # how far back from a target's newest result its runs are read
    drifting: Mapping[str, datetime]  # by cell, the start of the history that shows an open drift


def departed_nodes(connection: Connection, before: datetime) -> set[str]:
    """The nodes that nothing has known of since `before`, while others were measured."""
    if not connection.scalar(select(runs.c.id).where(runs.c.at >= before).limit(1)):
        return set()
    lately = select(run_nodes.c.run_id).where(
        run_nodes.c.target_id == targets.c.id, run_nodes.c.at >= int(before.timestamp())
    )
    present = (
        select(known_nodes.c.name),
        select(cell_members.c.node),
        select(targets.c.node).where(lately.exists()),
        select(decisions.c.subject).where(decisions.c.at >= before),
    )
    named = (select(nodes.c.name), select(decisions.c.subject).where(decisions.c.gate == "node"))
    names = {name for query in named for name in connection.scalars(query)}
    names.update(event.node for event in events.search(connection))
    return names.difference(
        *map(connection.scalars, present), *(f.nodes for f in open_findings(connection))
    )


def current_runs(connection: Connection, horizon: Horizon, departed: set[str]) -> set[int]:
    """Each target's newest result, and all that is read of one which had a failure near that.

    A failure may need several passes to answer it, so the newest run alone would look too good.
    """
    read = select(run_nodes.c.run_id, targets.c.id, targets.c.node).join_from(targets, run_nodes)
    since = func.coalesce(targets.c.last_at, 0) - int(horizon.window.total_seconds())
    old = run_nodes.c.at <= int(horizon.logs.timestamp())
    read = read.where(run_nodes.c.at >= since, old)
    failed = read.join(runs, runs.c.id == run_nodes.c.run_id)
    failed = failed.where(runs.c.verdict != Verdict.PASS.value, targets.c.last_at.is_not(None))
    troubled = among(connection, targets.c.id, {row.id for row in connection.execute(failed)})
    newest = select(targets.c.last_run_id, targets.c.id, targets.c.node)
    rows = (*connection.execute(read.where(troubled)), *connection.execute(newest))
    return {run_id for run_id, _, node in rows if run_id and node not in departed}


def baseline_evidence() -> Select[tuple[int]]:
    """A baseline that was in force once can be put back, so its runs stay too."""
    may_be_in_force = or_(
        baselines.c.approved_at.is_not(None), baselines.c.state == BaselineState.PROPOSED.value
    )
    return select(baseline_runs.c.run_id).join(baselines).where(may_be_in_force)


def needed_events(connection: Connection, departed: set[str]) -> set[int]:
    """A few of each node's newest, so that their number follows the fleet and not its age."""
    by_node = defaultdict(list)
    for event in events.search(connection):
        by_node[event.node].append(event)
    blamed = {node for finding in open_findings(connection) for node in finding.nodes}
    last = select(targets.c.node, runs.c.at, runs.c.job_id, runs.c.proven).join_from(
        targets, runs, targets.c.last_run_id == runs.c.id
    )
    results = defaultdict(list)
    for node, *result in rows_with(connection, last, targets.c.node, by_node):
        results[node].append(result)
    measured = set(connection.scalars(select(nodes.c.name)))

    def still_voids(event: Event) -> bool:
        """False once a proven probe of ours has followed it on every target of the node."""
        return event.kind in VOIDS_EVIDENCE and any(
            not proven or at < event.at or (job_id or 0) <= (event.after_job or 0)
            for at, job_id, proven in results[event.node]
        )

    needed = set()
    for node, happened in by_node.items():
        for event in _newest_of_each_kind(happened):
            is_gone = event.kind is EventKind.DELETED and node in measured
            if node in blamed or is_gone or still_voids(event):
                needed.add(event.id)
        if node not in departed:
            needed.update(event.id for event in _service_record(happened))
    return needed


def _newest_of_each_kind(happened: Sequence[Event]) -> Iterator[Event]:
    """By the clock, and by the store's own order."""
    for ordered in (happened, sorted(happened, key=lambda event: event.id)):
        yield from {(event.kind, event.rail, event.subject): event for event in ordered}.values()


def _service_record(happened: Sequence[Event]) -> list[Event]:
    """A quarantine that has not ended, and the failures after which cards were put back to work.

    If such a card fails again, the advice is an RMA.
    """
    returns = [event for event in happened if event.kind is EventKind.RETURN_TO_SERVICE][-1:]
    before = happened.index(returns[0]) if returns else 0
    cards = {e.subject: e for e in happened[:before] if e.kind in _CARD_FAILURES and e.subject}
    quarantines = [event for event in happened[before:] if event.kind is EventKind.QUARANTINE]
    # With the return, a quarantine that stays for another reason is seen to have ended.
    return [*cards.values(), *returns, *quarantines[-1:]]
