"""Deleting jobs that ended long ago. The versions and datasets that they made stay."""

from sqlalchemy import delete, select

from app.jobs.job import File
from app.jobs.queue import IDEMPOTENCY_SECONDS, RESULT
from app.storage.blobs import Blobs
from app.storage.clock import Now
from app.storage.database import Database
from app.storage.schema import jobs

BATCH = 200


def forget_old_jobs(database: Database, blobs: Blobs, keep_seconds: float) -> None:
    """Delete jobs that ended over `keep_seconds` ago, unless their idempotency key is live."""
    key_free = jobs.c.idempotency_key.is_(None) | (Now() - jobs.c.created_at > IDEMPOTENCY_SECONDS)
    old = select(jobs.c.serial).where(Now() - jobs.c.finished_at > keep_seconds, key_free)
    batch = old.limit(BATCH).with_for_update(skip_locked=True)
    removal = delete(jobs).where(jobs.c.serial.in_(batch)).returning(jobs.c.result)
    while True:
        with database.write() as connection:
            removed = connection.scalars(removal).all()
            results = [RESULT.validate_json(result) for result in removed if result]
            blobs.discard(connection, [one.blob.key for one in results if isinstance(one, File)])
        if len(removed) < BATCH:
            return
