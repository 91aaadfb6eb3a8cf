"""A model's monitoring settings, and the deletion of its log. Both end with the model."""

from typing import Self

from pydantic import Field
from sqlalchemy import Connection, delete

from app.config.limits import GB
from app.core.values import Input
from app.storage import schema
from app.storage.blobs import Blobs


class Monitoring(Input):
    counts: bool = True
    """Keep histograms of the served rows, for drift and expected performance."""
    log: bool = False
    """Keep the served rows themselves, so that outcomes can be joined to them."""
    retention_days: int | float = Field(default=90, gt=0, le=3650)
    """How long counts and logged rows are kept."""
    max_bytes: int = Field(default=10 * GB, ge=1, le=2**53)
    """The most storage that the log may take. Past it, the oldest rows are deleted."""
    webhook: str | None = Field(default=None, max_length=2000)
    """The URL that is sent a POST when an alert starts or ends."""

    @classmethod
    def from_stored(cls, text: str | None) -> Self:
        return cls() if text is None else cls.model_validate_json(text)


def delete_log(connection: Connection, blobs: Blobs, name: str) -> None:
    """Delete a model's prediction log with its outcomes. The caller has locked the model."""
    for table in (schema.log_segments, schema.log_index, schema.log_retired):
        removal = delete(table).where(table.c.model == name).returning(table.c.blob)
        blobs.discard(connection, connection.scalars(removal).all())
    for table in (schema.log_layouts, schema.log_erasures, schema.outcome_totals):
        connection.execute(delete(table).where(table.c.model == name))
