"""Logged rows as tables, one for each version, with their outcomes as the labels.

The selected rows are streamed into partitions, like a dataset's, which last as long as the job. So
every pass reads the same rows, and a Dask worker needs no database.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from sqlalchemy import ColumnElement, Connection, Select, func, select

from app.core.errors import Invalid
from app.core.values import ColumnType, Label, as_text, quoted
from app.monitoring.log.lookup import absence_hint, is_within
from app.monitoring.log.store import (
    DAY,
    SECOND,
    LogLayout,
    LogStore,
    current_outcome,
    to_datetime,
    to_microseconds,
)
from app.pipeline import dates
from app.pipeline.cells import clean_category, clean_text, flag_as_number, is_number
from app.pipeline.schema import Feature, Schema
from app.registry.models import ModelState
from app.storage.blobs import Blobs
from app.storage.schema import log_totals, predictions
from app.tables import casts
from app.tables.files.partition_files import PartitionLoader, repartition, serialize
from app.tables.request_data import LogSelection
from app.tables.table import Column, LogSource, Partition, SuspectSpan, Table

CELLS_AT_ONCE = 200_000
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_SAMPLED_CELLS = 1_000
_ARROW_TYPES = {"numeric": pa.float64(), "date": pa.timestamp("us")}

KeyColumns = tuple[str | None, str | None]
"""The names of the id column and of the time column."""


@dataclass
class _Copy:
    """The selected rows of one version. Each partition has a column for each of the layout's
    names, called by its position, and then `outcome`."""

    layout: LogLayout
    partitions: list[Partition] = field(default_factory=list)
    checksum: str = ""
    has_labels: bool = False
    samples: dict[str, list[str]] = field(default_factory=dict)
    """By column, some of its texts."""


class LoggedRows:
    """The rows that a request selects, as they were at one moment."""

    def __init__(
        self,
        store: LogStore,
        blobs: Blobs,
        state: ModelState,
        asked: LogSelection,
        labelled: bool,
        keys: KeyColumns = (None, None),
        suspect: Sequence[SuspectSpan] = (),
    ) -> None:
        """The tables have each row's id and time under the names in `keys`. A name that is None
        is that of the newest version in the log. `suspect` spans are left out until they change."""
        state.require_exists()
        self.why_empty = (
            "No logged row in this selection has an outcome. POST them to `outcomes` first."
            if labelled and state.monitoring.log
            else f"The log has no rows in this selection. {absence_hint(state)}"
        )
        version = state.resolve(asked.version) if isinstance(asked.version, str) else asked.version
        rows, log = predictions.c, state.log_name
        where = [rows.model == log, ~rows.superseded]
        where += [is_within(state.monitoring, asked.since, asked.until)]
        self._copies: dict[int, _Copy] = {}
        with store.database.read(slow=True) as connection:
            left_out = [span for span in suspect if _is_unchanged(connection, log, span)]
            where += [
                ~rows.time.between(to_microseconds(span.since), to_microseconds(span.until) - 1)
                for span in left_out
            ]
            spans = _time_spans(connection, log)
            if version and version not in spans:
                state.resolve(str(version))  # A deleted version can be named while it has rows.
            newest = store.layout(connection, log, max(spans)).inputs if spans else None
            for number in spans.keys() & {version} if version else spans:
                layout = store.layout(connection, log, number)
                outcome = current_outcome(layout, state.monitoring)
                query = select(rows.cells, outcome, rows.id, rows.time, rows.served_at)
                query = query.where(rows.version == number, spans[number], *where)
                query = query.where(outcome.is_not(None)) if labelled else query
                keyed = _with_keys(layout, keys, newest or layout.inputs)
                if (
                    copy := _store(keyed, _read(connection, query, layout, keyed), blobs)
                ).partitions:
                    self._copies[number] = copy
        copies = self._copies.values()
        count = sum(partition.rows for copy in copies for partition in copy.partitions)
        self.has_labels = any(copy.has_labels for copy in copies)
        self.source = LogSource(
            since=asked.since, until=asked.until, version=version, rows=count, left_out=left_out
        )

    def tables(
        self, target: str | None, label_map: Mapping[str, Label], for_training: bool
    ) -> dict[str, Table]:
        """By the words that name each in a message. Without `target`, they have no labels."""
        for version, copy in self._copies.items():
            if target in copy.layout.inputs.names:
                detail = f"{quoted(target)} is a feature of version {version}, not its target."
                raise Invalid.at(["target"], "invalid_request", detail)
        return {
            f"the log of version {version}": _table(copy, target, label_map, for_training)
            for version, copy in self._copies.items()
        }


def _time_spans(connection: Connection, log: str) -> dict[int, ColumnElement[bool]]:
    """By version, a condition that spares its query the rows of other times."""
    totals = log_totals.c
    query = select(totals.version, func.min(totals.start), func.max(totals.start))
    query = query.filter_by(model=log).group_by(totals.version).order_by(totals.version)
    return {
        version: predictions.c.time.between(first * SECOND, last * SECOND + DAY)
        for version, first, last in connection.execute(query)
    }


def _is_unchanged(connection: Connection, log: str, span: SuspectSpan) -> bool:
    """A row that is scored again takes over its outcome, so that shows as a new outcome too."""
    totals, since = log_totals.c, to_microseconds(span.since)
    query = select(func.max(func.coalesce(totals.labelled_at, 0))).where(
        totals.model == log,
        totals.start >= (since - since % DAY) // SECOND,
        totals.start < to_microseconds(span.until) // SECOND,
    )
    labelled_at = connection.scalar(query)
    return labelled_at is not None and labelled_at <= to_microseconds(span.found_at)


def _with_keys(layout: LogLayout, keys: KeyColumns, newest: Schema) -> LogLayout:
    """The layout with the id and the time columns that the log is to fill in: an id as text, and a
    time as a date. It fills in no feature that the version used, nor a time that is a number."""
    schema, id_name = layout.inputs, keys[0] or newest.id_column
    time = next((t for t in (schema.time, newest.time) if t and keys[1] in (None, t.name)), None)
    time_name = keys[1] if time is None else time.name if time.type == "date" else None
    used = {feature.name for feature in schema.features if feature.used}
    id_name = None if id_name in used else id_name
    time_name = None if time_name in used | layout.numeric else time_name
    features, others = {f.name: f for f in schema.features}, dict.fromkeys(schema.others)
    others |= dict.fromkeys(name for name in (id_name, time_name) if name and name not in features)
    if id_name in features:
        features[id_name] = Feature(
            name=id_name, type="categorical", used=False, unused_because="identifier"
        )
    changes: dict[str, Any] = {
        "features": [*features.values()],
        "others": [*others],
        "id_column": id_name,
    }
    changes["time"] = Feature(name=time_name, type="date") if time_name else None
    inputs = Schema(**{name: getattr(schema, name) for name in Schema.model_fields} | changes)
    return LogLayout(inputs=inputs, classes=layout.classes, probabilistic=layout.probabilistic)


def _read(
    connection: Connection, query: Select[*tuple[Any, ...]], stored: LogLayout, layout: LogLayout
) -> Iterator[pa.RecordBatch]:
    """In order of time. A numeric feature becomes float64, and any other column its texts."""
    step, schema = max(1, CELLS_AT_ONCE // len(layout.names)), layout.inputs
    query = query.order_by(predictions.c.time, predictions.c.serial)
    for some in connection.execute(query.execution_options(yield_per=step)).partitions():
        texts, outcomes, ids, times, served = zip(*some, strict=True)
        by_column = zip(*_decode(texts), strict=True)
        cells: dict[str, Sequence[Any]] = dict(zip(stored.names, by_column, strict=True))
        blanks = [None] * len(texts)
        if name := schema.id_column:
            pairs = zip(cells.get(name, blanks), _decode(ids), strict=True)
            cells[name] = [row_id if cell in (None, "") else cell for cell, row_id in pairs]
        if name := schema.time_column:
            written = {time: to_datetime(time).isoformat() for time in set(times)}
            rows = zip(cells.get(name, blanks), times, served, strict=True)
            cells[name] = [
                cell if cell and time == at else written[time] for cell, time, at in rows
            ]
        columns = {
            str(position): (_numbers if name in layout.numeric else _texts)(cells[name])
            for position, name in enumerate(layout.names)
        }
        yield pa.record_batch(columns | {"outcome": pa.array(outcomes, pa.int32())})


def _decode(texts: Sequence[str]) -> list[Any]:
    return msgspec.json.decode(f"[{','.join(texts)}]", type=list)


def _numbers(cells: Sequence[Any]) -> pa.Array:
    numbers = [*map(flag_as_number, cells)] if str in map(type, cells) else cells
    return pa.array(np.array(numbers, np.float64), from_pandas=True)


def _texts(cells: Sequence[Any]) -> pa.Array:
    return pa.array([c if c is None or type(c) is str else _text(c) for c in cells], pa.string())


def _text(cell: Any) -> str:
    return json.dumps(cell) if isinstance(cell, list | dict) else as_text(cell)


def _store(layout: LogLayout, batches: Iterator[pa.RecordBatch], blobs: Blobs) -> _Copy:
    """The blobs stay pending, and so are removed when the job ends."""
    copy = _Copy(layout)
    for batch in repartition(batches):
        blob = blobs.put(pa.BufferReader(serialize(batch)))
        positions = {name: position for position, name in enumerate(batch.schema.names)}
        loader = PartitionLoader(partial(blobs.bucket.open, blob.key), positions, {})
        copy.partitions.append(Partition(len(batch), loader))
        copy.checksum += blob.sha256
        copy.has_labels |= batch["outcome"].null_count < len(batch)
        for name, cells in zip(layout.names, batch.columns, strict=False):
            if name not in layout.numeric and cells.null_count < len(cells):
                copy.samples[name] = cells.drop_null().unique()[:_SAMPLED_CELLS].to_pylist()
    return copy


def _table(
    copy: _Copy, target: str | None, label_map: Mapping[str, Label], for_training: bool
) -> Table:
    layout = copy.layout
    typed = {f.name: f for f in layout.inputs.features if f.unused_because != "empty"}
    if name := layout.inputs.id_column:
        typed[name] = Feature(name=name, type="categorical", unused_because="identifier")
    columns = [
        _feature_column(typed[name])
        if name in typed
        else _surveyed_column(name, copy.samples.get(name, []))
        for name in layout.names
    ]
    types = {column.name: column.type for column in columns}
    labels = _before_renaming(layout.classes, label_map)
    reader = _Reader(layout, types, target, labels, for_training)
    digest = hashlib.sha256(repr((copy.checksum, target)).encode()).hexdigest()
    return Table(
        columns if target is None else [*columns, _target_column(target, labels)],
        [Partition(each.rows, partial(reader.load, each)) for each in copy.partitions],
        f"sha256:{digest}",
        missing_values=layout.inputs.missing_values,
        needed_options=layout.inputs.needed_options,
    )


def _feature_column(feature: Feature) -> Column:
    """The training range stands in for the bounds. They serve only to judge a column's scale."""
    return Column(
        name=feature.name,
        type=feature.type,
        bounds=feature.bounds if feature.type == "numeric" else None,
        unit=feature.unit,
        percent_scale=feature.percent_scale,
        date_order=feature.date_order,
        levels=feature.categories or [],
        is_identifier=feature.unused_because == "identifier",
    )


