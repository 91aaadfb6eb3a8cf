"""Telling a quoted line break from a stray quote.

A cell that starts with a quote runs to the closing quote, over any number of lines. But many
programs write text with no quoting at all, and there `"Great phone` on one line and `screen 5"` on
a later one would merge the rows between them. So the lines of such a cell are compared with the
table's other rows: if they look like rows themselves, the quote is plain text, or in doubt.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode
from typing import Self

from app.errors import Invalid
from app.tables.files.records import Dialect, Record, value_kind

_INCH_MARK = re.compile(r'\d"\s*$')


@dataclass(frozen=True)
class QuoteCheck:
    """What the file's first rows show about its columns and its use of quotes."""

    dialect: Dialect
    width: int
    numeric: frozenset[int]
    """The columns that hold mostly numbers or dates."""
    levels: dict[int, frozenset[str]]
    """The values of each column in which they recur."""
    uses_quoting: bool

    @classmethod
    def from_sample(cls, dialect: Dialect, text: str, sample: Sequence[Record]) -> Self:
        rows = [r.cells for r in sample if r.extent and not r.fault]
        width = mode(map(len, rows)) if rows else 0
        body = [row for row in rows if len(row) == width][1:]
        body = [row for row in body if not any("\n" in cell for cell in row)]
        numeric, levels = set(), {}
        for at, cells in enumerate(zip(*body, strict=True)):
            if 2 * sum(1 for cell in cells if value_kind(cell)) >= len(cells):
                numeric.add(at)
            elif 2 * len(values := frozenset(map(str.strip, cells))) <= len(cells):
                levels[at] = values
        return cls(dialect, width, frozenset(numeric), levels, _uses_quoting(text, dialect))

    def is_stray(self, line: int, lines: Sequence[str], cells: list[str] | None) -> bool:
        """See `Dialect.is_stray`. Refuses the file where both readings are plausible."""
        split, is_tsv = self.dialect.split_unquoted, self.dialect.delimiter == "\t"
        if cells is None:
            may_be_cut_short = len(lines) == 1 and not is_tsv
            row = split(lines[0])
            fits = len(row) == self.width and not any('"' in row[at] for at in self.numeric)
            return fits and not (self.uses_quoting or may_be_cut_short)
        rows = [split(text) for text in lines if text.strip()]
        fitting = [row for row in rows if len(row) == self.width]
        if len(fitting) < 2:
            return False
        column = next(at for at, cell in enumerate(cells) if "\n" in cell)
        telling = (self.numeric | self.levels.keys()) - {column}
        typical = [row for row in fitting if any(self._is_typical(row, at) for at in telling)]
        if not self.uses_quoting:
            if len(rows) == len(fitting if is_tsv else typical):
                return True
            if is_tsv or (not telling and (self.width > 1 or _INCH_MARK.search(lines[-1]))):
                typical = fitting
        if len(typical) > 1 and 2 * len(typical) > len(rows):
            raise Invalid(
                "ambiguous_quote",
                f"Lines {line} to {line + len(lines) - 1} are either separate rows, or one row "
                "with line breaks in a quoted cell. Set `quote` to none for separate rows, or to "
                '" for one.',
            )
        return False

    def _is_typical(self, row: Sequence[str], at: int) -> bool:
        if at in self.numeric:
            return value_kind(row[at]) is not None
        return row[at].strip() in self.levels[at]


def _uses_quoting(text: str, dialect: Dialect) -> bool:
    """Whether some cell on a single line is quoted as a CSV writer would quote it.

    Unquoted TSV often has a whole cell in quotation marks, so there the quotes must be needed, for
    a tab or a doubled quote, or stand around the first name.
    """
    mark = re.escape(dialect.delimiter)
    found = re.finditer(rf'(?:^|(?<={mark})) ?"((?:[^"\n]|"")*+)"(?={mark}|$)', text, re.MULTILINE)
    if dialect.delimiter != "\t":
        return any(found)
    return any(cell.start() == 0 or "\t" in cell[1] or '""' in cell[1] for cell in found)
