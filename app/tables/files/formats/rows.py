"""Irregular rows of text files and sheets: empty, too long, a repeated header, or a footer."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.tables.files.formats.footer import Row, find_footer
from app.tables.files.formats.header import SAMPLE_ROWS, Header
from app.tables.files.source import RawBlock

_REPEAT = "repeats the column names. Remove it."
_MAX_BLOCK_ROWS = 1 << 18


def ragged_message(n_cells: int, n_names: int) -> str:
    return (
        f"has {n_cells} cell{'s' * (n_cells != 1)} where the header names {n_names}. Mend it, "
        "quoting any cell that holds the delimiter, or set `delimiter`, `quote` or `header_row`."
    )


def table_rows(blocks: Iterable[RawBlock], header: Header) -> Iterator[RawBlock]:
    """The table in blocks of text that hold every row below the header.

    Empty rows are dropped, except in a table of one column, where that is how a missing cell looks.
    """
    rows = _without_footer(_fit_to_header(blocks, header))
    n_columns = sum(1 for name in header.names if name.strip())
    return _with_missing_cells(rows) if n_columns == 1 else rows


def _fit_to_header(blocks: Iterable[RawBlock], header: Header) -> Iterator[RawBlock]:
    """Drop the empty rows, and the columns past the last name.

    A cell in such a column is counted if the header has a blank above it, and is a fault if not.
    """
    notes = [header.line] * header.n_notes
    for block in blocks:
        yield _fit_block(replace(block, unnamed_cells=[*notes, *block.unnamed_cells]), header)
        notes = []


def _fit_block(block: RawBlock, header: Header) -> RawBlock:
    n_names = len(header.names)
    faults = dict.fromkeys(_repeated_header_lines(block, header.names), _REPEAT) | dict(
        block.faults
    )
    unnamed_cells = list(block.unnamed_cells)
    for position in range(n_names, len(block.columns)):
        lines = block.lines[~_blank_rows([block.columns[position]])].tolist()
        if position < header.n_slots:
            unnamed_cells += lines
        else:
            faults |= dict.fromkeys(lines, ragged_message(position + 1, n_names))
    named = block.columns[:n_names]
    block = replace(block, columns=named, faults=faults, unnamed_cells=unnamed_cells)
    return block.filter(~_blank_rows(named) | ~block.sound())


def _repeated_header_lines(block: RawBlock, names: Sequence[str]) -> list[int]:
    """The lines that repeat the header, as in files that were concatenated."""
    same = np.full(len(block), len(names) > 1)
    for name, cells in zip(names, block.columns, strict=False):
        if not same.any():
            return []
        same &= np.asarray(pc.equal(cells, name).fill_null(False))
    return list(block.lines[same].tolist())


def _blank_rows(columns: Sequence[pa.Array]) -> NDArray[np.bool_]:
    """The rows with nothing in any of the columns."""
    blank = np.ones(len(columns[0]), bool)
    for cells in columns:
        empty = pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True)
        blank &= empty.to_numpy(zero_copy_only=False)
        if not blank.any():
            break
    return blank


def _without_footer(blocks: Iterable[RawBlock]) -> Iterator[RawBlock]:
    """The last blocks are held back until the file ends, since a footer may span two of them."""
    held: deque[RawBlock] = deque()
    for block in blocks:
        held.append(block)
        while sum(map(len, held)) - len(held[0]) >= SAMPLE_ROWS:
            yield held.popleft()
    has_footer = any(row.may_be_footer for row in _last_rows(held, 1))
    footer = find_footer(_last_rows(held, SAMPLE_ROWS)) if has_footer else []
    for block in held:
        yield _mark_footer(block, footer) if footer else block


def _last_rows(blocks: Sequence[RawBlock], count: int) -> list[Row]:
    rows: list[Row] = []
    for block in reversed(blocks):
        if not (taken := min(len(block), count - len(rows))):
            continue
        stacked = pa.concat_arrays([column[-taken:] for column in block.columns])
        texts = pc.utf8_trim_whitespace(stacked).fill_null("").to_pylist()
        cells, ragged = (texts[row::taken] for row in range(taken)), ~block.sound()[-taken:]
        rows[:0] = map(Row, block.positions[-taken:].tolist(), cells, ragged.tolist())
    return rows


def _mark_footer(block: RawBlock, footer: Sequence[Row]) -> RawBlock:
    """Drop the notes. The totals stay, so that a scored file can say why they have no result."""
    is_total = np.isin(block.positions, [row.position for row in footer if row.is_summary])
    is_note = (block.positions >= footer[0].position) & ~is_total
    totals, notes = block.lines[is_total].tolist(), block.lines[is_note].tolist()
    return replace(
        block.filter(~is_note),
        faults={line: fault for line, fault in block.faults.items() if line not in totals + notes},
        unnamed_cells=[line for line in block.unnamed_cells if line not in notes],
        stray_quotes=[line for line in block.stray_quotes if line not in notes],
        totals=totals,
        notes=notes,
    )


def _with_missing_cells(blocks: Iterable[RawBlock]) -> Iterator[RawBlock]:
    """Put back the empty rows that come before the last row, as rows of missing cells."""
    start = 1
    for block in blocks:
        end = int(block.positions[-1]) + 1 if block else start
        if end - start == len(block):
            yield block
        else:
            yield block.filter(np.zeros(len(block), bool))  # for what it has to report
            for first in range(start, end, _MAX_BLOCK_ROWS):
                yield _spread(block, np.arange(first, min(end, first + _MAX_BLOCK_ROWS)))
        start = end


def _spread(block: RawBlock, positions: NDArray[np.int64]) -> RawBlock:
    """The block's rows at these positions, with an empty row where it has none."""
    following = np.searchsorted(block.positions, positions)
    distances = block.positions[following] - positions
    columns = [cells.take(pa.array(following, mask=distances > 0)) for cells in block.columns]
    return RawBlock(
        columns, block.lines[following] - distances, positions, block.done, block.faults
    )