def _before_renaming(classes: Sequence[Label], label_map: Mapping[str, Label]) -> list[Label]:
    """Outcomes are classes already. Under {"1": 0, "2": 1}, the class 1 must not become 0, so each
    class is given as a label that the map turns into it."""
    keys = {as_text(label): key for key, label in reversed(list(label_map.items()))}
    texts = [keys.get(text, text) for text in map(as_text, classes)]
    if texts == list(map(as_text, classes)):
        return list(classes)
    are_integers = type(classes[0]) is int and all(_INTEGER.fullmatch(text) for text in texts)
    return [int(text) if are_integers else text for text in texts]


def _target_column(name: str, classes: Sequence[Label]) -> Column:
    if type(classes[0]) is int:
        return Column(name=name, type="numeric")
    levels = list(map(as_text, classes))
    return Column(name=name, type="categorical", levels=levels, is_boolean=type(classes[0]) is bool)


def _surveyed_column(name: str, texts: Sequence[str]) -> Column:
    """For a column that the version did not read, such as a `group_by` or an `order_by`."""
    kind: ColumnType = "categorical"
    if texts and all(map(is_number, texts)):
        kind = "numeric"
    elif texts and all(map(_is_date, texts)):
        kind = "date"
    return Column(name=name, type=kind, is_empty=not texts)


