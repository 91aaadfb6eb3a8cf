"""The log's tables in the database: its segments, and the changes that transactions make to them.

Files are written before a transaction and never changed. Every transaction that changes a log locks
its model first, and checks that the segments it read are still current.
"""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, delete, exists, insert, select

from app.config.limits import MB
from app.core.errors import Unavailable
from app.core.values import Label, Value
from app.pipeline.model import Pipeline
from app.pipeline.schema import Schema
from app.registry.monitoring import Monitoring
from app.settings import Settings
from app.storage.blobs import Blob, Blobs, Damaged
from app.storage.bucket import open_bucket
from app.storage.database import Database, Now
from app.storage.schema import jobs, log_layouts, log_retired, log_segments, models

T = TypeVar("T")

Codes = NDArray[np.int16]
"""Each row's outcome, as a position in its version's classes, or one of the two values below."""
NO_OUTCOME, ERASED = -1, -2

SEGMENT_BYTES = 8 * MB
MIN_SEGMENT_BYTES = 16 << 10
INDEX_BYTES_PER_ROW = 16
"""An entry takes 8. As much again allows for those of deleted rows, which go later."""
ATTEMPTS = 8
DAY = 86_400


class Superseded(Unavailable):
    """Another process changed a file of the log after this one had read it."""

    def __init__(self) -> None:
        super().__init__("overloaded", "The log is being compacted. Try again shortly.")


class LogLayout(Value):
    """What is needed to read a version's rows, even after the version is deleted."""

    inputs: Schema
    classes: list[Label]
    probabilistic: bool

    @classmethod
    def of(cls, pipeline: Pipeline) -> Self:
        classes = list(pipeline.classes)
        return cls(inputs=pipeline.schema, classes=classes, probabilistic=pipeline.probabilistic)

    @cached_property
    def names(self) -> list[str]:
        """The user's columns that are logged. A label that is sent with a row is not."""
        return self.inputs.names + self.inputs.others

    @cached_property
    def numeric(self) -> set[str]:
        """The columns whose cells were validated as numbers."""
        features = self.inputs.features
        return {f.name for f in features if f.type == "numeric" and f.unused_because != "empty"}


class SegmentFile(Value):
    """A segment that has been stored, and that no transaction has listed yet."""

    blob: Blob
    rows: int
    oldest: float
    newest: float


@dataclass(frozen=True)
class Segment:
    blob: str
    model: str
    version: int
    number: int | None
    """What the index calls it. None while it is open."""
    rows: int
    size: int
    """The bytes that count toward `max_bytes`."""
    oldest: float
    newest: float
    labelled: int
    erased: int
    """Rows that can no longer be read, but are still in the file."""
    outcomes: bytes | None

    def codes(self) -> Codes:
        return unpack_codes(self.outcomes, self.rows)


def pack_codes(codes: Codes) -> bytes | None:
    return None if (codes == NO_OUTCOME).all() else zlib.compress(codes.astype("<i2").tobytes(), 1)


def unpack_codes(packed: bytes | None, rows: int) -> Codes:
    if packed is None:
        return np.full(rows, NO_OUTCOME, np.int16)
    return np.frombuffer(zlib.decompress(packed), "<i2").astype(np.int16)


def outcome_columns(codes: Codes) -> dict[str, Any]:
    """The values of a segment's row in the database that follow from its codes."""
    labelled, erased = int((codes >= 0).sum()), int((codes == ERASED).sum())
    return {"outcomes": pack_codes(codes), "labelled": labelled, "erased": erased}


