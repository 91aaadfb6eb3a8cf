"""Splitting delimited text into records: slower than Arrow, but exact about lines and quotes.

A cell that starts with a quote runs to the closing quote, over any number of lines. But many
programs write text with no quoting at all, and there `"Great phone` on one line and `screen 5"` on
a later one would merge the rows between them. So the lines of such a cell are compared with the
table's other rows: if they look like rows themselves, the quote is plain text, or in doubt.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import mode
from typing import Self

from app.core.errors import Invalid
from app.tables.files.formats.streams import MAX_RECORD_CHARS

# The limit is also how far an unclosed quote is followed.
csv.field_size_limit(MAX_RECORD_CHARS)

_OPEN_QUOTE = (
    "opens a quote that is not closed properly. Close it, and double any quote inside a cell, or "
    "set `quote` to none if the file's quotes are plain text."
)
_QUOTED_OR_BLANKS = re.compile(r'(?<!\S)("(?:[^"]|"")*+")|[ \t]++(\n)?')
_VALUE = re.compile(
    r"\s*(?:(?P<date>\d{1,4}[-/]\d\d?[-/]\d{1,4}(?:[T ][\d:.]+Z?)?)"
    r"|(?P<money>-?[$€£]-?\d[\d.,]*|-?\d[\d.,]* ?€)"
    r"|(?P<number>[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?))\s*"
)

_INCH_MARK = re.compile(r'\d"\s*$')


def value_kind(cell: str) -> str | None:
    """A rough type for finding a file's layout: "date", "money", "number", or None for text."""
    found = _VALUE.fullmatch(cell)
    return found.lastgroup if found else None


@dataclass(frozen=True, slots=True)
class TextRecord:
    line: int
    cells: list[str]
    fault: str | None = None
    has_stray_quote: bool = False

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is not blank."""
        extent = len(self.cells)
        while extent and not self.cells[extent - 1].strip():
            extent -= 1
        return extent


@dataclass(frozen=True)
class Dialect:
    """How a line is split into cells. A space as delimiter stands for any run of blanks."""

    delimiter: str
    quote: str | None = '"'
    is_stray: Callable[[int, Sequence[str], list[str] | None], bool] | None = None
    """Decides whether a quote that is open at the end of a line is plain text. It gets that
    line's number, the lines, and their cells if the quote is closed properly."""
    gutters: Sequence[int] = ()
    """The blank positions between fixed-width columns, whose cells may hold spaces or nothing."""

    def split(self, lines: Iterable[str], strict: bool = False) -> list[str]:
        """The cells of the first record in the lines."""
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        return next(reader)

    def split_fixed(self, line: str) -> list[str]:
        """The cells between the gutters, or between blanks if the line is not aligned."""
        if any(line[at : at + 1].strip() for at in self.gutters):
            return line.split()
        return [line[start:end].strip() for start, end in pairwise([0, *self.gutters, None])]

    def split_unquoted(self, line: str) -> list[str]:
        return line.split() if self.delimiter == " " else line[:-1].split(self.delimiter)


class RecordSplitter:
    """Splits runs of whole lines. A quoted cell that runs past the last draws on `next_line`."""

    def __init__(self, dialect: Dialect, next_line: Callable[[], str] = str, line: int = 1) -> None:
        self.line = line
        self._dialect = dialect
        self._next_line = next_line
        self._pending: deque[str] = deque()

    def records(self, lines: str) -> Iterator[TextRecord]:
        if self._dialect.gutters:
            for line in lines.split("\n")[:-1]:
                self.line += 1
                yield TextRecord(self.line - 1, self._dialect.split_fixed(line))
            return
        if self._dialect.delimiter == " ":
            lines = _collapse_blanks(lines)
        self._pending.extend(line + "\n" for line in lines.split("\n")[:-1])
        while self._pending:
            taken = [self._pending.popleft()]
            cells = self._dialect.split(taken)
            is_open = bool(cells) and cells[-1].endswith("\n")
            record = self._read_multiline(taken, cells) if is_open else TextRecord(self.line, cells)
            self.line += len(taken)
            yield record

    def _read_multiline(self, taken: list[str], start: list[str]) -> TextRecord:
        """The record whose first line leaves a quote open. Its lines are left in `taken`."""
        dialect = self._dialect
        try:
            cells = dialect.split(self._next_lines(taken), strict=True)
        except csv.Error:
            cells = None
        is_stray = dialect.is_stray is not None and dialect.is_stray(self.line, taken, cells)
        if cells is not None and not is_stray:
            return TextRecord(self.line, cells)
        while len(taken) > 1:  # the lines that the quote took in are rows of their own
            self._pending.appendleft(taken.pop())
        if is_stray:
            return TextRecord(self.line, dialect.split_unquoted(taken[0]), has_stray_quote=True)
        return TextRecord(self.line, start, _OPEN_QUOTE)

    def _next_lines(self, taken: list[str]) -> Iterator[str]:
        yield taken[0]
        while line := self._pending.popleft() if self._pending else self._next_line():
            taken.append(line)
            yield line


def _collapse_blanks(lines: str) -> str:
    """Outside quotes, replace each run of blanks by one space, or by nothing at a line's end."""
    return _QUOTED_OR_BLANKS.sub(lambda found: found[1] or found[2] or " ", lines)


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
    def from_sample(cls, dialect: Dialect, text: str, sample: Sequence[TextRecord]) -> Self:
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