def _is_date(text: str) -> bool:
    try:
        dates.microseconds(text)
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class _Reader:
    """Pickles, and reads storage by itself."""

    layout: LogLayout
    types: Mapping[str, ColumnType]
    target: str | None
    labels: Sequence[Label]
    """By the class's position."""
    for_training: bool

    def load(self, partition: Partition, names: Sequence[str]) -> pa.Table:
        stored = {name: str(position) for position, name in enumerate(self.layout.names)}
        table = partition.load(["outcome" if n == self.target else stored[n] for n in names])
        columns = list(map(self._typed, names, table.columns))
        return pa.table(columns, names=list(names)) if names else table

    def _typed(self, name: str, cells: pa.ChunkedArray) -> pa.Array:
        if name == self.target:
            return pa.array(self.labels).take(cells)
        if name in self.layout.numeric:
            return cells
        values, positions = casts.distinct(cells)
        convert, converted = self._converter(name), []
        for text in values.to_pylist():
            try:
                converted.append(convert(text))
            except ValueError:
                detail = (
                    f"In the log, the column {quoted(name)} is {self.types[name]}, but also holds "
                    f"{quoted(text)}. Leave it out with `exclude`."
                )
                raise Invalid.at(["data"], "invalid_data", detail) from None
        typed = pa.array(converted, _ARROW_TYPES.get(self.types[name], pa.string()))
        return typed.take(pa.array(positions, mask=positions < 0))

    def _converter(self, name: str) -> Callable[[str], Any]:
        """Scoring leaves categories and texts as they were sent, for its model to decide on."""
        schema, kind = self.layout.inputs, self.types[name]
        if kind in _ARROW_TYPES:
            parse = dates.microseconds if kind == "date" else _finite_number
            return lambda text: None if text in schema.markers else parse(text)
        if not self.for_training:
            return str
        if kind == "categorical":
            feature = next((f for f in schema.features if f.name == name), None)
            return partial(_level, schema, name, (feature and feature.categories) or [])
        return lambda text: clean_text(text) or None


def _finite_number(text: str) -> float:
    if not np.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _level(schema: Schema, name: str, categories: Sequence[str], text: str) -> str | None:
    """A cell means in retraining what it meant when it was served. An unseen one is a new level."""
    if name not in schema.matchers:
        return None if text in schema.markers else clean_category(text)
    if np.isnan(code := schema.matchers[name].code(text)):
        return None
    return categories[int(code)] if 0 <= code < len(categories) else clean_category(text)
