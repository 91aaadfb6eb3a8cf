"""Decode JSON rows straight into a batch, with msgspec types made for one version.

This is only a fast path, and it rejects nothing. Rows that it declines are validated by Pydantic.
"""

import math
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import lru_cache, partial, reduce
from itertools import chain, cycle
from operator import iadd, itemgetter
from types import GenericAlias
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import astuple

from app.compute.arrays import Floats, any_true
from app.core.errors import Invalid
from app.core.values import Cell
from app.pipeline.batch import UNSEEN, Batch
from app.pipeline.cells import is_number
from app.pipeline.rows import RawRows, RowFormat, RowValidator, days_or_none
from app.pipeline.schema import Distinct, Feature, Schema, unseen_examples
from app.serving.number_arrays import PLACEHOLDER

MAX_COLUMNS = 500
"""msgspec compares a key with each name in turn, which is slow for wide rows in another order."""
MAX_MEMBERS = 20
MAX_LITERALS = 200
MANY_ROWS = 200
"""From here on, it pays to read rows by column, and to build new decoders for an unseen level."""

_UNSEEN = np.array(float(UNSEEN))
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_PLACEHOLDER = msgspec.Raw(msgspec.json.encode(PLACEHOLDER))
_OBJECTS = re.compile(rb"\[\s*\{")


class SplitBody(msgspec.Struct):
    rows: msgspec.Raw
    has_objects: bool
    envelope: bytes
    """The body, with the placeholder in place of the rows."""


def split_body(body: bytes, key: str) -> SplitBody | None:
    try:
        members = _MEMBERS.decode(body)
        rows, members[key] = members[key], _PLACEHOLDER
    except (ValueError, KeyError, RecursionError):
        return None
    if len(members) > MAX_MEMBERS:
        return None
    return SplitBody(rows, bool(_OBJECTS.match(rows)), msgspec.json.encode(members))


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
    usual: Any
    """The same, with a category's strings limited to its levels."""
    values: dict[Cell, float]
    gather: Callable[[list[Cell]], Any] = list
    """Makes a column for `Schema.batch` of many cells."""
    required: bool = False


_UNUSED = _Values(lambda _: math.nan)


class RowDecoder:
    """For the rows of one format: all objects, or all arrays."""

    def __init__(self, schema: Schema, columns: Sequence[_Column], objects: bool) -> None:
        self._schema, self.names = schema, [column.name for column in columns]
        positions = [self.names.index(name) for name in schema.names]
        self._values = [columns[position].values for position in positions]
        # For a single position, `itemgetter` would give a cell and no tuple.
        run = slice(positions[0], positions[0] + len(positions))
        self._features: Callable[[Any], Any] = (
            itemgetter(run) if self.names[run] == schema.names else itemgetter(*positions)
        )
        self._objects = objects
        self._has_only_scalars = not (schema.vocabularies or schema.vector_columns)
        self._may_be_sparse = objects and 4 * sum(c.required for c in columns) < len(columns)
        self._build_decoders(columns)

    def _build_decoders(self, columns: Sequence[_Column]) -> None:
        """A known level is decoded without making a string. Any other needs the second decoder."""
        attempts = dict.fromkeys([(*(c.usual for c in columns),), (*(c.cell for c in columns),)])
        self._decoders = [_decoder(columns, cells, self._objects) for cells in attempts]
        self._columns = columns

    def decode(self, text: msgspec.Raw) -> list[Any] | None:
        """The rows, for `read`."""
        # A row takes memory for the keys that it omits too, and the limits are not yet checked.
        if self._may_be_sparse and bytes(text).count(b"{") * len(self.names) > len(text):
            return None
        for decoder in self._decoders:
            try:
                rows: list[Any] = decoder.decode(text)
            except ValueError:
                continue
            return rows
        return None

    def read(self, rows: list[Any]) -> tuple[Batch, RawRows] | None:
        tuples = [*map(astuple, rows)] if self._objects else rows
        is_small = len(rows) < MANY_ROWS and self._has_only_scalars
        try:
            batch = self._by_cell(tuples) if is_small else self._by_column(tuples)
        except ValueError:  # A text that is no date.
            return None
        if self._schema.find_refused(batch) is not None:
            return None
        return batch, RawRows(tuples, self.names)

    def _by_cell(self, rows: list[tuple[Cell, ...]]) -> Batch:
        """One pass over all the cells, whose fixed cost is small."""
        cells = chain.from_iterable(map(self._features, rows))
        found = map(dict.__getitem__, cycle(self._values), cells)
        values = np.fromiter(found, np.float64, len(rows) * len(self._values))
        values = values.reshape(len(rows), -1)
        unseen = dict(self._find_unseen(rows, values)) if any_true(values == _UNSEEN) else {}
        return Batch(values, None, unseen)

    def _by_column(self, rows: list[tuple[Cell, ...]]) -> Batch:
        """Works out each distinct category or date once."""
        cells: list[Cell] = reduce(iadd, rows, [])
        width = len(self.names)
        sent = {c.name: c.gather(cells[at::width]) for at, c in enumerate(self._columns)}
        features = [sent[name] for name in self._schema.names]
        for at, feature in enumerate(self._schema.features):
            if feature.cell_type == "date":
                days = [self._values[at][text] for text in features[at].cells]
                features[at] = np.array(days, np.float64)[features[at].positions]
        batch = self._schema.batch(features)
        if len(rows) >= MANY_ROWS:
            self._allow_unseen_levels([name for name, cells in batch.unseen.items() if cells])
        return batch

    def _allow_unseen_levels(self, names: Container[str]) -> None:
        """A new level tends to come again, so from now on its column takes any string at once."""
        columns = [c._replace(usual=c.cell) if c.name in names else c for c in self._columns]
        if columns != self._columns:
            self._build_decoders(columns)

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
        applies = len(schema.names) <= MAX_COLUMNS
        features = [_column(schema, feature) for feature in schema.features] if applies else None
        self._decoder = lru_cache(maxsize=4)(partial(_build_decoder, rows, features))

    def get(self, form: RowFormat, objects: bool) -> RowDecoder | None:
        """Return None if such rows are left to Pydantic."""
        if form.columns is not None and not self._rows.is_worth_keeping(form):
            return None
        return self._decoder(form, objects)


