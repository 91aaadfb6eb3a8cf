"""Column names: finding the header row, choosing the columns to keep, and looking them up."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

from app.config.limits import Limits
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import listed, quoted
from app.tables.files.formats.records import TextRecord, value_kind

SAMPLE_ROWS = 200

_SHORT_HEADER = Notice(
    code="short_header",
    message="The header is one name short, so the first cell of each row was taken as a row name, "
    "as R writes it. If another name is missing, add it.",
)

# What pandas, R's readr and Polars call a column that had no name.
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.\d+|__UNNAMED__\d+")
_INVISIBLE = re.compile("[\0\ufeff]")


@dataclass(frozen=True)
class Header:
    line: int
    """0 where the file has none."""
    names: list[str]
    n_slots: int
    """The names and the blank header cells after them. Cells under the blank ones are left out."""
    warnings: list[Notice]
    n_notes: int = 0
    """The cells on the header's line that are notes beside the table, and no names."""


def find_header(sample: Sequence[TextRecord], header_row: int | None) -> Header:
    """The header on `header_row`, or by default on the first row that is not a title or note."""
    rows = [record for record in sample if record.extent]
    if not rows:
        raise Invalid("empty_file", "The file is empty. Export it again.")
    if header_row == 0:
        width = max(row.extent for row in rows if len(row.cells) == len(rows[0].cells))
        return Header(0, [f"x{i + 1}" for i in range(width)], width, [])
    at = _skip_titles(rows) if header_row is None else _position_of_line(rows, header_row)
    header, body = rows[at], rows[at + 1 :]
    if header.fault:
        raise Invalid("broken_line", f"Line {header.line} {header.fault}")
    recurring = _recurring_names(header, body) if header_row is None else []
    all_recur = len(recurring) == header.filled > 1
    if header_row is None and body and (all_recur or _is_data(header, body[0])):
        raise Invalid.asking(
            "header_row",
            "ambiguous_header",
            f"Line {header.line} looks like data, not column names: {listed(header.cells, 5)}. Set "
            "`header_row` to the line that has the names, or to 0 if there is none.",
            {"The columns have no names": 0, f"Line {header.line} has the names": header.line},
        )
    warnings = [_skipped_lines_notice(header)] if at and header_row is None else []
    if recurring:
        warnings.append(_doubtful_header_notice(header, recurring))
    if _has_row_names(header, body):
        names = ["", *header.cells[: header.extent]]
        return Header(header.line, names, len(names), [*warnings, _SHORT_HEADER])
    width = _table_width(header, body) if header_row is None else header.extent
    n_notes = sum(1 for cell in header.cells[width:] if cell.strip())
    names = header.cells[:width]
    return Header(header.line, names, _n_slots(header, body, width), warnings, n_notes)


def _position_of_line(rows: Sequence[TextRecord], line: int) -> int:
    for at, row in enumerate(rows):
        if row.line == line:
            return at
    raise Invalid("invalid_option", f"`header_row` is {line}, but that line holds no names.")


def _skip_titles(rows: Sequence[TextRecord]) -> int:
    """The position of the first row that is no title or note.

    A title leaves half of the columns empty, or leaves some empty and is set apart from the table.
    """
    margin = min(_indent(row) for row in rows)
    width = median_high(row.extent for row in rows) - margin
    widest = max((len(row.cells) for row in rows if row.cells[0][:1] != "#"), default=width)
    for at, row in enumerate(rows):
        if row.extent > widest:  # a comment, split at its spaces or commas
            continue
        named = row.filled + (_indent(row) == margin + 1)  # an index column has no name
        is_short = row.extent - margin < width
        if 2 * named > width and not (is_short and _is_set_apart(rows[at:], margin + width)):
            return at
    return 0


def _indent(row: TextRecord) -> int:
    return next(position for position, cell in enumerate(row.cells) if cell.strip())


def _is_set_apart(rows: Sequence[TextRecord], extent: int) -> bool:
    """Whether the first row is a comment, or an empty line comes before the first full row."""
    full = next((at for at, row in enumerate(rows) if row.extent >= extent), 0)
    return rows[0].cells[0].startswith("#") or rows[full].line - rows[0].line > full


def _is_data(header: TextRecord, below: TextRecord) -> bool:
    """Whether the row has a number or date wherever the next row has one.

    Consecutive numbers, such as years or positions, are taken as names.
    """
    pairs = zip(map(str.strip, header.cells), map(value_kind, below.cells), strict=False)
    above = [(name, kind) for name, kind in pairs if name and kind]
    alike = bool(above) and all(value_kind(name) == kind for name, kind in above)
    return alike and not _are_consecutive_numbers([name for name, _ in above])


def _recurring_names(header: TextRecord, body: Sequence[TextRecord]) -> list[str]:
    """The names that are also cells of their own column, as a first row of categories would be.

    There are none if a word stands above a column of numbers, which only a real header has.
    """
    rows = [row.cells for row in body if row.cells != header.cells]
    recurring = []
    for at, name in enumerate(map(str.strip, header.cells)):
        cells = [row[at].strip() for row in rows if at < len(row)]
        if name and name in cells:
            recurring.append(name)
        elif name and not value_kind(name) and cells and all(map(value_kind, cells[:10])):
            return []
    return [name for name in recurring if not value_kind(name)]


