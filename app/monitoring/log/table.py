"""Logged rows as tables, one for each version, with their outcomes as the labels."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from app.compute.arrays import Floats
from app.core.errors import Invalid
from app.core.values import ColumnType, Label, as_text, quoted
from app.monitoring.log.lookup import absence_hint
from app.monitoring.log.segment_files import cell_column, decode_cell, read_segment
from app.monitoring.log.store import (
    ERASED,
    LogLayout,
    LogStore,
    Segment,
    find_segments,
    pack_codes,
    retention_start,
    unpack_codes,
)
from app.pipeline import dates
from app.pipeline.cells import clean_category, clean_text, is_number
from app.pipeline.schema import Feature, Schema
from app.registry.models import ModelState
from app.storage.bucket import Bucket
from app.storage.schema import log_segments
from app.tables import casts
from app.tables.request_data import LogSelection
from app.tables.table import PARTITION_BYTES, Column, LogSource, Partition, Table

_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_SAMPLED_CELLS = 1_000
_ARROW_TYPES = {"numeric": pa.float64(), "date": pa.timestamp("us")}


class _Selected(NamedTuple):
    """The rows of a segment that a table takes, fixed when the table is made."""

    blob: str
    stored_rows: int
    size: int
    outcomes: bytes | None
    """Packed codes, in which the rows that are left out count as erased."""
    rows: int
    labelled: int


class LoggedRows:
    """The rows that a request selects, as they were at one moment."""

    def __init__(
        self, store: LogStore, state: ModelState, asked: LogSelection, labelled: bool
    ) -> None:
        state.require_exists()
        self._store, self._model = store, state.name
        self.why_empty = (
            "No logged row in this selection has an outcome. POST them to `outcomes` first."
            if labelled and state.monitoring.log
            else f"The log has no rows in this selection. {absence_hint(state)}"
        )
        version = state.resolve(asked.version) if isinstance(asked.version, str) else asked.version
        since = max(
            retention_start(state.monitoring), asked.since.timestamp() if asked.since else 0
        )
        until = asked.until.timestamp() if asked.until else np.inf
        columns = log_segments.c
        where = [columns.newest >= since - 1, *([columns.version == version] if version else [])]
        with store.database.read() as connection:
            segments = find_segments(connection, state.name, *where)
        if version and not segments:
            state.resolve(str(version))  # A deleted version can be named while it has rows.
        segments = sorted((s for s in segments if s.oldest < until + 1), key=lambda s: s.version)
        self._by_version = {
            number: selected
            for number, group in groupby(segments, lambda segment: segment.version)
            if (
                selected := [
                    x for s in group if (x := self._select(s, since, until, labelled)).rows
                ]
            )
        }
        every = [each for selected in self._by_version.values() for each in selected]
        rows = sum(each.rows for each in every)
        self.has_labels = any(each.labelled for each in every)
        self.source = LogSource(since=asked.since, until=asked.until, version=version, rows=rows)

    def tables(
        self, target: str | None, label_map: Mapping[str, Label], for_training: bool
    ) -> dict[str, Table]:
        """By the words that name each in a message. Without `target`, they have no labels."""
        return {
            f"the log of version {version}": self._table(
                version, selected, target, label_map, for_training
            )
            for version, selected in self._by_version.items()
        }

    def _select(self, segment: Segment, since: float, until: float, labelled: bool) -> _Selected:
        codes = segment.codes()
        if labelled:
            codes[codes < 0] = ERASED
        if (segment.oldest < since + 1 or segment.newest >= until - 1) and (codes != ERASED).any():
            layout = self._store.layout(self._model, segment.version)
            table = read_segment(self._store.bucket, segment.blob, layout, ["time"])
            times = _round_to_microseconds(table["time"].to_numpy())
            codes[(times < since) | (times >= until)] = ERASED
        counts = int((codes != ERASED).sum()), int((codes >= 0).sum())
        return _Selected(segment.blob, segment.rows, segment.size, pack_codes(codes), *counts)

    def _table(
        self,
        version: int,
        selected: Sequence[_Selected],
        target: str | None,
        label_map: Mapping[str, Label],
        for_training: bool,
    ) -> Table:
        bucket, layout = self._store.bucket, self._store.layout(self._model, version)
        typed = {f.name: f for f in layout.inputs.features if f.unused_because != "empty"}
        if target in layout.inputs.names:
            detail = f"{quoted(target)} is a feature of version {version}, not its target."
            raise Invalid.at(["target"], "invalid_request", detail)
        columns = [
            _feature_column(typed[name])
            if name in typed
            else _surveyed_column(name, _sample(bucket, layout, selected, position))
            for position, name in enumerate(layout.names)
        ]
        types = {column.name: column.type for column in columns}
        labels = _before_renaming(layout.classes, label_map)
        reader = _Reader(bucket, layout, types, target, labels, for_training)
        digest = hashlib.sha256(repr((selected, target)).encode()).hexdigest()
        return Table(
            columns if target is None else [*columns, _target_column(target, labels)],
            [
                Partition(sum(each.rows for each in group), partial(reader.load, group))
                for group in _groups(selected)
            ],
            f"sha256:{digest}",
            missing_values=layout.inputs.missing_values,
            needed_options=layout.inputs.needed_options,
        )


def _groups(selected: Iterable[_Selected]) -> Iterator[list[_Selected]]:
    group: list[_Selected] = []
    room = PARTITION_BYTES
    for each in selected:
        group.append(each)
        if (room := room - each.size) <= 0:
            yield group
            group, room = [], PARTITION_BYTES
    if group:
        yield group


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


def _sample(
    bucket: Bucket, layout: LogLayout, selected: Sequence[_Selected], position: int
) -> list[Any]:
    """Some values of a column, from the newest segment that has any."""
    for each in reversed(selected):
        cells = read_segment(bucket, each.blob, layout, [cell_column(position)]).column(0)
        if cells.null_count < len(cells):
            return list(map(decode_cell, cells.drop_null().unique()[:_SAMPLED_CELLS].to_pylist()))
    return []


def _surveyed_column(name: str, sample: Sequence[Any]) -> Column:
    """For a column that the version did not read, such as a `group_by` or an `order_by`."""
    texts = list(map(_text, sample))
    kind: ColumnType = "categorical"
    if texts and all(
        isinstance(c, float) or is_number(t) for c, t in zip(sample, texts, strict=True)
    ):
        kind = "numeric"
    elif texts and all(map(_is_date, texts)):
        kind = "date"
    return Column(name=name, type=kind, is_empty=not sample)


def _is_date(text: str) -> bool:
    try:
        dates.microseconds(text)
    except ValueError:
        return False
    return True


def _text(cell: Any) -> str:
    return json.dumps(cell) if isinstance(cell, list | dict) else as_text(cell)


@dataclass(frozen=True)
class _Reader:
    """Pickles, and reads storage by itself."""

    bucket: Bucket
    layout: LogLayout
    types: Mapping[str, ColumnType]
    target: str | None
    labels: Sequence[Label]
    """By the class's position."""
    for_training: bool

    def load(self, group: Sequence[_Selected], names: Sequence[str]) -> pa.Table:
        stored = {name: cell_column(at) for at, name in enumerate(self.layout.names)}
        wanted = list(dict.fromkeys(["time", *(stored[n] for n in names if n != self.target)]))
        parts = [read_segment(self.bucket, each.blob, self.layout, wanted) for each in group]
        table = pa.concat_tables(parts)
        codes = np.concatenate([unpack_codes(each.outcomes, each.stored_rows) for each in group])
        rows = np.flatnonzero(codes != ERASED)
        rows = rows[np.argsort(table["time"].to_numpy()[rows], kind="stable")]
        table, codes = table.take(rows), codes[rows]
        labels = pa.array(self.labels).take(pa.array(codes, mask=codes < 0))
        columns = [labels if n == self.target else self._typed(n, table[stored[n]]) for n in names]
        return pa.table(columns, names=list(names)) if names else table.select([])

    def _typed(self, name: str, cells: pa.ChunkedArray) -> pa.Array:
        if name in self.layout.numeric:
            return pa.array(cells.to_numpy(), from_pandas=True)
        values, positions = casts.distinct(cells)
        convert, converted = self._converter(name), []
        for text in map(_text, map(decode_cell, values.to_pylist())):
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


def _round_to_microseconds(times: Floats) -> Floats:
    """Round as `datetime` does, and so as a lookup shows them. `round(6)` is often one off."""
    fractions, seconds = np.modf(times)
    return np.asarray((seconds * 1e6 + np.rint(fractions * 1e6)) / 1e6)


def _level(schema: Schema, name: str, categories: Sequence[str], text: str) -> str | None:
    """A cell means in retraining what it meant when it was served. An unseen one is a new level."""
    if name not in schema.matchers:
        return None if text in schema.markers else clean_category(text)
    if np.isnan(code := schema.matchers[name].code(text)):
        return None
    return categories[int(code)] if 0 <= code < len(categories) else clean_category(text)
