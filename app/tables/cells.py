"""A column's cells as numbers, texts or labels, whatever type the table gave it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.errors import Invalid
from app.pipeline import dates
from app.tables.table import Column
from app.values import ColumnType, Label, as_text, quoted


def distinct(cells: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.intp]]:
    """The distinct values, and each row's position among them: -1 where it is missing."""
    encoded = cells.combine_chunks().dictionary_encode()
    return encoded.dictionary, encoded.indices.fill_null(-1).to_numpy().astype(np.intp)


def texts(values: pa.Array) -> list[str]:
    """Values that are not missing, as the texts by which categories are matched."""
    if pa.types.is_timestamp(values.type):
        return [dates.iso_text(days) for days in _days(values)]
    return [as_text(value) for value in values.to_pylist()]


def strings(cells: pa.ChunkedArray) -> list[str | None]:
    """Each row's text; None where it is missing."""
    values, positions = distinct(cells)
    known = [*texts(values), None]
    return [known[position] for position in positions.tolist()]


def labels(values: pa.Array, column: Column) -> list[Label]:
    """Values that are not missing, as labels: exactly as they were sent or written."""
    if column.spellings is not None:
        return [column.spellings.get(text, text) for text in texts(values)]
    if pa.types.is_timestamp(values.type):
        return list(texts(values))
    found = values.to_pylist()
    if not pa.types.is_floating(values.type):
        return list(found)
    for value in found:
        if not value.is_integer() or abs(value) > 1 << 53:
            raise Invalid(
                "invalid_labels",
                f"The target {quoted(column.name)} holds {value}, which is a measurement and no "
                "class. Choose a column of classes, or group the values into classes first.",
            )
    return [int(value) for value in found]


def numbers(cells: pa.ChunkedArray, name: str, wanted: ColumnType) -> NDArray[np.float64]:
    """Numbers, or days if `wanted` is `date`; NaN where a cell is missing."""
    if pa.types.is_string(cells.type):
        values, positions = distinct(cells)
        parse = dates.days if wanted == "date" else _finite
        return np.array([*_parsed(values.to_pylist(), parse, name, wanted), np.nan])[positions]
    if pa.types.is_timestamp(cells.type) != (wanted == "date") or pa.types.is_boolean(cells.type):
        raise _not(wanted, name, next(iter(texts(cells.drop_null()[:1].combine_chunks())), ""))
    return _days(cells) if wanted == "date" else np.asarray(cells.to_numpy(), np.float64)


def _days(stamps: pa.Array) -> NDArray[np.float64]:
    counts = pc.cast(stamps, pa.int64()).to_numpy(zero_copy_only=False)
    return np.asarray(counts, np.float64) / dates.MICROSECONDS_A_DAY


def _finite(text: str) -> float:
    if not np.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _parsed(
    values: Sequence[str], parse: Callable[[str], float], name: str, wanted: ColumnType
) -> list[float]:
    parsed: list[float] = []
    try:
        for value in values:
            parsed.append(parse(value))
    except ValueError:
        raise _not(wanted, name, values[len(parsed)]) from None
    return parsed


def _not(wanted: ColumnType, name: str, value: Any) -> Invalid:
    kind = "an ISO 8601 date" if wanted == "date" else "a number"
    return Invalid(
        "invalid_data",
        f"The column {quoted(name)} is wanted as {wanted}, but {quoted(value)} is not {kind}.",
    )
