"""Categories that are numbers, which programs pad as they please: pandas writes 1 as 1.0."""

import re
from collections.abc import Sequence

import pyarrow as pa

from app.tables import cells

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def respelled(column: pa.ChunkedArray, known: Sequence[str]) -> pa.ChunkedArray:
    """Each number that is not `known` as written, spelled as the known one of its value."""
    by_value = {float(text): text for text in known if _PLAIN_NUMBER.fullmatch(text)}
    if not by_value or not pa.types.is_string(column.type):
        return column
    values, positions = cells.distinct(column)
    exact = set(known)
    texts = [
        by_value.get(float(text), text)
        if text not in exact and _PLAIN_NUMBER.fullmatch(text)
        else text
        for text in values.to_pylist()
    ]
    return pa.chunked_array([texts], pa.string()).take(pa.array(positions, mask=positions < 0))
