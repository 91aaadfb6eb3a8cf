"""A stored table's rows under a model's column types, where one bad row does not lose the rest."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.pipeline import dates
from app.tables import cells
from app.tables.files.forms import PLACEHOLDERS
from app.tables.files.names import find_columns
from app.tables.files.scan import Rows
from app.tables.table import Column, Partition, Table
from app.values import ColumnType, quoted


def row_loaders(
    table: Table, types: Mapping[str, ColumnType], keep: Sequence[str], most_rows: int
) -> list[Callable[[], Rows]]:
    """Loaders, which pickle, of at most `most_rows` rows each."""
    names = [column.name for column in table.columns]

    def found(wanted: Sequence[str], purpose: str) -> dict[str, Column]:
        positions = find_columns(dict.fromkeys(wanted), names, purpose)
        return {name: table.columns[at] for name, at in zip(wanted, positions, strict=True)}

    view = _View(types, found(list(types), "which the model needs"), found(keep, "named in `keep`"))
    loaders: list[Callable[[], Rows]] = []
    before = 0
    for partition in table.partitions:
        for start in range(0, partition.rows, most_rows):
            loaders.append(partial(view.load, partition, slice(start, start + most_rows), before))
        before += partition.rows
    return loaders


@dataclass(frozen=True)
class _View:
    types: Mapping[str, ColumnType]
    features: Mapping[str, Column]
    """By the model's name for each, which may differ in letter case."""
    keep: Mapping[str, Column]

    def load(self, partition: Partition, span: slice, before: int) -> Rows:
        names = list({column.name for column in [*self.features.values(), *self.keep.values()]})
        stored = dict(zip(names, partition.load(names)[span].columns, strict=True))
        errors: list[str | None] = [None] * len(stored[names[0]])
        values = {}
        for name, column in self.features.items():
            values[name], misfits = _retyped(stored[column.name], column, self.types[name])
            for row, fault in misfits.items():
                place = f"row {before + span.start + row + 1}, column {quoted(column.name)}"
                errors[row] = errors[row] or f"In {place}: {fault}."
        kept = {name: _written(stored[column.name], column) for name, column in self.keep.items()}
        return Rows(pa.table(values), pa.table(kept), pa.array(errors, pa.string()))


def _written(stored: pa.ChunkedArray, column: Column) -> pa.Array:
    texts, spellings = cells.strings(stored), column.spellings or {}
    return pa.array([text and spellings.get(text, text) for text in texts], pa.string())


def _retyped(
    stored: pa.ChunkedArray, column: Column, wanted: ColumnType
) -> tuple[pa.ChunkedArray | pa.Array, dict[int, str]]:
    """The cells as `wanted`, and by row what is wrong with those that are no such thing."""
    if column.type == wanted or wanted not in _PARSERS:
        return stored, {}
    parse, kind, noun = _PARSERS[wanted]
    values, positions = cells.distinct(stored)
    texts = cells.texts(values)
    parsed = [_attempt(parse, text) for text in texts]
    bad = [at for at, text in enumerate(texts) if parsed[at] is None and text not in PLACEHOLDERS]
    rows = np.flatnonzero(np.isin(positions, bad)).tolist()
    misfits = {row: f"{quoted(texts[positions[row]])} is not {noun}" for row in rows}
    return pc.take(pa.array(parsed, kind), pa.array(positions, mask=positions < 0)), misfits


def _attempt(parse: Callable[[str], float], text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if math.isfinite(value := parse(text)):
            return value
    return None


_PARSERS: dict[ColumnType, tuple[Callable[[str], float], pa.DataType, str]] = {
    "numeric": (float, pa.float64(), "a finite number"),
    "date": (dates.microseconds, pa.timestamp("us"), "an ISO 8601 date"),
}
