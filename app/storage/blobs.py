"""Immutable files, whose states are tracked in the database.

    pending --keep--> kept --discard--> deleted --sweep--> gone
       `------------- abandoned ----------^

A key is recorded before its bytes are written, and kept in the transaction that refers to it. The
sweep removes only blobs marked as deleted, so an empty or restored database empties no bucket.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from io import BytesIO
from typing import IO
from uuid import uuid4

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from app.core.errors import Unavailable
from app.core.values import Value
from app.settings import Settings
from app.storage.bucket import open_bucket
from app.storage.database import Database, Now
from app.storage.disk import linkable_file, scratch_file, sha256
from app.storage.schema import blobs

ABANDONED_AFTER_SECONDS = 24 * 3600
PROBE = "probe"

_KEEP = (
    update(blobs)
    .where(blobs.c.key == bindparam("kept"), blobs.c.state == "pending")
    .values(state="kept", changed_at=Now())
)
_DISCARD = (
    update(blobs).where(blobs.c.key == bindparam("gone")).values(state="deleted", changed_at=Now())
)


class Blob(Value):
    key: str
    size: int
    sha256: str


class Damaged(Unavailable):
    """A blob is missing or does not match its checksum."""


class Blobs:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self.bucket = open_bucket(settings)
        self._settings = settings
        self.writer: str | None = None
        """In a job process, the attempt that is running. It is recorded with each new blob."""

    def scratch(self) -> AbstractContextManager[IO[bytes]]:
        return scratch_file(self._settings.data_dir)

    def draft(self) -> AbstractContextManager[IO[bytes]]:
        """A file in which to assemble a large blob. It must not change once it has been `put`."""
        return linkable_file(self._settings.data_dir)

    def put(self, file: IO[bytes]) -> Blob:
        """Store a file durably. It is swept unless a transaction goes on to `keep` it."""
        blob = Blob(key=uuid4().hex, sha256=sha256(file), size=file.tell())
        pending = insert(blobs).values(state="pending", changed_at=Now(), writer=self.writer)
        with self._database.write() as connection:
            connection.execute(pending, blob.model_dump())
        self.bucket.write(blob.key, file)
        return blob

    def keep(self, connection: Connection, *new: Blob) -> None:
        keys = [{"kept": blob.key} for blob in new]
        if keys and connection.execute(_KEEP, keys).rowcount < len(new):
            raise Unavailable("storage_unavailable", "A file took too long to store. Try again.")

    def discard(self, connection: Connection, keys: Iterable[str]) -> None:
        if each := [{"gone": key} for key in keys]:
            connection.execute(_DISCARD, each)

    def remove(self, keys: Iterable[str]) -> None:
        """Delete discarded blobs now, with no grace period. No reader or backup may need them."""
        for key in keys:
            self.bucket.delete(key)
            with self._database.write() as connection:
                connection.execute(delete(blobs).where(blobs.c.key == key))

    def remove_pending(self, writer: str) -> None:
        """Delete what an attempt at a job wrote and did not commit. The attempt must be over."""
        left = (blobs.c.state == "pending") & (blobs.c.writer == writer)
        with self._database.write() as connection:
            discard = update(blobs).where(left).values(state="deleted", changed_at=Now())
            keys = connection.scalars(discard.returning(blobs.c.key)).all()
        self.remove(keys)

    def find(self, connection: Connection, key: str) -> Blob:
        query = select(blobs.c.key, blobs.c.size, blobs.c.sha256).where(blobs.c.key == key)
        return Blob(**connection.execute(query).one()._asdict())

    @contextmanager
    def open(self, blob: Blob, what: str) -> Iterator[IO[bytes]]:
        """Open it as a local file, verified by its checksum. `what` names it in an error."""
        with self.scratch() as scratch, self.bucket.read(blob.key, scratch) as file:
            if sha256(file) != blob.sha256:
                raise Damaged(
                    "artifact_damaged",
                    f"{what} is damaged: its file is missing or does not match its checksum. "
                    f"Restore the blob {blob.key} from a backup, or make it anew.",
                )
            file.seek(0)
            yield file

    def writable(self) -> bool:
        """Whether a small test file can be written to storage."""
        try:
            self.bucket.write(PROBE, BytesIO(bytes(4096)))
            self.bucket.delete(PROBE)
        except Unavailable:
            return False
        return True

    def sweep(self) -> None:
        """Remove the blobs that were deleted or abandoned longer ago than the grace period."""
        age = Now() - blobs.c.changed_at
        abandoned = (blobs.c.state == "pending") & (age > ABANDONED_AFTER_SECONDS)
        expired = (blobs.c.state == "deleted") & (age >= self._settings.blob_grace_seconds)
        with self._database.write() as connection:
            connection.execute(
                update(blobs).where(abandoned).values(state="deleted", changed_at=Now())
            )
            keys = connection.scalars(select(blobs.c.key).where(expired)).all()
        self.remove(keys)
