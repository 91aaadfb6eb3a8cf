"""Dictionary-encoded columns. A category has few distinct cells, and work is done on those.

A dictionary holds each value once, and no null. It may hold values that no row has.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

SAMPLE_ROWS = 1024
_MAX_DISTINCT_SHARE = 0.9
_WIDE = pa.dictionary(pa.int32(), pa.string())


def is_encoded(cells: pa.Array | pa.ChunkedArray) -> bool:
    return isinstance(cells.type, pa.DictionaryType)


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if isinstance(kind, pa.DictionaryType) else kind


def repeats(cells: pa.Array) -> bool:
    """Whether the first cells repeat enough for a dictionary to save work."""
    sample = cells[:SAMPLE_ROWS]
    return is_encoded(cells) or len(sample.unique()) < _MAX_DISTINCT_SHARE * len(sample)


def is_worth_encoding(cells: pa.Array) -> bool:
    """In a short column, finding the distinct cells takes longer than reading them all."""
    is_long_text = len(cells) >= SAMPLE_ROWS and pa.types.is_string(cells.type)
    return is_encoded(cells) or (is_long_text and repeats(cells))


def encode(cells: pa.Array) -> pa.DictionaryArray:
    """With a dictionary of just the values that occur, in the order in which they first do."""
    if not is_encoded(cells):
        return _narrow((found := cells.dictionary_encode()).indices, found.dictionary)
    first = cells.indices[:SAMPLE_ROWS].unique().drop_null().to_numpy()
    if len(first) == len(cells.dictionary):  # The first cells show every value, and their order.
        if (np.diff(first) == 1).all():
            return _narrow(cells.indices, cells.dictionary)
        ranks = pa.array(first.argsort().astype(_index_type(len(first))))
        return _narrow(_take(ranks, cells.indices), cells.dictionary.take(first))
    used = cells.indices.dictionary_encode()
    return _narrow(used.indices, cells.dictionary.take(used.dictionary))


def decode(cells: pa.Array) -> pa.Array:
    return _take(cells.dictionary, cells.indices) if is_encoded(cells) else cells


def count(cells: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """The distinct cells, in the order in which they first occur, and how often each does."""
    values, counts = cells.value_counts().flatten()
    return decode(values), counts.to_numpy()


def look_up(values: pa.Array, indices: pa.Array) -> pa.Array:
    """Each index's value, encoded if the values are strings. They may repeat, or be null."""
    if not pa.types.is_string(values.type):
        return _take(values, indices)
    distinct = values.dictionary_encode()
    if len(distinct.dictionary) < len(values):
        indices = _take(distinct.indices, indices)
    return pa.DictionaryArray.from_arrays(indices, distinct.dictionary, safe=False)


def map_values(function: Callable[[pa.Array], pa.Array], cells: pa.Array) -> pa.Array:
    """Apply a function of single cells. If they are encoded, it sees only their dictionary."""
    if not is_encoded(cells):
        return function(cells)
    return look_up(function(cells.dictionary), cells.indices)


def concatenate(parts: Sequence[pa.Array], as_dictionary: bool) -> pa.Array:
    """Parts may be encoded or not."""
    if not as_dictionary:
        return pa.concat_arrays(list(map(decode, parts)))
    encoded = (part if is_encoded(part) else part.dictionary_encode() for part in parts)
    cells = pa.concat_arrays([part.cast(_WIDE) for part in encoded])
    return _narrow(cells.indices, cells.dictionary)


def _narrow(indices: pa.Array, values: pa.Array) -> pa.DictionaryArray:
    kind = pa.from_numpy_dtype(_index_type(len(values)))
    return pa.DictionaryArray.from_arrays(indices.cast(kind, safe=False), values, safe=False)


def _index_type(n_values: int) -> np.dtype[np.signedinteger]:
    """Arrow counts indices of one byte several times faster than wider ones."""
    return np.min_scalar_type(-n_values - 1)


def _take(values: pa.Array, indices: pa.Array) -> pa.Array:
    return pc.take(values, indices, boundscheck=False)
