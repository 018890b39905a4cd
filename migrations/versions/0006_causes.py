"""A run's causes, the NICs that it was said to have, and where its floor came from."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for table in ("runs", "past_verdicts"):
        op.add_column(table, sa.Column("causes", sa.Text()))
    op.add_column("setups", sa.Column("nics", sa.Integer()))
    op.add_column("setups", sa.Column("floor_source", sa.Text(), nullable=False, server_default=""))
