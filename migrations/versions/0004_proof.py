"""What the proof rule compares: the store's own order, a request's configuration, and members."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for table in ("requests", "events"):
        op.add_column(table, sa.Column("after_job", sa.Integer()))
    op.add_column(
        "requests", sa.Column("configuration", sa.Text(), nullable=False, server_default="")
    )
    op.create_table(
        "cell_members",
        sa.Column("cell", sa.Text(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("cell", "node", name=op.f("pk_cell_members")),
    )
    # Only a node that was measured in a cluster has a UID.
    op.execute(
        "INSERT INTO cell_members SELECT cell, name FROM nodes "
        "WHERE cell <> '' AND name IN (SELECT name FROM node_states WHERE uid <> '')"
    )
