"""Erasing rows by id, whether they are stored or still in some replica's buffer.

An erasure leaves a note of the id's hash and the time. Rows that reach the log later are checked
against the notes, in the transaction that lists them.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, insert, select
from xxhash import xxh3_128_hexdigest

from app.compute.arrays import Flags
from app.core.errors import Unavailable
from app.monitoring.log.compaction import purge_erased
from app.monitoring.log.ids import plain_id
from app.monitoring.log.lookup import find_all
from app.monitoring.log.outcomes import set_codes
from app.monitoring.log.schemas import Erasure
from app.monitoring.log.store import ERASED, LogStore, SegmentFile, retrying
from app.storage.schema import log_erasures, versions
from app.training.report import Report


def erase(store: LogStore, model: str, row_id: str) -> Erasure:
    with store.changing(model) as connection:
        note = {"model": model, "digest": _digest(row_id), "erased_at": time.time()}
        connection.execute(insert(log_erasures).values(note))
    counts = []

    def mark() -> None:
        for segment, rows, _ in find_all(store, model, row_id):
            counts.append(set_codes(store, segment, rows, np.full(len(rows), ERASED, np.int16)))

    retrying(mark)
    with suppress(Unavailable):  # The rows are unreadable already, and compaction will try again.
        purge_erased(store, model)
    return Erasure(id=row_id, erased=sum(counts), trained_versions=_trained_on_log(store, model))


def erased_while_waiting(
    connection: Connection,
    model: str,
    files: Sequence[SegmentFile],
    read: Callable[[str], pa.Table],
) -> Iterator[Flags]:
    """Which rows of each new file were erased after they were served.

    `read` gives a blob's `id` and `time`.
    """
    notes, oldest = log_erasures.c, min(file.oldest for file in files)
    query = select(notes.digest, notes.erased_at).where(
        notes.model == model, notes.erased_at >= oldest
    )
    erased_at = dict(connection.execute(query.order_by(notes.erased_at)).all())
    for file in files:
        if max(erased_at.values(), default=0) < file.oldest:
            yield np.zeros(file.rows, bool)
            continue
        table = read(file.blob.key)
        limits = [erased_at.get(_digest(row_id), 0) for row_id in table["id"].to_pylist()]
        yield np.asarray(table["time"].to_numpy() <= np.array(limits))


def _digest(row_id: str) -> str:
    return xxh3_128_hexdigest(plain_id(row_id).encode())


def _trained_on_log(store: LogStore, model: str) -> list[int]:
    # A report can be megabytes, so only those that mention a log are parsed.
    query = select(versions.c.version, versions.c.report).where(
        versions.c.model == model, versions.c.report.contains('"log":{')
    )
    with store.database.read() as connection:
        return [
            row.version
            for row in connection.execute(query.order_by(versions.c.version))
            if (data := Report.model_validate_json(row.report).data) and data.log is not None
        ]
