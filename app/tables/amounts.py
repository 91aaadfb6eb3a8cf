"""Find the amounts that a JSON request sent as strings, by the rule that holds for files."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from app.pipeline.cells import USUAL_MISSING, MissingMarkers, clean_text, is_number
from app.tables.files.inference.codes import find_codes
from app.tables.files.inference.column_types import ClassifiedCells, ColumnStats, infer_type
from app.tables.files.options import ReadOptions

MARKERS = MissingMarkers(USUAL_MISSING)


def find_amounts(columns: Mapping[str, Sequence[Any]]) -> set[str]:
    """The columns whose strings are all plain numbers or missing, and do not look like codes."""
    texts = {name: stats for name, cells in columns.items() if (stats := _survey(cells))}
    if not texts:
        return set()
    # Where some amounts are JSON numbers, the sender chose strings for the others.
    numbers = {
        name: _gather(pa.array([0]), is_text=False)
        for name, cells in columns.items()
        if any(type(cell) in (int, float) for cell in cells)
    }
    return texts.keys() - find_codes(texts | numbers)


def _survey(cells: Sequence[Any]) -> ColumnStats | None:
    """None unless they are numbers in strings. Any other column is given up at its first cell."""
    numbers, markers = [], []
    for cell in cells:
        if isinstance(cell, str) and is_number(text := clean_text(cell)):
            numbers.append(text)
        elif isinstance(cell, str) and cell in MARKERS:
            markers.append(text)
        elif cell is not None:
            return None
    if not numbers:
        return None
    stats = _gather(pa.array(numbers), is_text=True)
    stats.markers.update(filter(None, markers))
    return stats if infer_type(stats) == "numeric" else None


def _gather(cells: pa.Array, *, is_text: bool) -> ColumnStats:
    stats, rows = ColumnStats(), np.ones(len(cells), np.int64)
    stats.add(ClassifiedCells.of(cells, rows, ReadOptions()), "string" if is_text else None, str)
    return stats
