"""Reads and writes baselines."""

from typing import Any

from sqlalchemy import Connection, Row, select

from canary.model.baselines import Baseline, BaselineState, SizePoint
from canary.model.runs import SeriesKey
from canary.store.schema.baselines import baselines
from canary.store.schema.runs import series

_WITH_KEY = select(baselines, *(series.c[name] for name in SeriesKey._fields)).join_from(
    baselines, series
)


def in_force(connection: Connection) -> dict[SeriesKey, Baseline]:
    rows = connection.execute(_WITH_KEY.where(baselines.c.state == BaselineState.APPROVED.value))
    return {baseline.key: baseline for baseline in map(_baseline, rows)}


def _baseline(row: Row[Any]) -> Baseline:
    values = row._asdict()
    del values["series_id"]
    values["key"] = SeriesKey(*(values.pop(name) for name in SeriesKey._fields))
    values["state"] = BaselineState(row.state)
    values["curve"] = tuple(SizePoint(*point) for point in row.curve)
    values["notes"] = tuple(row.notes)
    return Baseline(**values)
