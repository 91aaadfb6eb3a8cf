"""Irregular rows of text files and sheets: empty, too long, a repeated header, or totals."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.tables.files.formats.header import Header
from app.tables.files.source import FileSource, RawBlock

_REPEAT = "repeats the column names. Remove it."

_TOTAL = re.compile(r"\s*((grand )?totals?|sum)\s*:?\s*", re.IGNORECASE)


def ragged_message(n_cells: int, n_names: int) -> str:
    return (
        f"has {n_cells} cell{'s' * (n_cells != 1)} where the header names {n_names}. Mend it, "
        "quoting any cell that holds the delimiter, or set `delimiter`, `quote` or `header_row`."
    )


def fit_to_header(blocks: Iterable[RawBlock], header: Header) -> Iterator[RawBlock]:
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
        if not (same.any() and pa.types.is_string(cells.type)):
            return []
        same &= np.asarray(pc.equal(cells, name).fill_null(False))
    return list(block.lines[same].tolist())


def _blank_rows(columns: Sequence[pa.Array]) -> NDArray[np.bool_]:
    """The rows with nothing in any of the columns."""
    blank = np.ones(len(columns[0]), bool)
    for cells in columns:
        if pa.types.is_string(cells.type):
            empty = pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True)
        else:
            empty = cells.is_null()
        blank &= empty.to_numpy(zero_copy_only=False)
        if not blank.any():
            break
    return blank


def ends_in_totals(block: RawBlock, source: FileSource) -> bool:
    """Whether the last row starts with a word like Total that no row above it has."""
    if source.layout.format not in ("csv", "xlsx"):
        return False
    if len(block.columns) < 2 or len(block) < 3 or not pa.types.is_string(block.columns[0].type):
        return False
    first = block.columns[0]
    word = first[-1].as_py() or ""
    return bool(_TOTAL.fullmatch(word)) and pc.equal(first, word).true_count == 1
