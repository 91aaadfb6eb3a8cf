"""Excel workbooks: choosing the sheet that holds the table, and reading it whole."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import IO
from xml.etree.ElementTree import ParseError

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastexcel import ExcelReader

from app.errors import Invalid
from app.limits import Limits
from app.notices import Notice
from app.tables.files.formats.header import SAMPLE_ROWS, enforce_width, name_columns
from app.tables.files.formats.rows import fit_to_header
from app.tables.files.formats.streams import damaged_error, reopen
from app.tables.files.formats.xlsx_header import find_sheet_header
from app.tables.files.formats.xlsx_parts import SheetFormats, far_corner, with_known_errors
from app.tables.files.inference.cleaning import to_text
from app.tables.files.inference.numbers import LIKE_THOUSANDS, disambiguate
from app.tables.files.options import ReadOptions
from app.tables.files.profile import Layout
from app.tables.files.source import FileSource, RawBlock, block_bytes
from app.values import listed, quoted

BYTES_PER_CELL = 64

_AS_A_NUMBER_PRINTS = r"^-?(0|[1-9]\d{0,14})(\.\d*[1-9])?$"
# fastexcel prints a time of day on day zero of the workbook's calendar, and a date with midnight.
_DATE_PADDING = r"^{day_zero} (\d\d:\d\d:\d\d(?:\.\d+)?)$|^(\d{{4}}-\d\d-\d\d) 00:00:00$"


def open_workbook(file: IO[bytes], options: ReadOptions, limits: Limits) -> FileSource:
    with reopen(file) as raw:
        content = raw.read()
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
    texts, numbers, formats = _cells(workbook, content, sheet, limits)
    top = [cells[: SAMPLE_ROWS + (options.header_row or 0)].fill_null("") for cells in texts]
    sample = [list(row) for row in zip(*(cells.to_pylist() for cells in top), strict=True)]
    header = find_sheet_header(sample, formats.merges, options.header_row)
    naming = name_columns(header.names, limits)
    height, step = len(texts[0]), block_bytes(len(texts)) // (8 * len(texts))

    def block_at(start: int) -> RawBlock:
        rows = slice(start, min(height, start + step))
        columns = [
            _merge_text_and_numbers(t[rows], n[rows]) for t, n in zip(texts, numbers, strict=True)
        ]
        return RawBlock(columns, np.arange(rows.start, rows.stop) + 1, rows.stop / height)

    def blocks() -> Iterator[RawBlock]:
        for block in fit_to_header(map(block_at, range(header.line, height, step)), header):
            yield block.select(naming.positions)

    percent_columns = frozenset(
        name
        for name, at in zip(naming.names, naming.positions, strict=True)
        if at in formats.percentages and _are_most(formats.percentages[at], numbers[at])
    )
    layout = Layout(format="xlsx", sheet=sheet, header_row=header.line)
    warnings += header.warnings + naming.warnings
    return FileSource(naming.names, layout, blocks, warnings, percent_columns=percent_columns)


def _check_area(content: bytes, limits: Limits, sheet: str) -> None:
    """fastexcel allocates every cell up to the last filled one, and aborts if it cannot."""
    try:
        corner, cells = far_corner(content, sheet) or ("", 0)
    except (KeyError, ParseError):
        raise damaged_error("xlsx") from None
    what = f"The sheet {quoted(sheet)} reaches {corner}, so reading it would take {{}} bytes"
    remedy = "Delete the cells far from the table, or save the sheet as CSV."
    limits.enforce("job_memory_bytes", BYTES_PER_CELL * cells, what, remedy)


def _cells(
    workbook: fastexcel.ExcelReader, content: bytes, name: str, limits: Limits
) -> tuple[list[pa.Array], list[pa.Array], SheetFormats]:
    """Each column as text and as numbers, since fastexcel's text keeps only 9 decimals."""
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
    floats = load(dtypes="float").to_arrow().columns
    if any(pc.match_substring_regex(text, LIKE_THOUSANDS).true_count for text in printed):
        # The text 1.234, which may mean a thousand, loads as a float too. Only real numbers also
        # load as booleans.
        stored = zip(load(dtypes="boolean").to_arrow().columns, floats, strict=True)
        floats = [pc.if_else(truth.is_valid(), number, None) for truth, number in stored]
    elapsed = load(dtypes="duration").to_arrow().columns if formats.durations else []
    day_zero = "1904-01-01" if formats.counts_from_1904 else "1899-12-31"
    padding = _DATE_PADDING.format(day_zero=day_zero)
    texts, numbers = [], []
    for at, (text, number) in enumerate(zip(printed, floats, strict=True)):
        # As floats, TRUE is 1 and the text 007 is 7.
        exact = pc.if_else(pc.match_substring_regex(text, _AS_A_NUMBER_PRINTS), number, None)
        if at in formats.durations:
            exact = pc.coalesce(_seconds(elapsed[at], formats.durations[at]), exact)
        texts.append(
            pc.coalesce(to_text(exact), pc.replace_substring_regex(text, padding, r"\1\2"))
        )
        numbers.append(exact)
    return texts, numbers, formats


def _seconds(durations: pa.Array, rows: Sequence[int]) -> pa.Array:
    """The durations on these rows in seconds, and null on the other rows."""
    seconds = pc.divide(durations.cast(pa.duration("ms")).cast(pa.int64()), 1e3)
    return pc.if_else(np.isin(np.arange(len(durations)), rows), seconds, None)


def _are_most(rows: Sequence[int], numbers: pa.Array) -> bool:
    """Whether most of a column's numbers are on these rows."""
    filled = np.flatnonzero(np.asarray(numbers.is_valid()))
    return bool(2 * np.isin(filled, rows).sum() > len(filled))


def _merge_text_and_numbers(texts: pa.Array, numbers: pa.Array) -> pa.Array:
    if numbers.null_count > texts.null_count:
        return pc.if_else(numbers.is_valid(), disambiguate(texts), texts)
    is_whole = pc.all(pc.equal(pc.floor(numbers), numbers), min_count=0).as_py()
    return numbers.cast(pa.int64()) if is_whole else numbers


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
