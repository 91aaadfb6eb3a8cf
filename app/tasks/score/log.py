"""Logging the rows of a scored table. They join the log in the transaction that ends the job."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import orjson
import pyarrow as pa
from sqlalchemy import Connection

from app.classifiers.predictions import Predictions
from app.compute.arrays import Flags
from app.monitoring.log.appending import append
from app.monitoring.log.ids import MADE_ID_COLUMN, MAX_ID_LENGTH, make_ids, plain_id
from app.monitoring.log.segment_files import encode, encode_cells, put_segment, split
from app.monitoring.log.store import LogLayout, LogStore, SegmentFile, segment_bytes
from app.pipeline.batch import Batch
from app.pipeline.cells import clean_text
from app.pipeline.model import Pipeline
from app.registry.monitoring import Monitoring
from app.tables import casts
from app.tables.features import FeatureColumns
from app.tables.files.formats.header import find_columns
from app.tables.files.scan import ScannedRows
from app.tasks.specs import ScoreJob


@dataclass(frozen=True)
class RowEncoder:
    """Turns scored chunks into the log's columns. It pickles, and runs where they are scored."""

    layout: LogLayout
    time: float
    shown: Sequence[str]
    """The columns that the request keeps in its result."""
    id_column: str | None
    unread: Sequence[str]
    """The file's columns that the log keeps although the model does not read them."""

    @classmethod
    def of(
        cls, layout: LogLayout, shown: Sequence[str], id_column: str | None, present: Sequence[str]
    ) -> Self:
        features, known = layout.inputs.features, {name.casefold() for name in present}
        if id_column is None:
            usual = [
                MADE_ID_COLUMN,
                *(f.name for f in features if f.unused_because == "identifier"),
            ]
            id_column = next((name for name in usual if name.casefold() in known), None)
        else:
            find_columns([id_column], present, "named as `id_column`")
        unread = [*(f.name for f in features if not f.used), *layout.inputs.others]
        return cls(
            layout, time.time(), shown, id_column, [name for name in unread if name in present]
        )

    @property
    def needs(self) -> list[str]:
        """The columns that must be among a chunk's `kept`."""
        ids = [] if self.id_column is None else [self.id_column]
        return list(dict.fromkeys([*self.shown, *self.unread, *ids]))

    def __call__(
        self,
        rows: ScannedRows,
        features: FeatureColumns,
        batch: Batch,
        predictions: Predictions,
        answered: Flags,
    ) -> tuple[pa.Table, pa.RecordBatch]:
        """The columns that the result starts with, and the answered rows for the log."""
        ids, kept = self._ids(rows), {name: rows.kept[name] for name in self.shown}
        if self.id_column is None:
            kept[MADE_ID_COLUMN] = pa.array(ids, mask=~answered)
        times, cells = np.full(len(batch), self.time), self._cells(rows, features, batch)
        texts = pa.array(ids, pa.string()), np.zeros(len(ids), bool)
        logged = encode(self.layout, texts, times, predictions, cells)
        return pa.table(kept), logged.filter(pa.array(answered))

    def _ids(self, rows: ScannedRows) -> list[str]:
        """A row whose id is blank or too long is still logged, under a made one."""
        made: list[str] = orjson.loads(make_ids(len(rows.errors)))
        if self.id_column is None:
            return made
        texts = casts.strings(rows.kept[self.id_column])
        given = (plain_id(clean_text(text or "")) for text in texts)
        return [x if 0 < len(x) <= MAX_ID_LENGTH else y for x, y in zip(given, made, strict=True)]

    def _cells(self, rows: ScannedRows, features: FeatureColumns, batch: Batch) -> list[pa.Array]:
        """As JSON would send them: numbers on the model's scale, and dates in ISO 8601."""
        columns = []
        for position, name in enumerate(self.layout.names):
            source = features.columns.get(name)
            is_number = name in self.layout.numeric
            if source is not None and is_number:
                columns.append(pa.array(np.ascontiguousarray(batch.values[:, position])))
                continue
            cells = pa.chunked_array([pa.nulls(len(batch), pa.string())])
            if source is not None:
                cells = rows.values[source.name]
            elif name in self.unread:
                cells = rows.kept[name]
            if is_number:
                columns.append(pa.array(casts.parse_numbers(cells, "numeric")[0]))
            else:
                columns.append(encode_cells(casts.strings(cells)))
        return columns


class ScoreLog:
    """Stores a job's encoded rows as segments, which nothing reads until `commit`."""

    def __init__(
        self, store: LogStore, spec: ScoreJob, pipeline: Pipeline, monitoring: Monitoring
    ) -> None:
        self._store, self._spec, self._monitoring = store, spec, monitoring
        self._layout = LogLayout.of(pipeline)
        self._held: list[pa.RecordBatch] = []
        self._files: list[SegmentFile] = []

    def encoder(self, shown: Sequence[str], present: Sequence[str]) -> RowEncoder | None:
        """For a table with these columns. None if the log is off."""
        encoder = RowEncoder.of(self._layout, shown, self._spec.form.id_column, present)
        return encoder if self._monitoring.log else None

    def add(self, rows: pa.RecordBatch | None) -> None:
        if rows is not None and len(rows):
            self._held.append(rows)
            if sum(each.nbytes for each in self._held) >= segment_bytes(self._monitoring):
                self.store_held()

    def commit(self, connection: Connection) -> None:
        if self._files:
            spec = self._spec
            append(self._store, connection, spec.model, spec.version, self._layout, self._files)

    def store_held(self) -> None:
        if self._held:
            rows, self._held = pa.concat_batches(self._held), []
            for part in split(rows, segment_bytes(self._monitoring)):
                self._files.append(put_segment(self._store.blobs, part))
