"""The interface of every file format: named columns of raw cells, read in blocks of rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from app.core.notices import Notice
from app.core.values import ColumnType
from app.tables.files.profile import Layout

OnFraction = Callable[[float], None]
"""Called with the share of the work that is done, from 0 to 1. It cancels the work by raising."""
Declared = Literal["string", "dictionary"]
"""How a format stores a column of text. A dictionary holds a frame's categories, or R's factor."""


def block_bytes(n_columns: int) -> int:
    """Each block has a fixed cost per column, so wide tables get larger ones."""
    return max(4 << 20, 512 * n_columns)


@dataclass(frozen=True)
class RawBlock:
    """Consecutive rows. A column is string, or a dictionary of strings, or where the format has
    them int64, float64 or a timestamp in microseconds."""

    columns: Sequence[pa.Array]
    lines: NDArray[np.int64]
    """Where each row starts in the file, from 1."""
    positions: NDArray[np.int64]
    """Each row's position below the header, from 1. Empty rows that were left out count too."""
    done: float
    """The share of the file that has been read."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """By line, why a row cannot be split into cells. Each text completes "Line 7 ..."."""
    unnamed_cells: Sequence[int] = ()
    """The line of each cell that was left out for standing to the right of the last name."""
    stray_quotes: Sequence[int] = ()
    """The lines on which a quote at the start of a cell was read as plain text."""
    notes: Sequence[int] = ()
    """The lines that were left out as notes after the table."""
    totals: Sequence[int] = ()
    """The lines of the rows that hold the table's totals. They are still in the block."""
    native: Sequence[pa.Array] | None = None
    """The same columns in the types that the file stores. Only Parquet has them."""

    def __len__(self) -> int:
        return len(self.lines)

    def select(self, positions: Sequence[int]) -> Self:
        native = self.native and [self.native[position] for position in positions]
        return replace(self, columns=[self.columns[at] for at in positions], native=native)

    def filter(self, kept: NDArray[np.bool_]) -> Self:
        if kept.all():
            return self
        mask = pa.array(kept)
        columns = [cells.filter(mask) for cells in self.columns]
        native = self.native and [cells.filter(mask) for cells in self.native]
        lines, positions = self.lines[kept], self.positions[kept]
        return replace(self, columns=columns, native=native, lines=lines, positions=positions)

    def with_constants(self, cells: Iterable[str | None]) -> Self:
        """With a further column for each cell, which holds it in every row."""
        added = [pa.repeat(pa.scalar(cell, pa.string()), len(self)) for cell in cells]
        native = self.native and [*self.native, *added]
        return replace(self, columns=[*self.columns, *added], native=native)

    def sound(self) -> NDArray[np.bool_]:
        """Which rows have no fault."""
        return ~np.isin(self.lines, list(self.faults))


@dataclass(frozen=True)
class FileSource:
    names: Sequence[str]
    layout: Layout
    blocks: Callable[[], Iterator[RawBlock]]
    """Starts a new pass over the rows."""
    warnings: Sequence[Notice] = ()
    file_name: str | None = None
    """Set where messages must tell several files apart."""
    percent_columns: frozenset[str] = frozenset()
    """The columns that the format stores as fractions and shows as percentages: 0.12 for 12%."""
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    """The column types that the file declares, where its cells could suggest another."""
    declared: Mapping[str, Declared] = field(default_factory=dict)
    """The columns that are stored as text, in a format that could have stored them as numbers."""
    nested: Collection[str] = ()
    """The keys of JSON records that were left out for holding lists or objects."""

    def with_constants(self, cells: Mapping[str, str | None]) -> Self:
        """With further columns, by name, each of which holds one cell in every row."""
        if not cells:
            return self

        def blocks() -> Iterator[RawBlock]:
            return (block.with_constants(cells.values()) for block in self.blocks())

        return replace(self, names=[*self.names, *cells], blocks=blocks)

    def place(self, line: int) -> str:
        word = "row" if self.layout.format in ("parquet", "xlsx") else "line"
        return f"{word} {line}" + (f" of {self.file_name}" if self.file_name else "")


class BlockWarnings:
    """Counts what a pass left out or read as plain text, for one warning of each kind."""

    _MESSAGES = {
        "unnamed_cells": "Left out {n:,} cell{s} to the right of the last column name, starting in "
        "{first}. Name a column to use it. If they are the rest of a text, quote that text.",
        "stray_quotes": "Read as plain text {n:,} quote{s} at the start of a cell, starting in "
        "{first}, so that each line is a row. `quote` sets how quotes are read.",
        "footer_notes": "Left out {n:,} line{s} of notes after the table, starting in {first}.",
    }

    def __init__(self) -> None:
        self._found: dict[str, tuple[int, str]] = {}

    def add(self, block: RawBlock, source: FileSource) -> None:
        kinds = {
            "unnamed_cells": block.unnamed_cells,
            "stray_quotes": block.stray_quotes,
            "footer_notes": block.notes,
        }
        for code, lines in kinds.items():
            if lines:
                count, first = self._found.get(code, (0, source.place(min(lines))))
                self._found[code] = count + len(lines), first

    def notices(self) -> list[Notice]:
        return [
            Notice(code=code, message=self._MESSAGES[code].format(n=n, s="s" * (n != 1), first=at))
            for code, (n, at) in self._found.items()
        ]
