"""Each node's map from rails to ports."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "rail_maps",
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("map", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("node", name=op.f("pk_rail_maps")),
    )
