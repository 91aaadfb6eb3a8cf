"""Logging the rows of a scored table. They wait in a scratch file until every row is scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import IO, Any, Self

import msgspec
import pyarrow as pa

from app.classifiers.predictions import Predictions
from app.compute.arrays import Flags, Ints
from app.core.ids import MADE_ID_COLUMN, MAX_ID_LENGTH, make_ids, plain_id
from app.monitoring.log.batches import delete_logged_batch
from app.monitoring.log.outcomes import join_kept
from app.monitoring.log.rows import add_rows, make_rows, without_erased
from app.monitoring.log.store import LogLayout, LogRow, now
from app.pipeline.batch import Batch
from app.pipeline.cells import clean_text
from app.pipeline.model import Pipeline
from app.storage.database import slices
from app.tables import casts
from app.tables.features import FeatureColumns
from app.tables.files.formats.header import find_columns
from app.tables.files.scan import ScannedRows
from app.tasks.context import TaskContext
from app.tasks.score.times import NO_TIME
from app.tasks.specs import ScoreJob

ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class RowEncoder:
    """Turns scored chunks into the log's rows. It pickles, and runs where they are scored."""

    layout: LogLayout
    version: int
    shown: Sequence[str]
    """The columns that the request keeps in its result."""
    id_column: str | None
    unread: Sequence[str]
    """The file's columns that the log keeps although the model does not read them."""

    @classmethod
    def of(
        cls,
        layout: LogLayout,
        version: int,
        shown: Sequence[str],
        id_column: str | None,
        present: Sequence[str],
    ) -> Self:
        features, known = layout.inputs.features, {name.casefold() for name in present}
        if id_column is None:
            identifiers = [f.name for f in features if f.unused_because == "identifier"]
            usual = [*filter(None, [layout.inputs.id_column]), MADE_ID_COLUMN, *identifiers]
            id_column = next((name for name in usual if name.casefold() in known), None)
        else:
            find_columns([id_column], present, "named as `id_column`")
        unread = [*(f.name for f in features if not f.used), *layout.inputs.others]
        return cls(layout, version, shown, id_column, [name for name in unread if name in present])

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
        times: Ints,
        answered: Flags,
    ) -> tuple[pa.Table, list[LogRow]]:
        """The columns that the result starts with, and the answered rows for the log."""
        ids, kept = self._ids(rows), {name: rows.kept[name] for name in self.shown}
        if self.id_column is None:
            kept[MADE_ID_COLUMN] = pa.array(ids, mask=~answered)
        cells = zip(*self._cells(rows, features, batch), strict=True)
        logged = make_rows(self.version, ids, times.tolist(), [0] * len(ids), predictions, cells)
        return pa.table(kept), [*compress(logged, answered)]

    def _ids(self, rows: ScannedRows) -> list[str]:
        """A row whose id is blank or too long is still logged, under a made one."""
        made = make_ids(len(rows))
        if self.id_column is None:
            return made
        texts = casts.strings(rows.kept[self.id_column])
        given = (plain_id(clean_text(text or "")) for text in texts)
        return [x if 0 < len(x) <= MAX_ID_LENGTH else y for x, y in zip(given, made, strict=True)]

    def _cells(
        self, rows: ScannedRows, features: FeatureColumns, batch: Batch
    ) -> list[Sequence[Any]]:
        """As JSON would send them: numbers on the model's scale, and dates in ISO 8601."""
        columns: list[Sequence[Any]] = []
        dated = None if self.layout.inputs.time_in_digits else self.layout.inputs.time_column
        for position, name in enumerate(self.layout.names):
            source = features.columns.get(name)
            is_number = name in self.layout.numeric
            if source is not None and is_number:
                columns.append(batch.values[:, position].tolist())
                continue
            cells = pa.chunked_array([pa.nulls(len(batch), pa.string())])
            if source is not None:
                cells = rows.values[source.name]
            elif name == dated and name in rows.values.column_names:
                cells = rows.values[name]
            elif name in self.unread:
                cells = rows.kept[name]
            if is_number:
                columns.append(casts.parse_numbers(cells, "numeric")[0].tolist())
            else:
                columns.append(casts.strings(cells))
        return columns


class ScoreLog:
    """Holds a job's rows in `scratch`, and then writes them to the log."""

    def __init__(
        self, spec: ScoreJob, pipeline: Pipeline, context: TaskContext, scratch: IO[bytes]
    ) -> None:
        self._spec, self._context, self._scratch = spec, context, scratch
        self._state = context.backend.registry.models.state(spec.model)
        self._layout, self._started_at = LogLayout.of(pipeline), now()
        self._threshold = pipeline.rule_with(spec.form.threshold).threshold
        self._lengths: list[int] = []

    def encoder(self, shown: Sequence[str], present: Sequence[str]) -> RowEncoder | None:
        """For a table with these columns. None if the log is off."""
        spec = self._spec
        encoder = RowEncoder.of(self._layout, spec.version, shown, spec.form.id_column, present)
        return encoder if self._state.monitoring.log else None

    def add(self, rows: Sequence[LogRow]) -> None:
        # In order of time, each transaction changes the totals of few hours.
        for some in slices(sorted(rows, key=lambda row: row.time), ROWS_AT_ONCE):
            self._lengths.append(self._scratch.write(msgspec.msgpack.encode(some)))

    def write(self) -> None:
        lease, store, log = self._context.lease, self._context.backend.log, self._state.log_name
        if lease.attempt > 1:
            delete_logged_batch(store, log, lease.job_id)
        if not self._lengths:
            return
        self._context.progress(1, "logging")
        store.store_layout(log, self._spec.version, self._layout)
        self._scratch.seek(0)
        served_at = now()
        for length in self._lengths:
            rows = msgspec.msgpack.decode(self._scratch.read(length), type=list[LogRow])
            for row in rows:
                row.time, row.served_at = served_at if row.time == NO_TIME else row.time, served_at
                row.threshold, row.actor, row.job = self._threshold, lease.actor, lease.job_id
            self._context.begin_commit()  # Each time, in case another attempt has taken over.
            with store.changing(log) as connection:
                if rows := without_erased(connection, log, rows, served_at - self._started_at):
                    add_rows(store, connection, log, rows)
                    join_kept(store, connection, log, rows)
