"""The one queue: requests, the Jobs that serve them, and which Job holds which node."""

from sqlalchemy import (
    JSON,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Integer,
    Table,
    Text,
    UniqueConstraint,
)

from canary.model.runs import Verdict
from canary.store.schema.base import Moment, id_column, metadata, one_of, partial_index

requests = Table(
    "requests",
    metadata,
    id_column(),
    Column("batch", Text, nullable=False),
    Column("node", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("trigger", Text, nullable=False),
    Column("targets", JSON, nullable=False),
    Column("partners", JSON, nullable=False),
    Column("patient", Boolean, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("deadline", Moment, nullable=False),
    Column("finished_at", Moment),
    Column("verdict", Text),
    Column("reasons", Text, nullable=False),
    Column("after_job", Integer),
    Column("configuration", Text, nullable=False, server_default=""),
    one_of("verdict", Verdict),
    CheckConstraint("(verdict IS NULL) = (finished_at IS NULL)", name="ends_with_a_verdict"),
    UniqueConstraint("batch", "node"),
    partial_index("ix_requests_open", "source", "id", where="finished_at IS NULL"),
    sqlite_autoincrement=True,
)

jobs = Table(
    "jobs",
    metadata,
    id_column(),
    Column("name", Text, nullable=False, unique=True),
    Column("state", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("batch", Text, nullable=False, index=True),
    Column("trigger", Text, nullable=False),
    Column("probe", Text, nullable=False),
    Column("pool", Text, nullable=False),
    Column("cell", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("finished_at", Moment),
    Column("gpus", Integer, nullable=False),
    Column("gpu_seconds", Double, nullable=False),
    Column("manifest_id", Integer, ForeignKey("logs.id", ondelete="SET NULL")),
    Column("facts", JSON, nullable=False),
    one_of("state", ("planned", "started", "collected", "done")),
    partial_index("ix_jobs_active", "source", where="state <> 'done'"),
    partial_index("ix_jobs_manifest_id", "manifest_id", where="manifest_id IS NOT NULL"),
    sqlite_autoincrement=True,
)

# Deleted when the Job is done, since its runs then hold all of it. In a column of `jobs`, each
# plan would leave its room behind for ever.
job_plans = Table(
    "job_plans",
    metadata,
    Column("job_id", Integer, ForeignKey("jobs.id"), primary_key=True),
    Column("plan", JSON, nullable=False),
)

# The primary key is what allows one probe on a node at a time.
node_locks = Table(
    "node_locks",
    metadata,
    Column("node", Text, primary_key=True),
    Column("job_id", Integer, ForeignKey("jobs.id"), nullable=False, index=True),
)
