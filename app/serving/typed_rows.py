"""Decode JSON rows straight into a batch, with msgspec types made for one version.

This is only a fast path, and it rejects nothing. Rows that it declines are validated by Pydantic.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, cycle
from types import GenericAlias
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import astuple

from app.classifiers.arrays import Floats
from app.errors import Invalid
from app.pipeline.batch import UNSEEN, Batch
from app.pipeline.cells import BOOLEANS, clean_category
from app.pipeline.rows import RowFormat, RowValidator, days_or_none
from app.pipeline.schema import Feature, Schema, unseen_examples
from app.serving.number_arrays import PLACEHOLDER
from app.values import Cell

MAX_COLUMNS = 500
"""msgspec compares a key with each name in turn, which is slow for wide rows in another order."""
MAX_MEMBERS = 20

_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_PLACEHOLDER = msgspec.Raw(msgspec.json.encode(PLACEHOLDER))
_OBJECTS = re.compile(rb"\[\s*\{")


class SplitBody(NamedTuple):
    rows: msgspec.Raw
    max_objects: int
    """At least the number of rows if they are objects, and 0 if they are arrays."""
    envelope: bytes
    """The body, with the placeholder in place of the rows."""


def split_body(body: bytes, key: str) -> SplitBody | None:
    try:
        members = _MEMBERS.decode(body)
        rows, members[key] = members[key], _PLACEHOLDER
    except (msgspec.DecodeError, ValueError, KeyError, RecursionError):
        return None
    if len(members) > MAX_MEMBERS:
        return None
    max_objects = body.count(b"{") - 1 if _OBJECTS.match(rows) else 0
    return SplitBody(rows, max_objects, msgspec.json.encode(members))


class _Values(dict[Cell, float]):
    """The value of each usual cell of a column. Any other is worked out when it is met."""

    def __init__(self, value_of: Callable[[Any], Any], usual: Iterable[Cell] = ()) -> None:
        super().__init__({None: math.nan} | {cell: value_of(cell) for cell in usual})
        self._value_of = value_of

    def __missing__(self, cell: Cell) -> Any:
        return self._value_of(cell)


class _Numbers(dict[Cell, float]):
    """Holds the cells that are missing. Any other is its own value, found without Python code."""

    __missing__ = float


class _Column(NamedTuple):
    name: str
    cell: Any
    """The type of its cells."""
    values: dict[Cell, float]
    required: bool


_Cells = tuple[Any, dict[Cell, float]]
"""The type of a feature's cells, and their values."""

_UNUSED = _Values(lambda _: math.nan)


class RowDecoder:
    """For the rows of one format: all objects, or all arrays."""

    def __init__(self, schema: Schema, columns: Sequence[_Column], objects: bool) -> None:
        self._schema, self.names = schema, [column.name for column in columns]
        self._values = [column.values for column in columns]
        positions = [self.names.index(name) for name in schema.names]
        self._positions = None if positions == list(range(len(columns))) else np.array(positions)
        self._objects, self._has_categories = objects, bool(schema.matchers)
        row = _struct(columns) if objects else GenericAlias(tuple, (*(c.cell for c in columns),))
        self._decoder: Any = msgspec.json.Decoder(GenericAlias(list, row))

    def decode(self, body: SplitBody) -> list[tuple[Cell, ...]] | None:
        # A row takes memory for the keys that it omits too, and the limits are not yet checked.
        if body.max_objects * len(self.names) > len(body.rows):
            return None
        try:
            rows = self._decoder.decode(body.rows)
        except (msgspec.DecodeError, ValueError):
            return None
        return list(map(astuple, rows)) if self._objects else rows

    def batch(self, rows: list[tuple[Cell, ...]]) -> Batch | None:
        found = map(dict.__getitem__, cycle(self._values), chain.from_iterable(rows))
        try:
            values = np.fromiter(found, np.float64, len(rows) * len(self._values))
        except ValueError:  # A text that is no date.
            return None
        values = values.reshape(len(rows), -1)
        if self._positions is not None:
            values = values.take(self._positions, 1)
        if self._schema.refuses_missing and np.isnan(values[:, self._schema.used]).any():
            return None
        may_be_unseen = self._has_categories and np.count_nonzero(values == float(UNSEEN))
        unseen = dict(self._find_unseen(rows, values)) if may_be_unseen else {}
        return Batch(values, unseen=unseen)

    def _find_unseen(
        self, rows: Sequence[Sequence[Cell]], values: Floats
    ) -> Iterator[tuple[str, list[Cell]]]:
        unseen = values == UNSEEN
        for position in np.flatnonzero(unseen.any(axis=0)).tolist():
            if (name := self._schema.names[position]) in self._schema.matchers:
                column = self.names.index(name)
                cells = (rows[row][column] for row in np.flatnonzero(unseen[:, position]).tolist())
                yield name, unseen_examples(cells)