def segment_bytes(monitoring: Monitoring) -> int:
    """The size of a full segment. The cap deletes whole segments, so a small cap has small ones."""
    return max(MIN_SEGMENT_BYTES, min(SEGMENT_BYTES, monitoring.max_bytes // 8))


def retention_start(monitoring: Monitoring) -> float:
    """Older rows are never read, even if they are still stored."""
    return time.time() - monitoring.retention_days * DAY


def lock_log(connection: Connection, model: str) -> None:
    """Wait for other changes to the model's log, and for the model's deletion."""
    named = select(models.c.name).where(models.c.name == model)
    connection.execute(named.with_for_update(key_share=True))


def find_segments(connection: Connection, model: str, *where: ColumnElement[bool]) -> list[Segment]:
    """Oldest first."""
    table = log_segments.c
    query = select(*(table[field.name] for field in fields(Segment)))
    query = query.where(table.model == model, *where).order_by(table.newest, table.serial)
    return [Segment(*row) for row in connection.execute(query)]


def reread(connection: Connection, segment: Segment) -> Segment:
    """The segment with its present outcomes, unless its file has been replaced."""
    if not (found := find_segments(connection, segment.model, log_segments.c.blob == segment.blob)):
        raise Superseded
    return found[0]


def retrying(action: Callable[[], T]) -> T:
    """Repeat an action whose files were replaced, or even swept, while it was reading them."""
    for _ in range(ATTEMPTS - 1):
        try:
            return action()
        except (Superseded, Damaged):
            continue
    return action()


class LogStore:
    def __init__(self, database: Database, blobs: Blobs, settings: Settings) -> None:
        self.database, self.blobs, self.settings = database, blobs, settings
        self.bucket = open_bucket(settings)
        # Version numbers are never reused, so a layout cannot go stale.
        self.layout = lru_cache(maxsize=32)(self._read_layout)

    def _read_layout(self, model: str, version: int) -> LogLayout:
        with self.database.read() as connection:
            query = select(log_layouts.c.layout).filter_by(model=model, version=version)
            if (text := connection.scalar(query)) is None:
                raise Superseded
        return LogLayout.model_validate_json(text)

    @contextmanager
    def changing(self, model: str, new_files: Sequence[Blob] = ()) -> Iterator[Connection]:
        """A transaction that holds the log's lock. If it is superseded, its files are discarded."""
        try:
            with self.database.write() as connection:
                lock_log(connection, model)
                yield connection
        except Superseded:
            self.abandon(new_files)
            raise

    def add_segments(
        self,
        connection: Connection,
        model: str,
        version: int,
        files: Sequence[SegmentFile],
        codes: Iterable[Codes],
        number: int | None = None,
    ) -> None:
        self.blobs.keep(connection, *(file.blob for file in files))
        rows = [
            {
                "blob": file.blob.key,
                "size": file.blob.size + INDEX_BYTES_PER_ROW * file.rows,
                **file.model_dump(exclude={"blob"}),
                **outcome_columns(each),
            }
            for file, each in zip(files, codes, strict=True)
        ]
        connection.execute(
            insert(log_segments).values(model=model, version=version, number=number), rows
        )

    def retire(self, connection: Connection, segments: Sequence[Segment]) -> None:
        """Take segments out of the log. Their files stay while a job may be reading them."""
        for segment in segments:
            connection.execute(delete(log_segments).where(log_segments.c.blob == segment.blob))
            retired = {"blob": segment.blob, "model": segment.model, "retired_at": Now()}
            connection.execute(insert(log_retired).values(retired))
        self.release_retired(connection, segments[0].model)

    def release_retired(self, connection: Connection, model: str) -> None:
        """Discard the retired files that are older than all of the model's running jobs."""
        # A job that started just after `retired_at` may not have seen that transaction's commit.
        in_use = exists().where(
            jobs.c.state == "running",
            jobs.c.model == model,
            jobs.c.started_at - log_retired.c.retired_at < 60,
        )
        free = delete(log_retired).where(log_retired.c.model == model, ~in_use)
        self.blobs.discard(connection, connection.scalars(free.returning(log_retired.c.blob)).all())

    def abandon(self, blobs: Sequence[Blob]) -> None:
        """Discard files that no transaction came to list."""
        with self.database.write() as connection:
            self.blobs.discard(connection, self.blobs.pending(connection, blobs))
