"""A table's vector column. Each cell is the text of a JSON array of numbers, as in a CSV file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.compute.arrays import Floats
from app.core.values import quoted

_NUMBER = r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*"
_ARRAY = rf"^\[{_NUMBER}(,{_NUMBER})*\]$"


def are_arrays(texts: pa.Array) -> pa.Array:
    return pc.match_substring_regex(texts, _ARRAY)


def from_lists(lists: pa.Array) -> pa.Array:
    """Write Arrow lists of numbers as cells. No digit is lost."""
    numbers = lists.cast(pa.list_(pa.float64()), safe=False).cast(pa.list_(pa.string()))
    joined = pc.binary_join(numbers, ",")
    # Joining gives null for a list that holds a null, which must not pass as a missing vector.
    joined = pc.if_else(lists.is_valid(), joined.fill_null("null"), None)
    return pc.binary_join_element_wise("[", joined, "]", "")


def lengths(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.add(pc.count_substring(cells.cast(pa.string()), ","), 1)


def parse(cells: pa.ChunkedArray, length: int) -> tuple[Floats, dict[int, str]]:
    """Return the vectors as rows, and by row why a cell is not one. Such rows and missing values
    are NaN."""
    texts = cells.cast(pa.string()).combine_chunks()
    is_array = np.asarray(are_arrays(texts).fill_null(False))
    sizes = np.asarray(lengths(texts).fill_null(0))
    sound = is_array & (sizes == length)
    numbers = pc.split_pattern(pc.ascii_trim(texts.filter(sound), "[]"), ",").flatten()
    matrix = np.full((len(texts), length), np.nan)
    parsed = pc.ascii_trim_whitespace(numbers).cast(pa.float64())
    matrix[sound] = parsed.to_numpy().reshape(-1, length)
    bad = (sizes > 0) & ~np.isfinite(matrix).all(axis=1)
    matrix[bad] = np.nan
    return matrix, {
        row: f"the vector's length is {sizes[row]:,}, and must be {length:,}"
        if is_array[row] and not sound[row]
        else f"{quoted(texts[row].as_py())} is not an array of finite numbers"
        for row in np.flatnonzero(bad).tolist()
    }
