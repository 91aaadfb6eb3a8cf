"""The second pass: a column's cells as values of its type."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.errors import Invalid
from app.pipeline.cells import BOOLEANS
from app.tables.cells import NO_NUMBER
from app.tables.files.cleaning import cleaned, without_number_markers, written
from app.tables.files.conventions import Conventions
from app.tables.files.datelines import read_dates, read_serials
from app.tables.files.forms import Form
from app.tables.files.numerals import read_numbers
from app.tables.files.options import Decimal
from app.tables.files.stacks import stacks
from app.tables.files.survey import Tally
from app.values import ColumnType, DateOrder, PercentScale, quoted


@dataclass(frozen=True)
class Integers:
    def read(self, cells: pa.Array) -> pa.Array:
        return cells.cast(pa.int64())


@dataclass(frozen=True)
class Numbers:
    decimal: Decimal | None = None
    """None where every number is plain."""
    unit: str | None = None

    def read(self, cells: pa.Array) -> pa.Array:
        if self.decimal and pa.types.is_string(cells.type):
            cells = read_numbers(cells, self.decimal, self.unit)
        numbers = cells.cast(pa.float64(), safe=False)
        finite = pc.is_finite(numbers)
        return pc.if_else(finite, numbers, None) if finite.false_count else numbers


@dataclass(frozen=True)
class Dates:
    order: DateOrder
    date_format: str | None

    def read(self, cells: pa.Array) -> pa.Array:
        texts = written(cells)
        stamps = read_dates(texts, self.order, self.date_format)
        if stamps.null_count == texts.null_count:
            return stamps
        return pc.coalesce(stamps, read_serials(pc.if_else(stamps.is_null(), texts, None)))


@dataclass(frozen=True)
class Categories:
    def read(self, cells: pa.Array) -> pa.Array:
        """As `clean_category` does, this turns TRUE and True into "true"."""
        texts = written(cells)
        lower = pc.ascii_lower(texts)
        return pc.if_else(pc.is_in(lower, pa.array(BOOLEANS)), lower, texts)


@dataclass(frozen=True)
class Texts:
    def read(self, cells: pa.Array) -> pa.Array:
        return written(cells)


ColumnReader = Integers | Numbers | Dates | Categories | Texts
"""Reads cleaned cells, and gives null for one that it cannot read."""


def reader_for(name: str, kind: ColumnType, tally: Tally, conventions: Conventions) -> ColumnReader:
    if kind == "date":
        return Dates(conventions.date_order(name, tally), conventions.options.date_format)
    if kind != "numeric":
        return Categories() if kind == "categorical" else Texts()
    readable = Form.NUMBER | Form.DATE | Form.WORD
    if not tally.count(readable, but_not=Form.INTEGER):
        return Integers()
    decimal = conventions.decimal(name, tally)
    if decimal == "." and not tally.count(readable, but_not=Form.PLAIN):
        return Numbers()
    if tally.has_fractions and tally.units["%"]:
        detail = (
            f"Column {quoted(name)} holds both percent cells of a workbook (0.12) and text such as "
            "12%. Save all of them in one way."
        )
        raise Invalid("ambiguous_number", detail)
    return Numbers(decimal, max(tally.units, key=tally.units.__getitem__, default=None))


def percent_scale(reader: ColumnReader, tally: Tally) -> PercentScale | None:
    if isinstance(reader, Numbers) and reader.unit == "%":
        return "percent"
    return "fraction" if tally.has_fractions and isinstance(reader, Integers | Numbers) else None


class Misfit(NamedTuple):
    """A cell that its column's reader cannot read."""

    row: int
    column: int
    text: str

    def describe(self, name: str, reader: ColumnReader) -> str:
        wanted = "a date" if isinstance(reader, Dates) else "a finite number"
        return f"column {quoted(name)}: {quoted(self.text)} is not {wanted} like the others"


def read_columns(
    columns: Sequence[pa.Array],
    readers: Sequence[ColumnReader],
    number_markers: Sequence[str],
    string_markers: Sequence[str],
) -> tuple[list[pa.Array], list[Misfit]]:
    """The typed columns, and in order the first unreadable cell of each row that has one.

    Each list of missing markers applies to its kind of column: numbers and dates, or strings.
    """
    typed: dict[int, pa.Array] = {}
    misfits: dict[int, Misfit] = {}
    for reader, raw, spans in stacks(columns, readers):
        is_string = isinstance(reader, Categories | Texts)
        markers = string_markers if is_string else [*number_markers, *NO_NUMBER]
        cells = cleaned(raw, markers)
        values = reader.read(cells)
        present = without_number_markers(values, markers)
        typed |= {position: present[span] for position, span in spans.items()}
        if values.null_count > cells.null_count:
            misfits = _misfits(cells, values, list(spans)) | misfits
    return [typed[position] for position in range(len(columns))], sorted(misfits.values())


def _misfits(cells: pa.Array, values: pa.Array, positions: Sequence[int]) -> dict[int, Misfit]:
    lost = np.asarray(pc.and_(cells.is_valid(), values.is_null())).reshape(len(positions), -1)
    rows = np.flatnonzero(lost.any(axis=0))
    firsts = lost.argmax(axis=0)[rows]
    texts = written(cells.take(firsts * lost.shape[1] + rows)).to_pylist()
    found = zip(rows.tolist(), firsts.tolist(), texts, strict=True)
    return {row: Misfit(row, positions[first], text) for row, first, text in found}
