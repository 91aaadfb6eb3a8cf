"""Finding the row that names the columns, among the first rows of a text file or a sheet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

from app.errors import Invalid
from app.notices import Notice
from app.tables.files.records import Record
from app.values import listed

SAMPLE_ROWS = 200

_VALUE = re.compile(
    r"\s*(?:(?P<date>\d{1,4}[-/]\d\d?[-/]\d{1,4}(?:[T ][\d:.]+Z?)?)"
    r"|(?P<money>-?[$€£]-?\d[\d.,]*|-?\d[\d.,]* ?€)"
    r"|(?P<number>[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?))\s*"
)
_SHORT_HEADER = Notice(
    code="short_header",
    message="The header is one name short, so the first cell of each row was taken as a row name, "
    "as R writes it. If another name is missing, add it.",
)


@dataclass(frozen=True)
class Header:
    line: int
    """0 where the file has none."""
    names: list[str]
    warnings: list[Notice]


def find_header(sample: Sequence[Record], header_row: int | None) -> Header:
    """The given row, or else the first that is no title or note."""
    rows = [record for record in sample if record.extent]
    if not rows:
        raise Invalid("empty_file", "The file is empty. Export it again.")
    if header_row == 0:
        width = max(row.extent for row in rows if len(row.cells) == len(rows[0].cells))
        return Header(0, [f"x{i + 1}" for i in range(width)], [])
    at = _below_titles(rows) if header_row is None else _on_line(rows, header_row)
    header, body = rows[at], rows[at + 1 :]
    if header.fault:
        raise Invalid("broken_line", f"Line {header.line} {header.fault}")
    if header_row is None and body and _is_data(header, body[0]):
        raise Invalid(
            "ambiguous_header",
            f"Line {header.line} looks like data, not column names: {listed(header.cells, 5)}. Set "
            "`header_row` to the line that has the names, or to 0 if there is none.",
        )
    names = header.cells[: header.extent]
    warnings = [_skipped(header)] if at and header_row is None else []
    if _has_row_names(header, body):
        return Header(header.line, ["", *names], [*warnings, _SHORT_HEADER])
    return Header(header.line, names, warnings)


def _on_line(rows: Sequence[Record], line: int) -> int:
    for at, row in enumerate(rows):
        if row.line == line:
            return at
    raise Invalid("invalid_option", f"`header_row` is {line}, but that line holds no names.")


def _below_titles(rows: Sequence[Record]) -> int:
    """A title or note leaves half of the columns empty, or some of them and is set apart."""
    margin = min(_indent(row) for row in rows)
    width = median_high(row.extent for row in rows) - margin
    for at, row in enumerate(rows):
        named = row.filled + (_indent(row) == margin + 1)  # an index column has no name
        is_short = row.extent - margin < width
        if 2 * named > width and not (is_short and _is_set_apart(rows[at:], margin + width)):
            return at
    return 0


def _indent(row: Record) -> int:
    return next(position for position, cell in enumerate(row.cells) if cell.strip())


def _is_set_apart(rows: Sequence[Record], extent: int) -> bool:
    """Whether the first row is a comment, or an empty line comes before the first full row."""
    full = next((at for at, row in enumerate(rows) if row.extent >= extent), 0)
    return rows[0].cells[0].startswith("#") or rows[full].line - rows[0].line > full


def _is_data(header: Record, below: Record) -> bool:
    """Its like stands above every number and date, and not counting up as years or positions do."""
    pairs = zip(map(str.strip, header.cells), map(_kind, below.cells), strict=False)
    above = [(name, kind) for name, kind in pairs if name and kind]
    alike = bool(above) and all(_kind(name) == kind for name, kind in above)
    return alike and not _count_up([name for name, _ in above])


def _kind(cell: str) -> str | None:
    found = _VALUE.fullmatch(cell)
    return found.lastgroup if found else None


def _count_up(names: Sequence[str]) -> bool:
    if not all(name.isdecimal() and len(name) < 10 for name in names):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(names)}
    return steps == {1} or (len(names) > 3 and len(steps) == 1 and min(steps) > 0)


def _has_row_names(header: Record, body: Sequence[Record]) -> bool:
    """R writes a distinct name or number before each row, and nothing above them."""
    firsts = {row.cells[0] for row in body if row.cells[0].isdigit() or row.cells[0][:1].isalpha()}
    return (
        len(firsts) == len(body) > 1
        and all(len(row.cells) == len(header.cells) + 1 for row in body)
        and any(row.extent > header.extent for row in body)
    )


def _skipped(header: Record) -> Notice:
    return Notice(
        code="skipped_lines",
        message=f"The column names were taken from line {header.line}, and the lines above it were "
        "skipped. If that is wrong, set `header_row`.",
    )
