"""Baselines."""

from sqlalchemy import JSON, Column, Double, ForeignKey, Integer, Table, Text, UniqueConstraint

from canary.model.baselines import BaselineState
from canary.store.schema.base import Moment, id_column, metadata, one_of, partial_index

baselines = Table(
    "baselines",
    metadata,
    id_column(),
    Column("series_id", Integer, ForeignKey("series.id"), nullable=False),
    Column("version", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("busbw", Double, nullable=False),
    Column("spread", Double, nullable=False),
    Column("tolerance", Double, nullable=False),
    Column("curve", JSON, nullable=False),
    Column("node_count", Integer, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("origin", Text, nullable=False),
    Column("notes", JSON, nullable=False),
    Column("approved_at", Moment),
    Column("approved_by", Text, nullable=False),
    Column("approved_reason", Text, nullable=False),
    one_of("state", BaselineState),
    UniqueConstraint("series_id", "version"),
    partial_index("one_baseline_in_force", "series_id", where="state = 'approved'", unique=True),
)
