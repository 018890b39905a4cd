"""Removes what is old from every table that grows, and spares what `needed` names."""

from collections.abc import Callable, Collection
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, Table, and_, func, or_, select

from canary.store import needed, settings
from canary.store.database import Store
from canary.store.lookup import among, chunks
from canary.store.needed import Horizon
from canary.store.schema.drift import drift_checks, open_drifts
from canary.store.schema.findings import events, findings
from canary.store.schema.gates import decision_runs, decisions, waivers
from canary.store.schema.queue import jobs, requests
from canary.store.schema.runs import logs, node_states, nodes, run_nodes, runs, setups, targets
from canary.store.schema.silicon import xid_scrapes
from canary.store.schema.triggers import nights

_Spared = Callable[[Connection], set[int]]


def prune(store: Store, horizon: Horizon, *, dry_run: bool = False) -> dict[str, int]:
    """How many runs, logs and other records were removed, and how many old runs were kept."""
    return _Pruning(store, horizon._replace(logs=max(horizon.logs, horizon.runs)), dry_run).run()


class _Pruning:
    def __init__(self, store: Store, horizon: Horizon, dry_run: bool) -> None:
        self._store, self._horizon, self._dry_run = store, horizon, dry_run
        # A dry run removes nothing, so what an earlier step would have removed is remembered.
        self._removed: dict[Table, set[int]] = {}
        with store.read() as connection:
            self._departed = needed.departed_nodes(connection, horizon.events)

    def run(self) -> dict[str, int]:
        before = self._horizon.runs
        with self._store.read() as connection:
            old_runs = connection.scalar(select(func.count()).where(runs.c.at < before)) or 0
        self._remove(decisions, decisions.c.at < before, self._standing_decisions)
        self._remove(waivers, func.coalesce(waivers.c.revoked_at, waivers.c.expires_at) < before)
        self._remove(findings, findings.c.closed_at < before, self._needed_findings)
        self._remove(runs, self._old_run(), self._cited_runs)
        self._remove(logs, self._old_log(), self._cited_logs)
        self._remove(jobs, and_(jobs.c.state == "done", jobs.c.created_at < before, _unused(jobs)))
        self._remove(requests, requests.c.finished_at < before)
        if not self._dry_run:
            self._remove(targets, _unused(targets))
            self._remove(node_states, _unused(node_states))
            # No index leads to a setup's runs, so each removal reads through them all.
            self._remove(setups, setups.c.id.not_in(select(runs.c.setup_id)), at_once=1)
            with self._store.write() as connection:
                _remove_leftovers(connection, self._horizon.events, self._departed)
        self._remove(events, events.c.at < self._horizon.events, self._needed_events)
        counted = (runs, logs, decisions, findings, waivers, events)
        counts = {table.name: len(self._removed[table]) for table in counted}
        return counts | {"kept_as_evidence": old_runs - counts["runs"]}

    def _remove(
        self,
        table: Table,
        old: ColumnElement[bool],
        spared: _Spared = lambda _: set(),
        at_once: int = 10_000,
    ) -> None:
        """In short transactions. Each looks again at what is spared, since a gate may have run."""
        if table in (decisions, waivers, findings):  # SQLite would give out the last id again.
            old &= table.c.id < select(func.max(table.c.id)).correlate(None).scalar_subquery()
        with self._store.read() as connection:
            candidates = set(connection.scalars(select(table.c.id).where(old)))
            candidates = candidates and candidates - spared(connection)
        self._removed[table] = candidates if self._dry_run else set()
        for chunk in chunks(() if self._dry_run else sorted(candidates), at_once):
            with self._store.write() as connection:
                ids = set(chunk) - spared(connection)
                if table is decisions:
                    cited = among(connection, decision_runs.c.decision_id, ids)
                    connection.execute(decision_runs.delete().where(cited))
                doomed = table.delete().where(among(connection, table.c.id, ids), old)
                self._removed[table].update(connection.scalars(doomed.returning(table.c.id)))

    def _old_run(self) -> ColumnElement[bool]:
        drifting = self._horizon.drifting.items()
        show_drift = (and_(runs.c.cell == cell, runs.c.at >= since) for cell, since in drifting)
        return and_(runs.c.at < self._horizon.runs, *(~each for each in show_drift))

    def _old_log(self) -> ColumnElement[bool]:
        before = self._horizon.logs
        in_use = or_(jobs.c.state != "done", jobs.c.created_at >= before)
        # A log that was ingested lately stays for its full time, unless its runs go.
        lately = and_(logs.c.stored_at >= before, runs.c.at >= self._horizon.runs)
        wanted = or_(runs.c.at >= before, lately)
        return and_(
            ~select(runs.c.id).where(runs.c.log_id == logs.c.id, wanted).exists(),
            ~select(jobs.c.id).where(jobs.c.manifest_id == logs.c.id, in_use).exists(),
        )

    def _standing_decisions(self, connection: Connection) -> set[int]:
        """The newest of each gate and subject, unless that is a node which has departed."""
        subject = (decisions.c.gate, decisions.c.subject)
        rows = connection.execute(select(func.max(decisions.c.id), *subject).group_by(*subject))
        return {last for last, gate, name in rows if gate != "node" or name not in self._departed}

    def _needed_findings(self, connection: Connection) -> set[int]:
        """A closed one explains its failures for as long as they are read."""
        current = needed.current_runs(connection, self._horizon, self._departed)
        waived = select(waivers.c.finding_id).where(self._stays(connection, waivers))
        rows = connection.execute(select(findings.c.id, findings.c.evidence))
        explaining = {row.id for row in rows if not current.isdisjoint(row.evidence or ())}
        return explaining.union(connection.scalars(waived))

    def _evidence(self, connection: Connection) -> set[int]:
        """The runs that keep their logs too."""
        standing = self._standing_decisions(connection)
        of_gates = among(connection, decision_runs.c.decision_id, standing)
        of_findings = select(findings.c.evidence).where(self._stays(connection, findings))
        return needed.current_runs(connection, self._horizon, self._departed).union(
            connection.scalars(needed.baseline_evidence()),
            connection.scalars(select(decision_runs.c.run_id).where(of_gates)),
            *filter(None, connection.scalars(of_findings)),
        )

    def _cited_runs(self, connection: Connection) -> set[int]:
        decided = select(decision_runs.c.run_id).join(runs).join(decisions).distinct()
        decided = decided.where(runs.c.at < self._horizon.runs, self._stays(connection, decisions))
        return self._evidence(connection).union(connection.scalars(decided))

    def _cited_logs(self, connection: Connection) -> set[int]:
        query = select(runs.c.log_id, jobs.c.manifest_id).select_from(runs.outerjoin(jobs))
        cited = among(connection, runs.c.id, self._evidence(connection))
        return {
            log_id for row in connection.execute(query.where(cited)) for log_id in row if log_id
        }

    def _needed_events(self, connection: Connection) -> set[int]:
        return needed.needed_events(connection, self._departed)

    def _stays(self, connection: Connection, table: Table) -> ColumnElement[bool]:
        gone = self._removed[table] if self._dry_run else ()
        return table.c.id.not_in(select(table.c.id).where(among(connection, table.c.id, gone)))


