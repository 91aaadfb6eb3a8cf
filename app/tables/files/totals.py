"""The row of totals under a spreadsheet's table, which is left out of the data."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from app.tables.files.source import Block, Source

_TOTAL = re.compile(r"\s*((grand )?totals?|sum)\s*:?\s*", re.IGNORECASE)


def ends_in_totals(block: Block, source: Source) -> bool:
    """Whether the last row starts with a word like Total that no row above it has."""
    if source.layout.format not in ("csv", "xlsx"):
        return False
    if len(block.columns) < 2 or len(block) < 3 or not pa.types.is_string(block.columns[0].type):
        return False
    first = block.columns[0]
    word = first[-1].as_py() or ""
    return bool(_TOTAL.fullmatch(word)) and pc.equal(first, word).true_count == 1
