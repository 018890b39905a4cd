"""Alembic's entry point. The store passes in its connection, inside a write transaction."""

from alembic import context

from canary.store.schema import schema_for_migrations

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=schema_for_migrations(),
    transactional_ddl=True,
)
context.run_migrations()
