"""Runs migrations inside the transaction that `app.storage.migrate` holds."""

from alembic import context

from app.storage.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