class RowDecoders:
    """One version's decoders, which share their tables of values."""

    def __init__(self, rows: RowValidator) -> None:
        schema, self._rows = rows.schema, rows
        applies = not schema.vocabularies and schema.width == len(schema.names) <= MAX_COLUMNS
        cells = [_cells_of(schema, feature) for feature in schema.features] if applies else None
        self._decoder = lru_cache(maxsize=4)(partial(_build_decoder, rows, cells))

    def get(self, form: RowFormat, objects: bool) -> RowDecoder | None:
        """Return None if such rows are left to Pydantic, as those with text or vectors are."""
        if form.columns is not None and not self._rows.is_worth_keeping(form):
            return None
        return self._decoder(form, objects)


def _build_decoder(
    rows: RowValidator, cells: list[_Cells] | None, form: RowFormat, objects: bool
) -> RowDecoder | None:
    schema = rows.schema
    names = schema.names + schema.ignored if objects else form.columns or schema.names
    if cells is None or len(names) > MAX_COLUMNS or not set(names) >= set(schema.names):
        return None
    columns = {name: _Column(name, Cell, _UNUSED, required=False) for name in names}
    for feature, (cell, values) in zip(schema.features, cells, strict=True):
        cell = cell if feature.used and schema.refuses_missing else cell | None
        columns[feature.name] = _Column(feature.name, cell, values, rows.requires(feature, form))
    try:
        if form.columns is not None:
            rows.check_columns(form.columns, form)
        return RowDecoder(schema, list(columns.values()), objects)
    except (Invalid, ValueError):  # msgspec refuses a name that JSON must escape.
        return None


def _struct(columns: Sequence[_Column]) -> type:
    fields: list[Any] = [
        (f"f{at}", column.cell, msgspec.NODEFAULT if column.required else None)
        for at, column in enumerate(columns)
    ]
    names = {f"f{at}": column.name for at, column in enumerate(columns)}
    return msgspec.defstruct(
        "Row", fields, rename=names, kw_only=True, forbid_unknown_fields=True, gc=False
    )


def _cells_of(schema: Schema, feature: Feature) -> _Cells:
    if feature.type == "date" and feature.unused_because != "empty":
        return str, _Values(lambda text: days_or_none(schema.markers, text))
    if feature.type == "numeric" and feature.unused_because != "empty":
        return float, _Numbers(dict.fromkeys([None, *schema.markers.numbers], math.nan))
    if not feature.used:
        return (Cell if feature.type == "categorical" else str), _UNUSED
    levels = [*(feature.categories or ()), *schema.pooled.get(feature.name, ())]
    code, texts = schema.matchers[feature.name].code, [*levels, *schema.markers.texts]
    # To a dict, true is 1, so a column takes either booleans or numbers here.
    if any(clean_category(level) in BOOLEANS for level in levels):
        return str | bool, _Values(code, [*texts, True, False])
    integers = [int(level) for level in levels if level.isdecimal() and len(level) < 16]
    return str | int | float, _Values(code, [*texts, *integers])