def _table_width(header: TextRecord, body: Sequence[TextRecord]) -> int:
    """The number of names, without any note that stands beyond an empty column."""
    n_notes = max(len(body) // 10, len(body) > 2)  # the most rows that a note can be on
    extents = sorted(row.extent for row in body)
    table_end = extents[-1 - n_notes] if body else header.extent
    for gap in range(max(table_end, _indent(header)), header.extent):
        if not any(cell.strip() for row in [header, *body] for cell in row.cells[gap : gap + 1]):
            return gap
    return header.extent


def _n_slots(header: TextRecord, body: Sequence[TextRecord], n_names: int) -> int:
    """See `Header.n_slots`. If most rows go on past the names, the header is wrong, not blank."""
    overruns = sum(1 for row in body if "".join(row.cells[n_names : n_names + 1]).strip())
    return n_names if 2 * overruns > len(body) else len(header.cells)


def _are_consecutive_numbers(names: Sequence[str]) -> bool:
    if not all(name.isdecimal() and len(name) < 10 for name in names):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(names)}
    return steps == {1} or (len(names) > 3 and len(steps) == 1 and min(steps) > 0)


def _has_row_names(header: TextRecord, body: Sequence[TextRecord]) -> bool:
    """Whether each row starts with a distinct name or number that has no header, as in R."""
    firsts = {row.cells[0] for row in body if row.cells[0].isdigit() or row.cells[0][:1].isalpha()}
    return (
        len(firsts) == len(body) > 1
        and all(len(row.cells) == len(header.cells) + 1 for row in body)
        and any(row.extent > header.extent for row in body)
    )


def _skipped_lines_notice(header: TextRecord) -> Notice:
    return Notice(
        code="skipped_lines",
        message=f"The column names were taken from line {header.line}, and the lines above it were "
        "skipped. If that is wrong, set `header_row`.",
    )


def _doubtful_header_notice(header: TextRecord, recurring: Sequence[str]) -> Notice:
    return Notice(
        code="doubtful_header",
        message=f"Line {header.line} was taken as the column names, but the rows below it also "
        f"hold {listed(recurring, 5)}. If it is a row of data, set `header_row` to 0.",
    )


@dataclass(frozen=True)
class ColumnNames:
    names: list[str]
    positions: list[int]
    """Of the kept columns among the file's."""
    warnings: list[Notice]


def enforce_width(n_columns: int, limits: Limits) -> None:
    limits.enforce("max_columns", n_columns, "The file has {} columns", "Send fewer.")


def name_columns(
    written: Sequence[str], limits: Limits, nested: Collection[str] = ()
) -> ColumnNames:
    """Leave out the unnamed and the `nested` columns, and refuse a repeated name."""
    enforce_width(len(written), limits)
    kept: dict[str, int] = {}
    unnamed = []
    for position, text in enumerate(written):
        name = unicodedata.normalize("NFC", _INVISIBLE.sub("", text).strip())
        if _UNNAMED.fullmatch(name):
            unnamed.append(position + 1)
        elif name in kept:
            raise Invalid(
                "repeated_column",
                f"Columns {kept[name] + 1} and {position + 1} are both named {quoted(name)}. "
                "Rename one, or set `header_row` if the names are on another line.",
            )
        elif text not in nested:
            kept[name] = position
    if not kept:
        detail = "The file has no named column of plain values. Send one flat record for each row."
        raise Invalid("empty_file", detail)
    return ColumnNames(list(kept), list(kept.values()), _left_out_notices(unnamed, nested))


def _left_out_notices(unnamed: Sequence[int], nested: Collection[str]) -> list[Notice]:
    warnings = []
    if unnamed:
        message = (
            f"Left out for having no name, as a row index has none: column {listed(unnamed)}. "
            "Name a column to use it."
        )
        warnings.append(Notice(code="unnamed_column", message=message))
    if nested:
        message = (
            f"Left out for holding lists, objects or bytes: {listed(sorted(nested))}. To use lists "
            "of numbers, such as embeddings, upload the file with the column as vector in `types`."
        )
        warnings.append(Notice(code="nested_column", message=message))
    return warnings


def match_columns(wanted: Collection[str], names: Sequence[str]) -> dict[str, int | None]:
    """Each wanted column's position. Letter case matters only where it tells columns apart."""
    exact = {name: position for position, name in enumerate(names)}
    loose: dict[str, int | None] = {}
    for name, position in exact.items():
        taken = name.casefold() in loose or name in wanted
        loose[name.casefold()] = None if taken else position
    return {name: exact.get(name, loose.get(name.strip().casefold())) for name in wanted}


def find_columns(wanted: Collection[str], names: Sequence[str], purpose: str) -> list[int]:
    """The positions of columns that must all be there."""
    found = match_columns(wanted, names)
    if absent := [name for name, position in found.items() if position is None]:
        detail = f"The file lacks {listed(absent)}, {purpose}. Its columns are {listed(names)}."
        raise Invalid("missing_column", detail)
    return [position for position in found.values() if position is not None]
