"""Delimited text, a record at a time: slower than Arrow, but exact about lines and faults."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from app.tables.files.payload import MAX_RECORD_CHARS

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


def value_kind(cell: str) -> str | None:
    """A rough type for finding a file's layout: "date", "money", "number", or None for text."""
    found = _VALUE.fullmatch(cell)
    return found.lastgroup if found else None


@dataclass(frozen=True, slots=True)
class Record:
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


class Splitter:
    """Splits runs of whole lines. A quoted cell that runs past the last draws on `next_line`."""

    def __init__(self, dialect: Dialect, next_line: Callable[[], str] = str, line: int = 1) -> None:
        self.line = line
        self._dialect = dialect
        self._next_line = next_line
        self._pending: deque[str] = deque()

    def records(self, lines: str) -> Iterator[Record]:
        if self._dialect.gutters:
            for line in lines.split("\n")[:-1]:
                self.line += 1
                yield Record(self.line - 1, self._dialect.split_fixed(line))
            return
        if self._dialect.delimiter == " ":
            lines = _single_spaced(lines)
        self._pending.extend(line + "\n" for line in lines.split("\n")[:-1])
        while self._pending:
            taken = [self._pending.popleft()]
            cells = self._dialect.split(taken)
            is_open = bool(cells) and cells[-1].endswith("\n")
            record = self._continued(taken, cells) if is_open else Record(self.line, cells)
            self.line += len(taken)
            yield record

    def _continued(self, taken: list[str], start: list[str]) -> Record:
        """The record whose first line leaves a quote open. Its lines are left in `taken`."""
        dialect = self._dialect
        try:
            cells = dialect.split(self._following(taken), strict=True)
        except csv.Error:
            cells = None
        is_stray = dialect.is_stray is not None and dialect.is_stray(self.line, taken, cells)
        if cells is not None and not is_stray:
            return Record(self.line, cells)
        while len(taken) > 1:  # the lines that the quote took in are rows of their own
            self._pending.appendleft(taken.pop())
        if is_stray:
            return Record(self.line, dialect.split_unquoted(taken[0]), has_stray_quote=True)
        return Record(self.line, start, _OPEN_QUOTE)

    def _following(self, taken: list[str]) -> Iterator[str]:
        yield taken[0]
        while line := self._pending.popleft() if self._pending else self._next_line():
            taken.append(line)
            yield line


def _single_spaced(lines: str) -> str:
    """Outside quotes, replace each run of blanks by one space, or by nothing at a line's end."""
    return _QUOTED_OR_BLANKS.sub(lambda found: found[1] or found[2] or " ", lines)
