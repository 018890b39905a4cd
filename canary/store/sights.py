"""Each evidence source's last reading of the whole fleet, by the source's name."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from canary.model.sight import FLAPS, NOT_READ, SILICON, Sight
from canary.store import settings

# A source that stays blind repeats one answer, which may name thousands of nodes.
_REPEAT_AFTER = timedelta(minutes=1)


def get(connection: Connection, name: str) -> Sight | None:
    """None if it was never read. `read_until` is that of the last reading that succeeded."""
    if not (stored := settings.get(connection, f"sight/{name}") or _from_0_1_0(connection, name)):
        return None
    read_until = stored.get("read_until")
    return Sight(
        datetime.fromisoformat(stored["at"]),
        datetime.fromisoformat(read_until) if read_until else None,
        frozenset(stored.get("blind", ())),
        stored["why"],
    )


def put(connection: Connection, name: str, sight: Sight) -> None:
    """Only for a reading of every node, since the next one starts from its `read_until`."""
    if last := get(connection, name):
        sight = sight._replace(read_until=sight.read_until or last.read_until, down=None)
        if last._replace(at=sight.at) == sight and abs(sight.at - last.at) < _REPEAT_AFTER:
            return
    read_until = sight.read_until and sight.read_until.isoformat()
    stored = {"at": sight.at.isoformat(), "read_until": read_until, "why": sight.why}
    settings.put(connection, f"sight/{name}", stored | {"blind": sorted(sight.blind)})


def _from_0_1_0(connection: Connection, name: str) -> dict[str, Any] | None:
    """That release had settings of its own for each source, which name no blind nodes."""
    if name == SILICON and (watch := settings.get(connection, "dcgm_watch")):
        return {**watch, "why": watch["absent"]}
    if name == FLAPS:
        read_until = settings.get(connection, "flaps_read_until")
        said = settings.get(connection, "scheduler") or {}
        if at := read_until or ("blind_to_flaps" in said and said["heartbeat"]):
            return {"at": at, "read_until": read_until, "why": said.get("blind_to_flaps", NOT_READ)}
    return None
