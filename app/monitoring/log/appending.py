"""Adding stored files to a log, exactly once."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from sqlalchemy import Connection, select

from app.monitoring.log.erasure import erased_while_waiting
from app.monitoring.log.segment_files import read_segment
from app.monitoring.log.store import ERASED, NO_OUTCOME, LogLayout, LogStore, SegmentFile, lock_log
from app.storage.database import insert_if_absent
from app.storage.schema import log_layouts, versions


def append(
    store: LogStore,
    connection: Connection,
    model: str,
    version: int,
    layout: LogLayout,
    files: Sequence[SegmentFile],
) -> None:
    """List the files as open segments. Safe to repeat after a commit whose answer was lost."""
    lock_log(connection, model)
    pending = store.blobs.pending(connection, (file.blob for file in files))
    if not (files := [file for file in files if file.blob.key in pending]):
        return
    this = {"model": model, "version": version}
    if connection.scalar(select(versions.c.version).filter_by(**this)) is None:
        # The version was deleted, perhaps with its model, whose log must not come back.
        store.blobs.discard(connection, pending)
        return
    if connection.scalar(select(log_layouts.c.version).filter_by(**this)) is None:
        insert_if_absent(connection, log_layouts, **this, layout=layout.model_dump_json())
    read = partial(read_segment, store.bucket, layout=layout, names=["id", "time"])
    erased = erased_while_waiting(connection, model, files, read)
    codes = (np.where(flags, np.int16(ERASED), np.int16(NO_OUTCOME)) for flags in erased)
    store.add_segments(connection, model, version, files, codes)
