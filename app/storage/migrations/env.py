"""Runs migrations inside the transaction that `app.storage.migrate` holds."""

from alembic import context

from app.storage.schema import VERSION_TABLE, metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
)
context.run_migrations()
