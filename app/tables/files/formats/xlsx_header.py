"""The header of a sheet whose names are in merged cells, on one row or under group names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from app.tables.files.formats.header import Header, find_header
from app.tables.files.formats.records import TextRecord, value_kind
from app.tables.files.formats.xlsx_parts import MergedRange


def find_sheet_header(
    rows: list[list[str]], merges: Sequence[MergedRange], header_row: int | None
) -> Header:
    """`rows` are the sheet's first rows, where a merged range has its text in its first cell.

    A name that is merged downwards belongs to the lowest row of the header. A name that is merged
    across either heads a group of names, or names several columns itself.
    """
    merges = [
        MergedRange(merge.rows, range(merge.columns.start, min(merge.columns.stop, len(rows[0]))))
        for merge in merges
        if merge.rows.stop <= len(rows) and 0 <= merge.columns.start < len(rows[0])
    ]
    merges = [merge for merge in merges if merge.rows and merge.columns]
    if header_row == 0 or not merges:
        return find_header(_records(rows), header_row)
    rows = [list(row) for row in rows]
    for merge in merges:
        _move_down(rows, merge.columns.start, merge.rows[0], merge.rows[-1])
    for top in sorted({merge.rows[-1] for merge in merges}):
        _lower_ungrouped_names(rows, top, _spans(merges, top))
    if header_row:
        ends = [merge.rows.stop for merge in merges if merge.rows.start == header_row - 1]
        header_row = max(ends, default=header_row)
    header = find_header(_records(rows), header_row)
    at = header.line - 1
    names = _number_merged_names(header.names, _spans(merges, at), rows[at + 1 :])
    names = _prefix_group_names(names, _spans(merges, at - 1), rows[at - 1])
    n_slots = header.n_slots if len(names) == len(header.names) else len(rows[0])
    return replace(header, names=names, n_slots=n_slots)


def _records(rows: Sequence[list[str]]) -> list[TextRecord]:
    return [TextRecord(line, row) for line, row in enumerate(rows, 1)]


def _spans(merges: Sequence[MergedRange], row: int) -> list[range]:
    """The columns of each range that is merged across and ends on this row."""
    return [merge.columns for merge in merges if merge.rows[-1] == row and len(merge.columns) > 1]


def _move_down(rows: list[list[str]], column: int, top: int, bottom: int) -> None:
    rows[top][column], rows[bottom][column] = "", rows[top][column]


def _lower_ungrouped_names(rows: list[list[str]], top: int, groups: Sequence[range]) -> None:
    """If the next row has names under the groups and nothing else, move the other names into it."""
    if not groups or top + 1 == len(rows):
        return
    grouped = {column for group in groups for column in group}
    named = {at for at, cell in enumerate(rows[top + 1]) if cell.strip() and not value_kind(cell)}
    others = set(range(len(rows[top]))) - grouped
    if named == grouped and not any(rows[top + 1][column].strip() for column in others):
        for column in others:
            _move_down(rows, column, top, top + 1)


def _number_merged_names(
    names: list[str], spans: Sequence[range], body: Sequence[list[str]]
) -> list[str]:
    """A name that is merged across several filled columns gives `size`, `size 2`, and so on."""
    by_column = dict(enumerate(names))
    for first, *others in spans:
        filled = [column for column in others if any(row[column].strip() for row in body)]
        if name := by_column.get(first, "").strip():
            by_column |= {column: f"{name} {number}" for number, column in enumerate(filled, 2)}
    return [by_column.get(column, "") for column in range(max(by_column) + 1)]


def _prefix_group_names(names: list[str], groups: Sequence[range], above: list[str]) -> list[str]:
    """Where names repeat from group to group, put the group's name first: `2024 min`."""
    counts = Counter(name for name in names if name.strip())
    prefixes = {column: above[group.start].strip() for group in groups for column in group}
    return [
        f"{prefixes[column]} {name}" if counts[name] > 1 and column in prefixes else name
        for column, name in enumerate(names)
    ]
