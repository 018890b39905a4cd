"""What DCGM showed: beside failed runs, and last of each GPU that ever had a hardware XID."""

from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Integer, Table, Text

from canary.store.schema.base import metadata

gpu_readings = Table(
    "gpu_readings",
    metadata,
    Column("run_id", Integer, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("final", Boolean, nullable=False),  # False while later scrapes may still add to it
    Column(
        "exact", Boolean, nullable=False
    ),  # False if cards that the run left idle are among them
    Column("gpus", JSON, nullable=False),
)

xid_scrapes = Table(
    "xid_scrapes",
    metadata,
    Column("uuid", Text, primary_key=True),
    Column("at", Double, nullable=False),  # Unix seconds, exactly as Prometheus has them
    Column("last", JSON, nullable=False),
    Column("counts", JSON, nullable=False),
)
