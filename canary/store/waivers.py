"""Reads and writes waivers."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, select

from canary.model.findings import Waiver
from canary.store.lookup import among
from canary.store.schema.gates import waivers


def add(connection: Connection, waiver: Waiver) -> Waiver:
    values = asdict(waiver) | {"owner": waiver.by}
    del values["id"], values["by"]
    inserted = connection.execute(waivers.insert().returning(waivers.c.id), values)
    return replace(waiver, id=inserted.scalar_one())


def in_force(connection: Connection, now: datetime) -> list[Waiver]:
    return _select(connection, (waivers.c.expires_at > now) & waivers.c.revoked_at.is_(None))


def of_node(connection: Connection, node: str, finding_ids: Iterable[int]) -> list[Waiver]:
    """Also those that have ended."""
    of_findings = among(connection, waivers.c.finding_id, finding_ids)
    return _select(connection, (waivers.c.node == node) | of_findings)


def _select(connection: Connection, condition: ColumnElement[bool]) -> list[Waiver]:
    rows = connection.execute(select(waivers).where(condition).order_by(waivers.c.id))
    return [Waiver(by=row.pop("owner"), **row) for row in map(dict, rows.mappings())]


def revoke(connection: Connection, waiver_id: int, now: datetime) -> None:
    connection.execute(waivers.update().where(waivers.c.id == waiver_id).values(revoked_at=now))
