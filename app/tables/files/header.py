"""Finding the row that names the columns, among the first rows of a text file or a sheet."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

from app.errors import Invalid
from app.notices import Notice
from app.tables.files.records import Record, value_kind
from app.values import listed

SAMPLE_ROWS = 200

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
    n_slots: int
    """The names and the blank header cells after them. Cells under the blank ones are left out."""
    warnings: list[Notice]
    n_notes: int = 0
    """The cells on the header's line that are notes beside the table, and no names."""


def find_header(sample: Sequence[Record], header_row: int | None) -> Header:
    """The header on `header_row`, or by default on the first row that is not a title or note."""
    rows = [record for record in sample if record.extent]
    if not rows:
        raise Invalid("empty_file", "The file is empty. Export it again.")
    if header_row == 0:
        width = max(row.extent for row in rows if len(row.cells) == len(rows[0].cells))
        return Header(0, [f"x{i + 1}" for i in range(width)], width, [])
    at = _below_titles(rows) if header_row is None else _on_line(rows, header_row)
    header, body = rows[at], rows[at + 1 :]
    if header.fault:
        raise Invalid("broken_line", f"Line {header.line} {header.fault}")
    recurring = _recurring_names(header, body) if header_row is None else []
    all_recur = len(recurring) == header.filled > 1
    if header_row is None and body and (all_recur or _is_data(header, body[0])):
        raise Invalid(
            "ambiguous_header",
            f"Line {header.line} looks like data, not column names: {listed(header.cells, 5)}. Set "
            "`header_row` to the line that has the names, or to 0 if there is none.",
        )
    warnings = [_skipped(header)] if at and header_row is None else []
    if recurring:
        warnings.append(_doubtful(header, recurring))
    if _has_row_names(header, body):
        names = ["", *header.cells[: header.extent]]
        return Header(header.line, names, len(names), [*warnings, _SHORT_HEADER])
    width = _table_width(header, body) if header_row is None else header.extent
    n_notes = sum(1 for cell in header.cells[width:] if cell.strip())
    names = header.cells[:width]
    return Header(header.line, names, _n_slots(header, body, width), warnings, n_notes)


def _on_line(rows: Sequence[Record], line: int) -> int:
    for at, row in enumerate(rows):
        if row.line == line:
            return at
    raise Invalid("invalid_option", f"`header_row` is {line}, but that line holds no names.")


def _below_titles(rows: Sequence[Record]) -> int:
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


def _indent(row: Record) -> int:
    return next(position for position, cell in enumerate(row.cells) if cell.strip())


def _is_set_apart(rows: Sequence[Record], extent: int) -> bool:
    """Whether the first row is a comment, or an empty line comes before the first full row."""
    full = next((at for at, row in enumerate(rows) if row.extent >= extent), 0)
    return rows[0].cells[0].startswith("#") or rows[full].line - rows[0].line > full


def _is_data(header: Record, below: Record) -> bool:
    """Whether the row has a number or date wherever the next row has one.

    Consecutive numbers, such as years or positions, are taken as names.
    """
    pairs = zip(map(str.strip, header.cells), map(value_kind, below.cells), strict=False)
    above = [(name, kind) for name, kind in pairs if name and kind]
    alike = bool(above) and all(value_kind(name) == kind for name, kind in above)
    return alike and not _count_up([name for name, _ in above])


def _recurring_names(header: Record, body: Sequence[Record]) -> list[str]:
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


def _table_width(header: Record, body: Sequence[Record]) -> int:
    """The number of names, without any note that stands beyond an empty column."""
    n_notes = max(len(body) // 10, len(body) > 2)  # the most rows that a note can be on
    extents = sorted(row.extent for row in body)
    table_end = extents[-1 - n_notes] if body else header.extent
    for gap in range(max(table_end, _indent(header)), header.extent):
        if not any(cell.strip() for row in [header, *body] for cell in row.cells[gap : gap + 1]):
            return gap
    return header.extent


def _n_slots(header: Record, body: Sequence[Record], n_names: int) -> int:
    """See `Header.n_slots`. If most rows go on past the names, the header is wrong, not blank."""
    overruns = sum(1 for row in body if "".join(row.cells[n_names : n_names + 1]).strip())
    return n_names if 2 * overruns > len(body) else len(header.cells)


def _count_up(names: Sequence[str]) -> bool:
    if not all(name.isdecimal() and len(name) < 10 for name in names):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(names)}
    return steps == {1} or (len(names) > 3 and len(steps) == 1 and min(steps) > 0)


def _has_row_names(header: Record, body: Sequence[Record]) -> bool:
    """Whether each row starts with a distinct name or number that has no header, as in R."""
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


def _doubtful(header: Record, recurring: Sequence[str]) -> Notice:
    return Notice(
        code="doubtful_header",
        message=f"Line {header.line} was taken as the column names, but the rows below it also "
        f"hold {listed(recurring, 5)}. If it is a row of data, set `header_row` to 0.",
    )
