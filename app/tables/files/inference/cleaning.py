"""Preparing cells for inference and parsing: trimming, missing values, and stacking columns."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.pipeline.cells import BLANKS, MissingMarkers, clean_text
from app.tables.dictionaries import decode

Key = TypeVar("Key", bound=Hashable)

MAX_STACKED_CELLS = 8192
"""A longer column repays calls of its own, whose fast paths no other column's cells then spoil."""


def clean_cells(cells: pa.Array, missing_values: Sequence[str]) -> pa.Array:
    """The cells as `clean_text` gives them, and null where they are blank or a marker."""
    return mask_markers(clean_texts(decode(cells)), missing_values)


def clean_texts(cells: pa.Array) -> pa.Array:
    if not pa.types.is_string(cells.type):
        return cells
    # Most blocks of numbers have no blanks or accents, which one scan of their bytes shows.
    data = text_bytes(cells)
    if data.max(initial=0) > 127:
        encoded = cells.dictionary_encode()
        distinct = pa.array(map(clean_text, encoded.dictionary.to_pylist()), pa.string())
        return distinct.take(encoded.indices)
    return pc.utf8_trim(cells, BLANKS) if data.min(initial=127) <= ord(" ") else cells


def is_numeric(cells: pa.Array) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def text_bytes(texts: pa.Array) -> NDArray[np.uint8]:
    """The texts end to end."""
    _, offsets, data = texts.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    return np.frombuffer(data or b"", np.uint8)[start:end]


@lru_cache(32)
def _read_markers(*missing_values: str) -> MissingMarkers:
    return MissingMarkers(missing_values)


def mask_markers(cells: pa.Array, missing_values: Sequence[str]) -> pa.Array:
    """Texts match a marker as written, and numbers and timestamps by value."""
    markers = _read_markers(*missing_values)
    if pa.types.is_string(cells.type):
        missing = pc.is_in(cells, pa.array(markers.texts))
    elif pa.types.is_timestamp(cells.type):
        missing = pc.is_in(cells, pa.array(markers.microseconds, cells.type))
    else:
        numbers = cells.cast(pa.float64(), safe=False)
        missing = pc.is_nan(numbers)
        for number in markers.numbers:
            missing = pc.or_(missing, pc.equal(numbers, number))
    return pc.if_else(missing, None, cells) if missing.true_count else cells


def mask_number_markers(values: pa.Array, missing_values: Sequence[str]) -> pa.Array:
    """Null where a value that has been read equals a marker by value, as -999.0 equals -999."""
    markers = _read_markers(*missing_values)
    if not (markers.microseconds if pa.types.is_timestamp(values.type) else markers.numbers):
        return values
    if pa.types.is_string(values.type):
        spelled = [text for text in values.unique().drop_null().to_pylist() if text in markers]
        return mask_markers(values, spelled)
    return mask_markers(values, missing_values)


def to_text(cells: pa.Array) -> pa.Array:
    """Cells as text. A whole number has no point, so that 1 and 1.0 are one category."""
    if pa.types.is_timestamp(cells.type):
        return pc.replace_substring_regex(cells.cast(pa.string()), r"( 00:00:00)?\.000000$", "")
    if not pa.types.is_floating(cells.type):
        return decode(cells).cast(pa.string())
    is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
    whole = pc.if_else(is_whole, cells, None).cast(pa.int64(), safe=False)
    return pc.coalesce(whole.cast(pa.string()), cells.cast(pa.string()))


def fill_nulls(values: pa.Array, texts: pa.Array, read: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """`values` are what a quick way made of the texts. `read` gets only those that it left null."""
    if values.null_count == texts.null_count:
        return values
    left = pc.and_(values.is_null(), texts.is_valid())
    return pc.replace_with_mask(values, left, read(texts.filter(left)))


def stack_columns(
    columns: Sequence[pa.Array], keys: Sequence[Key]
) -> Iterator[tuple[Key, pa.Array, dict[int, slice]]]:
    """For each key and Arrow type: the columns' cells, and each column's span by its position."""
    groups: dict[tuple[Key, int, int], list[int]] = defaultdict(list)
    for position, (cells, key) in enumerate(zip(columns, keys, strict=True)):
        alone = position if len(cells) > MAX_STACKED_CELLS else -1
        groups[key, cells.type.id, alone].append(position)
    for (key, *_), positions in groups.items():
        stacked = [columns[at] for at in positions]
        ends = pairwise(accumulate(map(len, stacked), initial=0))
        spans = {at: slice(*span) for at, span in zip(positions, ends, strict=True)}
        yield key, pa.concat_arrays(stacked), spans
