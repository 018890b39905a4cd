"""A gate's answer, with all that it rests on."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any


class Gate(StrEnum):
    CELL = "cell"
    NODE = "node"


class Answer(StrEnum):
    OPEN = "open"
    CLOSED = "closed"  # something is known to be wrong
    UNKNOWN = "unknown"  # proof is lacking


@dataclass(frozen=True)
class Objection:
    """One thing that keeps a gate from opening."""

    code: str
    message: str
    remedy: str
    closes: bool = False
    node: str | None = None
    probe: str | None = None
    rail: str | None = None
    finding_id: int | None = None
    clause: str | None = None  # of the proof rule, where a pass fell short of it


@dataclass(frozen=True, slots=True)
class Decision:
    gate: Gate
    subject: str  # the cell or the node
    at: datetime
    reasons: tuple[Objection, ...]
    evidence: tuple[int, ...] = ()  # run ids
    notes: tuple[str, ...] = ()  # waivers used, busy nodes that stood on older passes, changes made
    baselines: tuple[int, ...] = ()
    id: int = 0  # 0 until stored

    @property
    def decision(self) -> Answer:
        if any(reason.closes for reason in self.reasons):
            return Answer.CLOSED
        return Answer.OPEN if self.evidence and not self.reasons else Answer.UNKNOWN

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id or None,
            "gate": self.gate.value,
            "subject": self.subject,
            "at": self.at,
            "decision": self.decision.value,
            "reasons": objections_json(self.reasons),
            "evidence": list(self.evidence),
            "baselines": list(self.baselines),
            "notes": list(self.notes),
        }


def objections_json(reasons: Iterable[Objection]) -> list[dict[str, Any]]:
    # A new cell has thousands, for which `asdict` is too slow.
    return [dict(vars(reason)) for reason in reasons]
