"""Without this index, removing one state of a node reads through the whole history."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_index("ix_run_nodes_state_id", "run_nodes", ["state_id"])
