"""What text files and sheets share: rows that are empty, overrun the names or repeat them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.tables.files.source import Block

_REPEAT = "repeats the column names. Remove it."


def ragged(n_cells: int, n_names: int) -> str:
    return (
        f"has {n_cells} cell{'s' * (n_cells != 1)} where the header names {n_names}. Mend it, "
        "quoting any cell that holds the delimiter, or set `delimiter` or `header_row`."
    )


def squared(block: Block, names: Sequence[str]) -> Block:
    """Without empty rows. Cells past the last name must be blank, as a trailing delimiter's are."""
    n_names = len(names)
    faults = dict.fromkeys(_repeats(block, names), _REPEAT) | dict(block.faults)
    for position in range(n_names, len(block.columns)):
        overrun = block.lines[~_blank([block.columns[position]])]
        faults |= dict.fromkeys(overrun.tolist(), ragged(position + 1, n_names))
    kept = ~_blank(block.columns) | ~block.sound()
    return replace(block, columns=block.columns[:n_names], faults=faults).filter(kept)


def _repeats(block: Block, names: Sequence[str]) -> list[int]:
    """The lines that hold the header again, as files that were joined end to end do."""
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
