"""One sheet of an xlsx workbook, which is read whole."""

from collections.abc import Iterator
from functools import partial
from typing import IO

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.limits import Limits
from app.tables.files.cleaning import written
from app.tables.files.grid import squared
from app.tables.files.header import SAMPLE_ROWS, find_header
from app.tables.files.names import enforce_width, name_columns
from app.tables.files.numerals import LIKE_THOUSANDS, unmistakable
from app.tables.files.options import ReadOptions
from app.tables.files.payload import damaged, rewound
from app.tables.files.profile import Layout
from app.tables.files.records import Record
from app.tables.files.sheets import choose_sheet
from app.tables.files.source import Block, Source, block_bytes

_AS_A_NUMBER_PRINTS = r"^-?(0|[1-9]\d{0,14})(\.\d*[1-9])?$"
_DATE_PADDING = r"^1899-12-31 (\d\d:\d\d:\d\d)$|^(\d{4}-\d\d-\d\d) 00:00:00$"


def open_workbook(file: IO[bytes], options: ReadOptions, limits: Limits) -> Source:
    try:
        with rewound(file) as raw:
            workbook = fastexcel.read_excel(raw.read())
        sheet, warnings = choose_sheet(workbook, options.sheet)
        texts, numbers = _cells(workbook, sheet, limits)
    except fastexcel.FastExcelError:
        raise damaged("xlsx") from None
    top = [cells[: SAMPLE_ROWS + (options.header_row or 0)].fill_null("") for cells in texts]
    rows = zip(*(cells.to_pylist() for cells in top), strict=True)
    sample = [Record(line, list(row)) for line, row in enumerate(rows, 1)]
    header = find_header(sample, options.header_row)
    naming = name_columns(header.names, limits)
    height, step = len(texts[0]), block_bytes(len(texts)) // (8 * len(texts))

    def blocks() -> Iterator[Block]:
        for start in range(header.line, height, step):
            rows = slice(start, min(height, start + step))
            columns = [_typed(t[rows], n[rows]) for t, n in zip(texts, numbers, strict=True)]
            block = Block(columns, np.arange(rows.start, rows.stop) + 1, rows.stop / height)
            yield squared(block, header.names).select(naming.positions)

    layout = Layout(format="xlsx", sheet=sheet, header_row=header.line)
    return Source(naming.names, layout, blocks, warnings + header.warnings + naming.warnings)


def _cells(
    workbook: fastexcel.ExcelReader, name: str, limits: Limits
) -> tuple[list[pa.Array], list[pa.Array]]:
    """Each column as text, and its numbers. Both, because fastexcel's text has 9 decimals."""
    load = partial(workbook.load_sheet, name, header_row=None, skip_rows=0)
    sheet = load(dtypes="string")
    enforce_width(sheet.width, limits)
    printed = sheet.to_arrow().columns
    floats = load(dtypes="float").to_arrow().columns
    if any(pc.match_substring_regex(text, LIKE_THOUSANDS).true_count for text in printed):
        # The text 1.234 is a float too, though it may mean a thousand; but it is no boolean.
        stored = zip(load(dtypes="boolean").to_arrow().columns, floats, strict=True)
        floats = [pc.if_else(truth.is_valid(), number, None) for truth, number in stored]
    texts, numbers = [], []
    for text, number in zip(printed, floats, strict=True):
        # As floats, TRUE is 1 and the text 007 is 7.
        exact = pc.if_else(pc.match_substring_regex(text, _AS_A_NUMBER_PRINTS), number, None)
        unpadded = pc.replace_substring_regex(text, _DATE_PADDING, r"\1\2")
        texts.append(pc.coalesce(written(exact), unpadded))
        numbers.append(exact)
    return texts, numbers


def _typed(texts: pa.Array, numbers: pa.Array) -> pa.Array:
    if numbers.null_count > texts.null_count:
        return pc.if_else(numbers.is_valid(), unmistakable(texts), texts)
    is_whole = pc.all(pc.equal(pc.floor(numbers), numbers), min_count=0).as_py()
    return numbers.cast(pa.int64()) if is_whole else numbers
