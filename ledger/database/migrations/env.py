"""Alembic's entry point. The caller supplies the connection and owns the transaction."""

from alembic import context

from ledger.database.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    transactional_ddl=True,
)
context.run_migrations()
