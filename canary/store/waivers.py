"""Reads and writes waivers."""

from dataclasses import asdict, replace
from datetime import datetime

from sqlalchemy import Connection, select

from canary.model.findings import Waiver
from canary.store.schema.gates import waivers


def add(connection: Connection, waiver: Waiver) -> Waiver:
    values = asdict(waiver) | {"owner": waiver.by}
    del values["id"], values["by"]
    inserted = connection.execute(waivers.insert().returning(waivers.c.id), values)
    return replace(waiver, id=inserted.scalar_one())


def in_force(connection: Connection, now: datetime) -> list[Waiver]:
    query = select(waivers).where(waivers.c.expires_at > now, waivers.c.revoked_at.is_(None))
    return [
        Waiver(r.owner, r.reason, r.created_at, r.expires_at, r.finding_id, r.node, r.rail, r.id)
        for r in connection.execute(query.order_by(waivers.c.id))
    ]


def revoke(connection: Connection, waiver_id: int, now: datetime) -> None:
    connection.execute(waivers.update().where(waivers.c.id == waiver_id).values(revoked_at=now))