def _build_decoder(
    rows: RowValidator, features: list[_Column] | None, form: RowFormat, objects: bool
) -> RowDecoder | None:
    schema = rows.schema
    names = schema.names + schema.ignored if objects else form.columns or schema.names
    if features is None or len(names) > MAX_COLUMNS or not set(names) >= set(schema.names):
        return None
    columns = {name: _Column(name, Cell, Cell, _UNUSED) for name in names}
    for feature, column in zip(schema.features, features, strict=True):
        columns[feature.name] = column._replace(required=rows.requires(feature, form))
    try:
        if form.columns is not None:
            rows.check_columns(form.columns, form)
        return RowDecoder(schema, list(columns.values()), objects)
    except (Invalid, ValueError):  # msgspec refuses a name that JSON must escape.
        return None


def _decoder(
    columns: Sequence[_Column], cells: tuple[Any, ...], objects: bool
) -> "msgspec.json.Decoder[Any]":
    if not objects:
        return msgspec.json.Decoder(GenericAlias(list, GenericAlias(tuple, cells)))
    names = {f"f{at}": column.name for at, column in enumerate(columns)}
    defaults = [msgspec.NODEFAULT if column.required else None for column in columns]
    fields = zip(names, cells, defaults, strict=True)
    row = msgspec.defstruct(
        "Row", fields, rename=names, kw_only=True, forbid_unknown_fields=True, gc=False
    )
    return msgspec.json.Decoder(GenericAlias(list, row))


def _column(schema: Schema, feature: Feature) -> _Column:
    """A null where the model refuses one is found later, with the missing markers."""
    name, kind = feature.name, feature.cell_type
    if kind == "numeric" and name == schema.id_column:  # A float would round a long id.
        return _Column(name, int | float | None, int | float | None, _UNUSED)
    if kind == "numeric":
        missing = _Numbers(dict.fromkeys([None, *schema.markers.numbers], math.nan))
        return _Column(
            name, float | None, float | None, missing, partial(np.array, dtype=np.float64)
        )
    if kind == "date":
        days = _Values(partial(days_or_none, schema.markers))
        return _Column(name, str | None, str | None, days, Distinct.of)
    if not feature.used:
        cell = {"categorical": Cell, "text": str | None, "vector": None}[kind]
        return _Column(name, cell, cell, _UNUSED)
    if kind in ("text", "vector"):
        sized = msgspec.Meta(min_length=feature.length, max_length=feature.length)
        whole: Any = (str if kind == "text" else Annotated[list[float], sized]) | None
        return _Column(name, whole, whole, _UNUSED)
    levels = [*(feature.categories or ()), *schema.pooled.get(name, ())]
    # To a dict, true is 1, so a column takes either booleans or numbers here. A request that
    # has the other kind takes the general path.
    others: Any = int | float | None
    scalars = [int(level) for level in levels if level.isdecimal() and len(level) < 16]
    if schema.matchers[name].code(True) >= 0 and not any(map(is_number, levels)):
        others, scalars = bool | None, [True, False]
    texts = (*levels, *schema.markers.texts)
    known: Any = Literal[texts] if len(texts) <= MAX_LITERALS else str
    codes = _Values(schema.matchers[name].code, [*texts, *scalars])
    return _Column(name, str | others, known | others, codes, Distinct.of)
