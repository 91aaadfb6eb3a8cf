"""Moves the log of release 0.2.0, whose rows were in files called segments, into the table.

Each segment moves in one transaction, which also records that it has. So the move may be
interrupted at any point, and any number of processes may make it at once.
"""

import json
import logging
import zlib
from functools import partial
from typing import Any

import numpy as np
from sqlalchemy import Row, delete, insert, select

from app.classifiers.predictions import Predictions
from app.monitoring.log.rows import add_rows, claim_writes, make_rows
from app.monitoring.log.store import SECOND, LogLayout, LogRow, LogStore, retention_start
from app.registry.models import read_state
from app.storage.blobs import Blobs, Damaged
from app.storage.database import Database
from app.storage.schema import log_erasures, log_layouts, log_segments

log = logging.getLogger(__name__)

OWN_COLUMNS = ["id", "integer_id", "time", "choice", "scores"]
NO_OUTCOME, ERASED = -1, -2

Segment = Row[*tuple[Any, ...]]


def move_segments(store: LogStore, registry: Database, blobs: Blobs) -> None:
    with registry.read() as connection:
        keys = connection.scalars(select(log_segments.c.blob).order_by("newest", "serial")).all()
    if store.database is not registry:
        _move_notes(store, registry)
    for done, key in enumerate(keys):
        log.info("Moving the prediction log into the database: file %d of %d.", done + 1, len(keys))
        try:
            _move(store, registry, blobs, key)
        except Damaged:
            log.error("The log's blob %s is damaged. Restore it from a backup, and restart.", key)


def _move_notes(store: LogStore, registry: Database) -> None:
    """On SQLite, the layouts and the erasures go to the log's own file."""
    with registry.read() as connection:
        layouts = connection.execute(select(log_layouts)).all()
    if not layouts:
        return
    for model, version, text in layouts:
        store.store_layout(model, version, LogLayout.model_validate_json(text))
    with registry.write() as connection, store.database.write() as into:
        connection.execute(delete(log_layouts))
        removal = delete(log_erasures).returning(*log_erasures.c["model", "digest", "erased_at"])
        for note in connection.execute(removal).mappings().all():
            into.execute(insert(log_erasures).values(**note))


def _move(store: LogStore, registry: Database, blobs: Blobs, key: str) -> None:
    with registry.read() as connection:
        if (
            segment := connection.execute(select(log_segments).filter_by(blob=key)).first()
        ) is None:
            return
        state = read_state(connection, segment.model)
    is_expired = segment.newest * SECOND < retention_start(state.monitoring)
    if state.log_name == segment.model and not is_expired:
        with store.database.read() as connection:
            layout = store.layout(connection, segment.model, segment.version)
        rows = _read(segment, layout, blobs)
        with store.changing(segment.model, slow=True) as connection:
            if claim_writes(connection, [key.encode()]):
                add_rows(store, connection, segment.model, rows)
    with registry.write() as connection:
        connection.execute(delete(log_segments).filter_by(blob=key))
        blobs.discard(connection, [key])


def _read(segment: Segment, layout: LogLayout, blobs: Blobs) -> list[LogRow]:
    from app.tables.files.partition_files import PartitionLoader

    names = [*OWN_COLUMNS, *(f"cell {position}" for position in range(len(layout.names)))]
    positions = {name: position for position, name in enumerate(names)}
    table = PartitionLoader(partial(blobs.bucket.open, segment.blob), positions, {})(names)
    texts, are_integers, times, choices, scores, *cells = table.to_pydict().values()
    served_at = [int(time) * SECOND + round(time % 1 * SECOND) for time in times]
    rows = make_rows(
        segment.version,
        [int(x) if is_integer else x for x, is_integer in zip(texts, are_integers, strict=True)],
        served_at,
        served_at,
        Predictions(np.array(scores), np.array(choices)),
        ([*map(_decode_cell, row)] for row in zip(*cells, strict=True)),
    )
    codes = np.full(len(rows), NO_OUTCOME)
    if segment.outcomes is not None:
        codes = np.frombuffer(zlib.decompress(segment.outcomes), "<i2")
    for row, code in zip(rows, codes.tolist(), strict=True):
        row.outcome = code if code >= 0 else None
        # A row counts toward `max_bytes` as it did, so that the move pushes none past the cap.
        row.size = max(1, segment.size // len(rows))
    return [row for row, code in zip(rows, codes, strict=True) if code != ERASED]


def _decode_cell(stored: str | float | None) -> Any:
    """A cell that was no plain string, nor a feature's number, was stored as NUL and its JSON."""
    return json.loads(stored[1:]) if isinstance(stored, str) and stored[:1] == "\0" else stored
