"""Reads and writes gate decisions."""

from collections import defaultdict
from dataclasses import replace

from pydantic import TypeAdapter
from sqlalchemy import Connection, literal, select

from canary.model.decisions import Decision, Gate, Objection, objections_json
from canary.store.lookup import among
from canary.store.schema.gates import decision_runs, decisions
from canary.store.schema.runs import runs

_read_objections = TypeAdapter(tuple[Objection, ...]).validate_python


def add(connection: Connection, decision: Decision) -> Decision:
    values = {
        "gate": decision.gate.value,
        "subject": decision.subject,
        "at": decision.at,
        "decision": decision.decision.value,
        "reasons": objections_json(decision.reasons),
        "notes": decision.notes,
        "baselines": decision.baselines,
    }
    new_id = connection.execute(decisions.insert().returning(decisions.c.id), values).scalar_one()
    cited = select(literal(new_id), runs.c.id).where(
        among(connection, runs.c.id, decision.evidence)
    )
    connection.execute(decision_runs.insert().from_select(["decision_id", "run_id"], cited))
    return replace(decision, id=new_id)


def search(
    connection: Connection, gate: Gate | None = None, subject: str | None = None, limit: int = 20
) -> list[Decision]:
    """Newest first."""
    query = select(decisions).order_by(decisions.c.id.desc()).limit(limit)
    if gate is not None:
        query = query.where(decisions.c.gate == str(gate))
    if subject is not None:
        query = query.where(decisions.c.subject == subject)
    rows = connection.execute(query).all()
    evidence = defaultdict(list)
    of_these = among(connection, decision_runs.c.decision_id, (row.id for row in rows))
    for decision_id, run_id in connection.execute(select(decision_runs).where(of_these)):
        evidence[decision_id].append(run_id)
    return [
        Decision(
            Gate(row.gate),
            row.subject,
            row.at,
            _objections(row.reasons),
            tuple(sorted(evidence[row.id])),
            tuple(row.notes or ()),
            tuple(row.baselines or ()),
            row.id,
        )
        for row in rows
    ]


def _objections(stored: object) -> tuple[Objection, ...]:
    try:
        return _read_objections(stored)
    except ValueError:
        return (Objection("damaged", "The stored decision is damaged.", "Ask the gate again."),)
