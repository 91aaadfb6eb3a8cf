"""Passing over a file more than once: first to find its columns' types, and then to read them."""

from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from itertools import islice

from app.compute.threads import map_in_threads
from app.config.limits import MB
from app.tables import dictionaries
from app.tables.files.source import FileSource, RawBlock

MAX_HELD_BYTES = 64 * MB
_BYTES_PER_ARRAY = 500

Blocks = Iterator[tuple[FileSource, RawBlock]]


class Passes:
    """The first pass keeps its last blocks in memory. Later ones read only the blocks before those.

    Columns whose cells repeat are kept as dictionaries, so a million rows of categories fit.
    """

    def __init__(self, read: Callable[[], Blocks], used: Container[int] | None = None) -> None:
        """`used` has the positions of the columns that are worth encoding, if not all are."""
        self._read, self._used = read, used
        self._held: deque[tuple[FileSource, RawBlock]] = deque()
        self._not_held: int | None = None

    def __iter__(self) -> Blocks:
        if self._not_held is None:
            yield from self._first_pass()
        else:
            yield from islice(self._read(), self._not_held)
            yield from self._held

    def _first_pass(self) -> Blocks:
        self._held, size, not_held = deque(), 0, 0
        for source, block in map_in_threads(self._encode, self._read()):
            yield source, block
            # A source's `blocks` may hold a whole workbook.
            self._held.append((replace(source, blocks=lambda: iter(())), block))
            size += _size(block)
            while size > MAX_HELD_BYTES:
                size, not_held = size - _size(self._held.popleft()[1]), not_held + 1
        self._not_held = not_held

    def _encode(self, found: tuple[FileSource, RawBlock]) -> tuple[FileSource, RawBlock]:
        source, block = found
        columns = [
            dictionaries.encode(cells)
            if (self._used is None or at in self._used) and dictionaries.is_worth_encoding(cells)
            else cells
            for at, cells in enumerate(block.columns)
        ]
        return source, replace(block, columns=columns)


def _size(block: RawBlock) -> int:
    arrays = [*block.columns, *(block.native or ())]
    cells = sum(_BYTES_PER_ARRAY + each.get_total_buffer_size() for each in arrays)
    return int(cells) + block.lines.nbytes + block.positions.nbytes + 200 * len(block.faults)
