"""Alembic's entry point. The store passes in its connection, inside a write transaction."""

from alembic import context

from canary.store.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    transactional_ddl=True,
)
context.run_migrations()
