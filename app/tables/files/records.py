"""Delimited text, a record at a time: slower than Arrow, but exact about lines and faults."""

import csv
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from app.tables.files.payload import MAX_RECORD_CHARS

# The limit is also how far an unclosed quote is followed.
csv.field_size_limit(MAX_RECORD_CHARS)

_OPEN_QUOTE = (
    "opens a quote that is not closed properly. Close it, and double any quote inside a cell."
)


@dataclass(frozen=True, slots=True)
class Record:
    line: int
    cells: list[str]
    fault: str | None = None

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


class Splitter:
    """Splits runs of whole lines. A quoted cell that runs past the last draws on `next_line`."""

    def __init__(self, delimiter: str, next_line: Callable[[], str] = str, line: int = 1) -> None:
        self.line = line
        self._delimiter = delimiter
        self._next_line = next_line
        self._pending: deque[str] = deque()

    def records(self, lines: str) -> Iterator[Record]:
        self._pending.extend(line + "\n" for line in lines.split("\n")[:-1])
        while self._pending:
            taken = [self._pending.popleft()]
            cells = self._cells(taken, strict=False)
            is_open = bool(cells) and cells[-1].endswith("\n")
            record = self._continued(taken, cells) if is_open else Record(self.line, cells)
            self.line += len(taken)
            yield record

    def _continued(self, taken: list[str], start: list[str]) -> Record:
        try:
            return Record(self.line, self._cells(self._following(taken), strict=True))
        except csv.Error:
            # The lines that the quote swallowed are rows of their own.
            while len(taken) > 1:
                self._pending.appendleft(taken.pop())
            return Record(self.line, start, _OPEN_QUOTE)

    def _following(self, taken: list[str]) -> Iterator[str]:
        yield taken[0]
        while line := self._pending.popleft() if self._pending else self._next_line():
            taken.append(line)
            yield line

    def _cells(self, lines: Iterable[str], strict: bool) -> list[str]:
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=strict)
        return next(reader)
