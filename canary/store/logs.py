"""Raw logs and launched manifests, compressed, each text stored once."""

import gzip
import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from canary.store.lookup import ids_of
from canary.store.schema.runs import logs


class PackedLog(NamedTuple):
    """Made before the transaction opens, since compressing takes time."""

    digest: bytes  # SHA-256 of the text
    name: str
    body: bytes  # gzip of the text in UTF-8


def pack(text: str, name: str) -> PackedLog:
    raw = text.encode(errors="replace")
    return PackedLog(hashlib.sha256(raw).digest(), name, gzip.compress(raw, 6, mtime=0))


def put(connection: Connection, packed: Sequence[PackedLog], now: datetime) -> list[int]:
    values = {
        (log.digest,): {"stored_at": now, "name": log.name, "body": log.body} for log in packed
    }
    ids = ids_of(connection, logs, ["digest"], values, values)
    return [ids[(log.digest,)] for log in packed]


def text_of(connection: Connection, log_id: int | None) -> str | None:
    """None where there was no log, or it has been pruned."""
    body = connection.scalar(select(logs.c.body).where(logs.c.id == log_id))
    return None if body is None else gzip.decompress(body).decode(errors="replace")


def name_of(connection: Connection, log_id: int | None) -> str | None:
    name: str | None = connection.scalar(select(logs.c.name).where(logs.c.id == log_id))
    return name
