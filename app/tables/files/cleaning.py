"""Cells without the blanks around them, and null where they mean "no value"."""

import math
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BLANKS = " \t\n\r\0\u00a0\u2009\u200b\u202f\u3000\ufeff"


def cleaned(cells: pa.Array, missing_values: Sequence[str]) -> pa.Array:
    if pa.types.is_string(cells.type):
        cells = _trimmed(cells)
        missing = pc.is_in(cells, pa.array(["", *map(str.strip, missing_values)]))
    else:
        numbers = cells.cast(pa.float64(), safe=False)
        missing = pc.is_nan(numbers)
        for number in _numbers_among(missing_values):
            missing = pc.or_(missing, pc.equal(numbers, number))
    return pc.if_else(missing, None, cells) if missing.true_count else cells


def written(cells: pa.Array) -> pa.Array:
    """Cells as text. A whole number has no point, so that 1 and 1.0 are one category."""
    if not pa.types.is_floating(cells.type):
        return cells.cast(pa.string())
    is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
    whole = pc.if_else(is_whole, cells, None).cast(pa.int64(), safe=False)
    return pc.coalesce(whole.cast(pa.string()), cells.cast(pa.string()))


def _trimmed(texts: pa.Array) -> pa.Array:
    # One look at the bytes spares most blocks of numbers all work cell by cell.
    data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    if data.max(initial=0) > 127:
        return _composed(pc.utf8_trim(texts, _BLANKS))
    return pc.utf8_trim(texts, _BLANKS) if data.min(initial=127) <= ord(" ") else texts


def _composed(texts: pa.Array) -> pa.Array:
    """An accent is one character with its letter, though macOS saves two; a space is a space."""
    encoded = texts.dictionary_encode()
    distinct = [unicodedata.normalize("NFC", text) for text in encoded.dictionary.to_pylist()]
    spaced = pc.replace_substring_regex(pa.array(distinct, pa.string()), "[\u00a0\u202f]", " ")
    return spaced.take(encoded.indices)


def _numbers_among(texts: Sequence[str]) -> set[float]:
    numbers = set()
    for text in texts:
        with suppress(ValueError):
            numbers.add(float(text))
    return {number for number in numbers if not math.isnan(number)}
