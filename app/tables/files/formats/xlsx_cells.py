"""The cells of one sheet, as the person who looks at it understands them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastexcel import ExcelReader
from numpy.typing import NDArray

from app.config.limits import Limits
from app.core.errors import Invalid
from app.tables.files.formats.header import enforce_width
from app.tables.files.formats.streams import damaged_error
from app.tables.files.formats.xlsx_parts import SheetFormats
from app.tables.files.inference.cleaning import to_text
from app.tables.files.inference.numbers import disambiguate

_AS_A_NUMBER_PRINTS = r"^-?(0|[1-9]\d{0,14})(\.\d*[1-9])?$"
# fastexcel prints a time of day on day zero of the workbook's calendar, and a date with midnight.
_DATE_PADDING = r"^{day_zero} (\d\d:\d\d:\d\d(?:\.\d+)?)$|^(\d{{4}}-\d\d-\d\d) 00:00:00$"


@dataclass(frozen=True)
class SheetCells:
    """Whole columns, from the sheet's first row. Rows and columns count from 0."""

    texts: Sequence[pa.Array]
    """Every cell, as text."""
    numbers: Sequence[pa.Array]
    """The cells that are stored as numbers, and null for the others."""
    formats: SheetFormats

    @classmethod
    def read(cls, workbook: ExcelReader, content: bytes, name: str, limits: Limits) -> Self:
        load = partial(workbook.load_sheet, name, header_row=None, skip_rows=0)
        sheet = load(dtypes="string")
        enforce_width(sheet.width, limits)
        if not sheet.width:
            raise Invalid("empty_file", "The sheet is empty. Export it again.")
        printed, left = sheet.to_arrow().columns, sheet.selected_columns[0].absolute_index
        del sheet  # its cells take several times the memory of the columns
        try:
            formats = SheetFormats.read(content, name, left)
        except (KeyError, ParseError):
            raise damaged_error("xlsx") from None
        # fastexcel's text keeps only 9 decimals, so the numbers are loaded as well. Text such as
        # 10115 or 1.234 loads as a float too, but only a stored number also loads as a boolean.
        floats = load(dtypes="float").to_arrow().columns
        truths = load(dtypes="boolean").to_arrow().columns
        elapsed = load(dtypes="duration").to_arrow().columns if formats.durations else []
        day_zero = "1904-01-01" if formats.counts_from_1904 else "1899-12-31"
        padding = _DATE_PADDING.format(day_zero=day_zero)
        texts, numbers = [], []
        for at, text in enumerate(printed):
            prints_as_number = pc.match_substring_regex(text, _AS_A_NUMBER_PRINTS)  # TRUE does not
            number = pc.if_else(pc.and_(truths[at].is_valid(), prints_as_number), floats[at], None)
            if at in formats.durations:
                number = pc.coalesce(_seconds(elapsed[at], formats.durations[at]), number)
            text = pc.coalesce(to_text(number), pc.replace_substring_regex(text, padding, r"\1\2"))
            for digits, columns in formats.padded.items():
                if at in columns:
                    text, number = _pad_with_zeros(text, number, columns[at], digits)
            texts.append(text)
            numbers.append(number)
        return cls(texts, numbers, formats)

    def with_merges_filled(self, first_row: int) -> Self:
        """From this row on, a cell that is merged downwards gives its value to each of its rows."""
        texts, numbers = list(self.texts), list(self.numbers)
        sources: dict[int, NDArray[np.intp]] = defaultdict(partial(np.arange, len(texts[0])))
        for rows, columns in self.formats.merges:
            if rows.start >= first_row and len(rows) > 1 and 0 <= columns.start < len(texts):
                sources[columns.start][rows.start : rows.stop] = rows.start
        for at, source in sources.items():
            texts[at], numbers[at] = texts[at].take(source), numbers[at].take(source)
        return replace(self, texts=texts, numbers=numbers)

    def take(self, column: int, rows: NDArray[np.int64]) -> pa.Array:
        """The cells on these rows: as numbers if all of them are, and otherwise as text."""
        texts, numbers = self.texts[column].take(rows), self.numbers[column].take(rows)
        if numbers.null_count > texts.null_count:
            return pc.if_else(numbers.is_valid(), disambiguate(texts), texts)
        is_whole = pc.all(pc.equal(pc.floor(numbers), numbers), min_count=0).as_py()
        return numbers.cast(pa.int64()) if is_whole else numbers

    def are_percentages(self, column: int) -> bool:
        """Whether most of the column's numbers are shown as percentages."""
        filled = np.flatnonzero(np.asarray(self.numbers[column].is_valid()))
        shown = self.formats.percentages.get(column, [])
        return bool(2 * np.isin(filled, shown).sum() > len(filled))

    def are_strings(self, column: int, first_row: int) -> bool:
        """Whether nearly all numbers are stored as text. A retyped one, or a total, may not be."""
        texts, numbers = self.texts[column][first_row:], self.numbers[column][first_row:]
        stored = len(numbers) - numbers.null_count
        if 10 * stored >= len(texts):
            return False
        return bool(10 * stored < pc.match_substring_regex(texts, r"\d").true_count)


def _on_rows(cells: pa.Array, rows: Sequence[int]) -> NDArray[np.bool_]:
    return np.isin(np.arange(len(cells)), rows)


def _seconds(durations: pa.Array, rows: Sequence[int]) -> pa.Array:
    """The durations on these rows in seconds, and null on the other rows."""
    seconds = pc.divide(durations.cast(pa.duration("ms")).cast(pa.int64()), 1e3)
    return pc.if_else(_on_rows(durations, rows), seconds, None)


def _pad_with_zeros(
    texts: pa.Array, numbers: pa.Array, rows: Sequence[int], digits: int
) -> tuple[pa.Array, pa.Array]:
    """The number 1067 in the format 00000 is the text 01067, as in the sheet's CSV export."""
    is_code = pc.and_(_on_rows(texts, rows), pc.ascii_is_decimal(texts).fill_null(False))
    padded = pc.if_else(is_code, pc.utf8_lpad(texts, digits, "0"), texts)
    return padded, pc.if_else(is_code, None, numbers)
