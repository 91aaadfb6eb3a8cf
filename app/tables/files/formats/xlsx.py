"""Excel workbooks: choosing the sheet that holds the table, and reading it whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import IO
from xml.etree.ElementTree import ParseError

import fastexcel
import numpy as np
from fastexcel import ExcelReader

from app.config.limits import Limits
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import listed, quoted
from app.tables.files.formats.header import SAMPLE_ROWS, name_columns
from app.tables.files.formats.rows import table_rows
from app.tables.files.formats.streams import damaged_error, reopen
from app.tables.files.formats.xlsx_cells import SheetCells
from app.tables.files.formats.xlsx_header import find_sheet_header
from app.tables.files.formats.xlsx_package import with_usual_layout
from app.tables.files.formats.xlsx_parts import far_corner, with_known_errors
from app.tables.files.options import ReadOptions
from app.tables.files.profile import Layout
from app.tables.files.source import FileSource, RawBlock, block_bytes

BYTES_PER_CELL = 64


def open_workbook(file: IO[bytes], options: ReadOptions, limits: Limits) -> FileSource:
    with reopen(file) as raw:
        content = raw.read()
    try:
        content = with_usual_layout(content)
    except (LookupError, ValueError, ParseError):
        raise damaged_error("xlsx") from None
    try:
        try:
            return _open(content, options, limits)
        except fastexcel.CalamineError as error:
            if "Unsupported cell error" not in str(error):
                raise
            return _open(with_known_errors(content), options, limits)
    except fastexcel.FastExcelError:
        raise damaged_error("xlsx") from None


def _open(content: bytes, options: ReadOptions, limits: Limits) -> FileSource:
    workbook = fastexcel.read_excel(content)
    check = cache(partial(_check_area, content, limits))
    sheet, warnings = choose_sheet(workbook, options.sheet, check)
    check(sheet)
    cells = SheetCells.read(workbook, content, sheet, limits)
    top = [texts[: SAMPLE_ROWS + (options.header_row or 0)].fill_null("") for texts in cells.texts]
    sample = [list(row) for row in zip(*(texts.to_pylist() for texts in top), strict=True)]
    header = find_sheet_header(sample, cells.formats.merges, options.header_row)
    naming = name_columns(header.names, limits)
    cells = cells.with_merges_filled(header.line)
    height, width = len(cells.texts[0]), len(cells.texts)
    step = block_bytes(width) // (8 * width)

    def block_at(start: int) -> RawBlock:
        rows = slice(start, min(height, start + step))
        columns = [texts[rows] for texts in cells.texts]
        lines = np.arange(rows.start, rows.stop) + 1
        return RawBlock(columns, lines, lines - header.line, rows.stop / height)

    def blocks() -> Iterator[RawBlock]:
        for block in table_rows(map(block_at, range(header.line, height, step)), header):
            yield replace(
                block, columns=[cells.take(at, block.lines - 1) for at in naming.positions]
            )

    kept = dict(zip(naming.names, naming.positions, strict=True))
    return FileSource(
        naming.names,
        Layout(format="xlsx", sheet=sheet, header_row=header.line),
        blocks,
        warnings + header.warnings + naming.warnings,
        percent_columns=frozenset(name for name, at in kept.items() if cells.are_percentages(at)),
        declared={
            name: "string" for name, at in kept.items() if cells.are_strings(at, header.line)
        },
    )


def _check_area(content: bytes, limits: Limits, sheet: str) -> None:
    """fastexcel allocates every cell up to the last filled one, and aborts if it cannot."""
    try:
        corner, cells = far_corner(content, sheet) or ("", 0)
    except (KeyError, ParseError):
        raise damaged_error("xlsx") from None
    what = f"The sheet {quoted(sheet)} reaches {corner}, so reading it would take {{}} bytes"
    remedy = "Delete the cells far from the table, or save the sheet as CSV."
    limits.enforce("job_memory_bytes", BYTES_PER_CELL * cells, what, remedy)


def choose_sheet(
    workbook: ExcelReader, wanted: str | int | None, check: Callable[[str], None]
) -> tuple[str, list[Notice]]:
    """The wanted sheet, or else the only one that is more than a column or a row of notes."""
    names = workbook.sheet_names
    if wanted is not None:
        return _find_sheet(names, wanted), []
    if len(names) == 1:
        return names[0], []
    for name in names:
        check(name)
    sizes = {name: _shorter_side(workbook, name) for name in names}
    filled = [name for name in names if sizes[name]]
    tables = [name for name in filled if sizes[name] > 1] or filled
    if not tables:
        raise Invalid("empty_file", "The workbook is empty. Export it again.")
    if len(tables) > 1:
        detail = f"The workbook has several sheets: {listed(tables)}. Choose one with `sheet`."
        raise Invalid.asking("sheet", "ambiguous_sheet", detail, {name: name for name in tables})
    message = f"Of the sheets {listed(filled)}, {quoted(tables[0])} was read. `sheet` chooses."
    return tables[0], [Notice(code="skipped_sheets", message=message)] if len(filled) > 1 else []


def _find_sheet(names: Sequence[str], wanted: str | int) -> str:
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    if found := str(wanted) if wanted in names else by_position.get(str(wanted)):
        return found
    detail = f"`sheet` is {quoted(wanted)}, but the workbook's sheets are {listed(names)}."
    raise Invalid.asking("sheet", "invalid_option", detail, {name: name for name in names})


def _shorter_side(workbook: ExcelReader, name: str) -> int:
    """The lesser of a sheet's width and height in cells, or 0 if it is hidden."""
    sheet = workbook.load_sheet(name, header_row=None, dtypes="string")
    return min(sheet.width, sheet.height) if sheet.visible == "visible" else 0
