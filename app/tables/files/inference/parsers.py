"""The second pass: a column's cells as values of its type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import Invalid
from app.core.values import ColumnType, DateOrder, PercentScale, quoted
from app.pipeline.cells import BOOLEANS
from app.tables import dictionaries, vectors
from app.tables.casts import NO_NUMBER
from app.tables.files.inference.cell_kinds import CellKind
from app.tables.files.inference.cleaning import (
    clean_cells,
    is_numeric,
    mask_number_markers,
    stack_columns,
    to_text,
)
from app.tables.files.inference.column_types import ColumnStats
from app.tables.files.inference.conventions import Conventions
from app.tables.files.inference.date_parsing import read_dates, read_serials
from app.tables.files.inference.numbers import read_numbers
from app.tables.files.options import Decimal


@dataclass(frozen=True)
class IntegerParser:
    def parse(self, cells: pa.Array) -> pa.Array:
        return cells.cast(pa.int64())


@dataclass(frozen=True)
class NumberParser:
    decimal: Decimal | None = None
    """None where every number is plain."""
    unit: str | None = None

    def parse(self, cells: pa.Array) -> pa.Array:
        if not is_numeric(cells):
            texts = to_text(cells)
            cells = read_numbers(texts, self.decimal, self.unit) if self.decimal else texts
        numbers = cells.cast(pa.float64(), safe=False)
        finite = pc.is_finite(numbers)
        return pc.if_else(finite, numbers, None) if finite.false_count else numbers


@dataclass(frozen=True)
class DateParser:
    order: DateOrder
    date_format: str | None

    def parse(self, cells: pa.Array) -> pa.Array:
        if pa.types.is_timestamp(cells.type):
            return cells
        texts = to_text(cells)
        stamps = read_dates(texts, self.order, self.date_format)
        if stamps.null_count == texts.null_count:
            return stamps
        return pc.coalesce(stamps, read_serials(pc.if_else(stamps.is_null(), texts, None)))


@dataclass(frozen=True)
class CategoryParser:
    def parse(self, cells: pa.Array) -> pa.Array:
        """As `clean_category` does, this turns TRUE and True into "true"."""
        texts = to_text(cells)
        lower = pc.ascii_lower(texts)
        return pc.if_else(pc.is_in(lower, pa.array(BOOLEANS)), lower, texts)


@dataclass(frozen=True)
class TextParser:
    def parse(self, cells: pa.Array) -> pa.Array:
        return to_text(cells)


@dataclass(frozen=True)
class VectorParser:
    def parse(self, cells: pa.Array) -> pa.Array:
        texts = to_text(cells)
        return pc.if_else(vectors.are_arrays(texts), texts, None)


ColumnParser = (
    IntegerParser | NumberParser | DateParser | CategoryParser | TextParser | VectorParser
)
"""Reads cleaned cells, and gives null for one that it cannot read."""


def choose_parser(
    name: str, kind: ColumnType, stats: ColumnStats, conventions: Conventions
) -> ColumnParser:
    if kind == "date":
        return DateParser(conventions.date_order(name, stats), conventions.options.date_format)
    if kind == "vector":
        return VectorParser()
    if kind != "numeric":
        return CategoryParser() if kind == "categorical" else TextParser()
    readable = CellKind.NUMBER | CellKind.DATE | CellKind.WORD
    if not stats.count(readable, but_not=CellKind.INTEGER):
        return IntegerParser()
    decimal = conventions.decimal(name, stats)
    if decimal == "." and not stats.count(readable, but_not=CellKind.PLAIN):
        return NumberParser()
    if stats.has_fractions and stats.units["%"]:
        detail = (
            f"Column {quoted(name)} holds both percent cells of a workbook (0.12) and text such as "
            "12%. Save all of them in one way."
        )
        raise Invalid("ambiguous_number", detail)
    return NumberParser(decimal, max(stats.units, key=stats.units.__getitem__, default=None))


def percent_scale(parser: ColumnParser, stats: ColumnStats) -> PercentScale | None:
    if isinstance(parser, NumberParser) and parser.unit == "%":
        return "percent"
    return (
        "fraction"
        if stats.has_fractions and isinstance(parser, IntegerParser | NumberParser)
        else None
    )


class BadCell(NamedTuple):
    """A cell that its column's parser cannot read."""

    row: int
    column: int
    text: str

    def describe(self, name: str, parser: ColumnParser) -> str:
        if isinstance(parser, VectorParser):
            return f"column {quoted(name)}: {quoted(self.text)} is not an array of finite numbers"
        wanted = "a date" if isinstance(parser, DateParser) else "a finite number"
        return f"column {quoted(name)}: {quoted(self.text)} is not {wanted} like the others"


def parse_columns(
    columns: Sequence[pa.Array],
    parsers: Sequence[ColumnParser],
    number_markers: Sequence[str],
    string_markers: Sequence[str],
) -> tuple[list[pa.Array], list[BadCell]]:
    """The typed columns, and in order the first unreadable cell of each row that has one.

    Each list of missing markers applies to its kind of column: numbers and dates, or strings.
    Strings that repeat may come back as a dictionary.
    """
    encoded = {
        at: dictionaries.encode(cells)
        for at, cells in enumerate(columns)
        if dictionaries.is_worth_encoding(cells)
    }
    distinct = [encoded[at].dictionary if at in encoded else x for at, x in enumerate(columns)]
    typed: dict[int, pa.Array] = {}
    unread: dict[int, pa.Array] = {}
    for parser, raw, spans in stack_columns(distinct, parsers):
        is_string = isinstance(parser, CategoryParser | TextParser)
        markers = string_markers if is_string else [*number_markers, *NO_NUMBER]
        cells = clean_cells(raw, markers)
        values = parser.parse(cells)
        present = mask_number_markers(values, markers)
        typed |= {at: present[span] for at, span in spans.items()}
        if values.null_count > cells.null_count:
            lost = to_text(pc.if_else(values.is_null(), cells, None))
            unread |= {at: lost[span] for at, span in spans.items()}
    for at, cells in encoded.items():
        typed[at] = dictionaries.look_up(typed[at], cells.indices)
        if at in unread:
            unread[at] = unread[at].take(cells.indices)
    return [typed[at] for at in range(len(columns))], _first_in_each_row(unread)


def _first_in_each_row(unread: Mapping[int, pa.Array]) -> list[BadCell]:
    """`unread` has, by column, the cells that could not be read, and null for the others."""
    bad_cells: dict[int, BadCell] = {}
    for column, texts in sorted(unread.items()):
        rows = np.flatnonzero(texts.is_valid()).tolist()
        for row, text in zip(rows, texts.drop_null().to_pylist(), strict=True):
            bad_cells.setdefault(row, BadCell(row, column, text))
    return sorted(bad_cells.values())