def _unused(table: Table) -> ColumnElement[bool]:
    key = {jobs: runs.c.job_id, targets: run_nodes.c.target_id, node_states: run_nodes.c.state_id}
    return ~select(key[table]).where(key[table] == table.c.id).exists()


def _remove_leftovers(connection: Connection, before: datetime, departed: Collection[str]) -> None:
    """The small tables and the settings, which no run or decision refers to."""
    last_night = connection.scalar(
        select(func.max(nights.c.due_at)).where(nights.c.state == "ended")
    )
    unscraped = xid_scrapes.c.at < before.timestamp()
    for table, old in (
        (nodes, nodes.c.name.not_in(select(targets.c.node))),
        (
            nights,
            and_(nights.c.due_at < min(before, last_night or before), nights.c.state != "running"),
        ),
        (xid_scrapes, unscraped & xid_scrapes.c.uuid.not_in(select(events.c.subject))),
        *(
            (of_cells, ~select(runs.c.id).where(runs.c.cell == of_cells.c.cell).exists())
            for of_cells in (drift_checks, open_drifts)
        ),
    ):
        connection.execute(table.delete().where(old))
    marked = settings.get(connection, settings.MARKED) or {}
    left = {node: mark for node, mark in marked.items() if node not in departed}
    settings.put(connection, settings.MARKED, left or None)
