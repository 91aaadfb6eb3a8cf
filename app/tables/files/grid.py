"""Fitting the rows of a text file or a sheet to its header."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.tables.files.header import Header
from app.tables.files.source import Block

_REPEAT = "repeats the column names. Remove it."


def ragged(n_cells: int, n_names: int) -> str:
    return (
        f"has {n_cells} cell{'s' * (n_cells != 1)} where the header names {n_names}. Mend it, "
        "quoting any cell that holds the delimiter, or set `delimiter`, `quote` or `header_row`."
    )


def fit_to_header(blocks: Iterable[Block], header: Header) -> Iterator[Block]:
    """Drop the empty rows, and the columns past the last name.

    A cell in such a column is counted if the header has a blank above it, and is a fault if not.
    """
    notes = [header.line] * header.n_notes
    for block in blocks:
        yield _fitted(replace(block, unnamed_cells=[*notes, *block.unnamed_cells]), header)
        notes = []


def _fitted(block: Block, header: Header) -> Block:
    n_names = len(header.names)
    faults = dict.fromkeys(_repeats(block, header.names), _REPEAT) | dict(block.faults)
    unnamed_cells = list(block.unnamed_cells)
    for position in range(n_names, len(block.columns)):
        lines = block.lines[~_blank([block.columns[position]])].tolist()
        if position < header.n_slots:
            unnamed_cells += lines
        else:
            faults |= dict.fromkeys(lines, ragged(position + 1, n_names))
    named = block.columns[:n_names]
    block = replace(block, columns=named, faults=faults, unnamed_cells=unnamed_cells)
    return block.filter(~_blank(named) | ~block.sound())


def _repeats(block: Block, names: Sequence[str]) -> list[int]:
    """The lines that repeat the header, as in files that were concatenated."""
    same = np.full(len(block), len(names) > 1)
    for name, cells in zip(names, block.columns, strict=False):
        if not (same.any() and pa.types.is_string(cells.type)):
            return []
        same &= np.asarray(pc.equal(cells, name).fill_null(False))
    return list(block.lines[same].tolist())


def _blank(columns: Sequence[pa.Array]) -> NDArray[np.bool_]:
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
