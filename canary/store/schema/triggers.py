"""The scheduler's memory of nodes, ports and nights, and what it has spent."""

from sqlalchemy import JSON, Boolean, Column, Double, Table, Text

from canary.store.schema.base import Moment, metadata, one_of, partial_index

known_nodes = Table(
    "known_nodes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("uid", Text, nullable=False),
    Column("boot_id", Text, nullable=False),
    Column("driver", Text, nullable=False),
    Column("changed_at", Moment, nullable=False),
    Column("ready_at", Moment),
    Column("owed", Text),
    Column("batch", Text, nullable=False),
    partial_index("ix_known_nodes_owed", "owed", where="owed IS NOT NULL"),
)

flapped_ports = Table(
    "flapped_ports",
    metadata,
    Column("node", Text, primary_key=True),
    Column("rail", Text, primary_key=True),
    Column("uid", Text, nullable=False),
    Column("began_at", Moment, nullable=False),
    Column("flapped_at", Moment, nullable=False),
    Column("troubled_at", Moment, nullable=False),
    Column("signals", JSON, nullable=False),
    Column("in_storm", Boolean, nullable=False),
    Column("asked_at", Moment),
    Column("batch", Text, nullable=False),
)

# Running totals, which outlive the Jobs that are pruned.
gpu_time = Table(
    "gpu_time",
    metadata,
    Column("cell", Text, primary_key=True),
    Column("trigger", Text, primary_key=True),
    Column("seconds", Double, nullable=False),
)

# The primary key is what lets a slot run once, whatever restarts or replicas there are.
nights = Table(
    "nights",
    metadata,
    Column("due_at", Moment, primary_key=True),
    Column("state", Text, nullable=False),
    Column("started_at", Moment),
    Column("ended_at", Moment),
    one_of("state", ("missed", "running", "ended")),
)

rail_maps = Table(
    "rail_maps",
    metadata,
    Column("node", Text, primary_key=True),
    Column("map", JSON, nullable=False),
)
