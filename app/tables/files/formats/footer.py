"""Finding the totals and the notes that follow a table in a text file or a sheet.

The last rows are compared with the rows above them. A row that could be data is left as data, so
a line that was cut short is still a fault, and a row that has only its id is still a row.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from app.tables.casts import NO_NUMBER
from app.tables.files.formats.records import value_kind

MAX_FOOTER_ROWS = 50
MIN_ROWS_FOR_LEVELS = 20
MAX_WORDS_IN_A_NAME = 2

_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt|totaal|total[et]|итого|合[计計]) ?:?", re.IGNORECASE
)
_STATISTIC = re.compile(r"(average|mean|median|count) ?:?", re.IGNORECASE)
_NOTE = re.compile(
    r"[#*†©]+ ?[^\W\d]|©|[-=_*`]{3}|\x1a|\(?\d[\d,.]* (rows?|records?)\b|page \d"
    r"|(exported|generated|created|printed|downloaded|extracted|updated|copyright|end of)\b"
    r"|confidential|(data )?(sources?|notes?|quelle|stand|totals?|rows|records) ?:"
    r"|(applied )?filters? ?:|(end|eof)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Row:
    position: int
    """Among the file's rows, the empty ones included."""
    cells: Sequence[str]
    """Trimmed, and one for each column."""
    is_ragged: bool

    @cached_property
    def filled(self) -> list[int]:
        return [at for at, cell in enumerate(self.cells) if cell]

    @property
    def lead(self) -> str:
        """The first cell that is not blank."""
        return self.cells[self.filled[0]] if self.filled else ""

    @property
    def is_sparse(self) -> bool:
        return 2 * len(self.filled) <= len(self.cells)

    @property
    def may_be_footer(self) -> bool:
        """A cheap test that every total and note passes."""
        is_marked = _NOTE.match(self.lead) or self.is_summary
        return bool(self.filled and (self.is_sparse or self.is_ragged or is_marked))

    @property
    def is_summary(self) -> bool:
        if _STATISTIC.fullmatch(self.lead):
            others = (self.cells[at] for at in self.filled[1:])
            return 1 < len(self.filled) < len(self.cells) and all(map(value_kind, others))
        return len(self.cells) > 1 and bool(_TOTAL.fullmatch(self.lead))


def find_footer(rows: Sequence[Row]) -> Sequence[Row]:
    """The totals and notes at the end of a file's last rows."""
    start = len(rows)
    while start > max(0, len(rows) - MAX_FOOTER_ROWS) and rows[start - 1].may_be_footer:
        start -= 1
    for at in range(start, len(rows)):
        table, (first, *others) = _RowsAbove(rows[:at]), rows[at:]
        if table.is_ended_by(first) and all(
            table.is_emptier(row) or table.is_ended_by(row) for row in others
        ):
            return rows[at:]
    return []


@dataclass(frozen=True)
class _Column:
    cells: Sequence[str]
    """Those that are not blank."""

    @cached_property
    def kinds(self) -> set[str | None]:
        """The kinds of number or date, if most cells are one."""
        kinds = list(filter(None, map(value_kind, self.cells)))
        return set(kinds) if 2 * len(kinds) > len(self.cells) else set()

    @property
    def has_levels(self) -> bool:
        return 2 * len(set(self.cells)) <= len(self.cells)

    @property
    def most_words(self) -> int:
        return max((len(cell.split()) for cell in self.cells), default=0)

    def holds(self, cell: str) -> bool:
        return cell in self.cells or value_kind(cell) in self.kinds


@dataclass(frozen=True)
class _RowsAbove:
    rows: Sequence[Row]

    def is_ended_by(self, row: Row) -> bool:
        """Whether the row is a total or a note."""
        column = self._column(row.filled[0])
        if column.holds(row.lead) or row.lead in NO_NUMBER:
            return False
        if row.is_summary:
            return len(self.rows) > 1
        has_data = any(self._column(at).holds(row.cells[at]) for at in row.filled[1:])
        if _NOTE.match(row.lead) and not any(map(_NOTE.match, column.cells)):
            if self.is_emptier(row) or row.lead.endswith(":"):
                return True
            may_be_text = column.most_words > 1 and not (column.kinds or column.has_levels)
            is_plain_note = len(row.filled) <= 2 and not (may_be_text or row.lead.isalpha())
            return not has_data and (row.is_ragged or self._is_set_apart(row) or is_plain_note)
        if has_data or not self.rows or not self.is_emptier(row):
            return False
        return self._is_set_apart(row) or _is_out_of_place(row, column)

    def is_emptier(self, row: Row) -> bool:
        """Whether the row is at least half blank, and has fewer cells than any row of the table."""
        return row.is_sparse and all(len(row.filled) < len(above.filled) for above in self.rows)

    def _is_set_apart(self, row: Row) -> bool:
        """Whether an empty row comes before it, in a table whose rows are not spaced out."""
        gaps = sum(b.position - a.position > 1 for a, b in pairwise(self.rows))
        follows_gap = bool(self.rows) and row.position - self.rows[-1].position > 1
        return follows_gap and 2 * gaps < len(self.rows)

    def _column(self, at: int) -> _Column:
        return _Column([row.cells[at] for row in self.rows if row.cells[at]])


def _is_out_of_place(row: Row, column: _Column) -> bool:
    """Whether the row's first cell is neither a new value of its column, nor the start of one."""
    extra_words = len(row.lead.split()) - column.most_words
    if column.kinds:
        return extra_words > 0 or not (row.is_ragged or value_kind(row.lead))
    if column.has_levels and len(column.cells) >= MIN_ROWS_FOR_LEVELS:
        return extra_words > 0 or (len(row.cells) > 2 and not row.is_ragged)
    return extra_words > 1 and column.most_words <= MAX_WORDS_IN_A_NAME
