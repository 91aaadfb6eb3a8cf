"""A column's cells as numbers, texts or labels, whatever type the table gave it."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from app.core.errors import Invalid
from app.core.values import ColumnType, Label, as_text, quoted
from app.pipeline import dates
from app.pipeline.cells import USUAL_MISSING, clean_category, is_number
from app.tables import dictionaries
from app.tables.table import Column

NO_NUMBER = [
    *USUAL_MISSING,
    *["None", "none", "Null", "na", "N.A.", "n.a.", "NAN", "NaT", "-", "--", "–", "—", "."],
    *["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!", "#FIELD!"],
    *["#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#EXTERNAL!", "#PYTHON!", "#TIMEOUT!"],
    "#GETTING_DATA",
]
"""Cells that are missing among numbers or dates, though some could be a category among words."""


def distinct(cells: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.intp]]:
    """The distinct values, and each row's position among them: -1 where it is missing."""
    encoded = dictionaries.encode(cells.combine_chunks())
    return encoded.dictionary, encoded.indices.fill_null(-1).to_numpy().astype(np.intp)


def nulls(kind: ColumnType, rows: int) -> pa.ChunkedArray:
    """A column of this type that has no value."""
    types = {"numeric": pa.int64(), "date": pa.timestamp("us")}
    return pa.chunked_array([pa.nulls(rows, types.get(kind, pa.string()))])


def texts(values: pa.Array) -> list[str]:
    """Values that are not missing, as the texts by which categories are matched."""
    if pa.types.is_timestamp(values.type):
        return dates.iso_texts(_days(values))
    if pa.types.is_string(values.type):
        return list(values.to_numpy(zero_copy_only=False))
    return [as_text(value) for value in values.to_pylist()]


def strings(cells: pa.ChunkedArray) -> list[str | None]:
    """Each row's text; None where it is missing."""
    if pa.types.is_string(cells.type):
        return list(cells.to_numpy())
    values, positions = distinct(cells)
    known = [*texts(values), None]
    return [known[position] for position in positions.tolist()]


def hashes(cells: pa.ChunkedArray) -> NDArray[np.int64]:
    """A 64-bit hash of each row's text, as a category. The missing cells share one."""
    values, positions = distinct(cells)
    known = [xxh3_64_intdigest(text.encode()) for text in [*map(clean_category, texts(values)), ""]]
    return np.array(known, np.uint64).view(np.int64)[positions]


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
    """Numbers, or days if `wanted` is `date`; NaN where a cell is missing. Refuses other cells."""
    values, faults = parse_numbers(cells, wanted)
    if faults:
        fault = next(iter(faults.values()))
        detail = f"The column {quoted(name)} is wanted as {wanted}, but {fault}."
        raise Invalid("invalid_data", detail)
    return values


def parse_numbers(
    cells: pa.ChunkedArray, wanted: ColumnType
) -> tuple[NDArray[np.float64], dict[int, str]]:
    """Like `numbers`, but a cell that cannot be read is NaN, and its fault is given by row."""
    if wanted == "date" and pa.types.is_timestamp(cells.type):
        return _days(cells), {}
    if wanted != "date" and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        return np.asarray(cells.to_numpy(), np.float64), {}
    values, positions = distinct(cells)
    written = texts(values)
    parsed = np.array([*(_parse(text, wanted) for text in written), np.nan])
    bad = [at for at, text in enumerate(written) if np.isnan(parsed[at]) and text not in NO_NUMBER]
    noun = "an ISO 8601 date" if wanted == "date" else "a finite number"
    rows = np.flatnonzero(np.isin(positions, bad)).tolist()
    faults = {row: f"{quoted(written[positions[row]])} is not {noun}" for row in rows}
    return parsed[positions], faults


def _days(stamps: pa.Array) -> NDArray[np.float64]:
    counts = pc.cast(stamps, pa.int64()).to_numpy(zero_copy_only=False)
    return np.asarray(counts, np.float64) / dates.MICROSECONDS_PER_DAY


def _parse(text: str, wanted: ColumnType) -> float:
    try:
        if wanted != "date":
            return number if math.isfinite(number := float(text)) else math.nan
        if is_number(text):
            return dates.from_number(float(text)) / dates.MICROSECONDS_PER_DAY
        return dates.days(text)
    except ValueError:
        return math.nan
