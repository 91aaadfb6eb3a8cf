"""Frames and records, to what the service reads and back. pandas and polars are optional."""

import math
import os
import re
import tempfile
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

Frame: TypeAlias = Any
"""A pandas or a polars DataFrame."""
Records: TypeAlias = Sequence[Mapping[str, Any]]
Table: TypeAlias = Frame | Records | str | os.PathLike[str]

_NARROW_FLOATS = {
    "float32": "float32",
    "float[pyarrow]": "float32",
    "float16": "float16",
    "halffloat[pyarrow]": "float16",
}


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def library_of(data: object) -> str | None:
    """`pandas` or `polars` for a frame of that library, found without importing either."""
    frames = (kind for kind in type(data).__mro__ if kind.__name__ == "DataFrame")
    found = (kind.__module__.partition(".")[0] for kind in frames)
    return next((name for name in found if name in ("pandas", "polars")), None)


def require_table(data: object) -> None:
    is_records = isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data)
    if not (is_path(data) or library_of(data) or is_records):
        raise TypeError(
            "A table is a pandas or polars DataFrame, a list of dicts, or a path. "
            f"This {type(data).__name__} is none of them."
        )


def stored_name(column: object) -> str:
    """The name that the service gives to a file's column."""
    visible = str(column).replace("\0", "").replace("\ufeff", "")
    return unicodedata.normalize("NFC", visible.strip())


def columns_of(data: Frame | Records) -> dict[str, list[Any]]:
    """The cells as JSON holds them."""
    if library_of(data):
        return {name: _cells(_values(column)) for name, column in _series(data).items()}
    names = dict.fromkeys(name for row in data for name in row)
    return {str(name): _cells([row.get(name) for row in data]) for name in names}


def _series(frame: Frame) -> dict[str, Any]:
    names = list(map(str, frame.columns))
    if len(set(names)) < len(names):
        raise ValueError("The frame has two columns of the same name. Rename one.")
    return {text: frame[name] for text, name in zip(names, frame.columns, strict=True)}


def _values(column: Any) -> list[Any]:
    """A series' values. Narrow floats stay NumPy's, since `to_list` would add digits to them."""
    categories = getattr(column.dtype, "categories", None)
    dtype = str(getattr(categories, "dtype", column.dtype)).lower()
    values = list(column.to_list())
    if not (narrow := _NARROW_FLOATS.get(dtype)):
        return values
    import numpy as np

    return list(np.array(list(map(_cell, values)), np.float64).astype(narrow))


def _cells(values: list[Any]) -> list[Any]:
    return [value if type(value) in (str, int, bool) else _cell(value) for value in values]


def _cell(value: Any) -> Any:
    """NaN, and pandas's NA and NaT, are null. A duration is seconds, as it is in a file."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return int(value)  # It may be an id, with more digits than a float holds.
    if type(value).__name__ in _NARROW_FLOATS:  # The service reads float32's 0.1 as 0.1, too.
        return _cell(float(value if value.is_integer() else str(value)))
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else float(value)
    if isinstance(value, datetime):
        return _timestamp(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | tuple):
        return _cells(list(value))
    if hasattr(value, "tolist"):  # NumPy gives a time in nanoseconds as a bare integer.
        precise = value.dtype.kind in "mM"
        return _cell((value.astype(f"{value.dtype.kind}8[us]") if precise else value).tolist())
    return value if isinstance(value, str | int) else str(value)


def as_id(cell: Any) -> Any:
    """A number as the digits that the service reads from a file, so that 7.0 is the id 7."""
    if isinstance(cell, float):
        return as_id(int(cell)) if cell.is_integer() else str(cell)
    return str(cell) if isinstance(cell, int) and cell.bit_length() > 63 else cell


def _timestamp(moment: datetime) -> str:
    """Spelled as the service spells a Parquet file's, so that both give the same category."""
    in_utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    text = in_utc.isoformat(" ", "microseconds")
    return text.removesuffix(".000000").removesuffix(" 00:00:00")


@contextmanager
def as_file(data: Table, name: str = "frame") -> Iterator[Path]:
    """A path as it is. A frame or records become a temporary Parquet file of this name."""
    require_table(data)
    if is_path(data):
        yield Path(data)  # type: ignore[arg-type]
        return
    import pyarrow.parquet as pq

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, re.sub(r"[^\w .-]", "_", name.removesuffix(".parquet")) + ".parquet")
        pq.write_table(_arrow_table(data), path)
        yield path


def dated_name(subject: str) -> str:
    return f"{subject}-{datetime.now(UTC):%Y-%m-%d-%H%M%S}"


def _arrow_table(data: Frame | Records) -> Any:
    import pyarrow as pa

    def column(values: Any) -> Any:
        try:
            array = values.to_arrow() if library_of(data) == "polars" else pa.array(values)
            kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
            # Times of day, and pandas's periods and intervals, go as the text that JSON carries.
            if not (isinstance(kind, pa.BaseExtensionType) or pa.types.is_time(kind)):
                return array
        except (pa.ArrowException, OverflowError):  # Numbers among strings, for one.
            pass
        cells = _cells(list(values))
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())

    columns = _series(data) if library_of(data) else columns_of(data)
    return pa.table({name: column(values) for name, values in columns.items()})


def read_options(data: Table, target: str | None = None) -> dict[str, Any]:
    """The options under which a frame's Parquet file means what the frame does.

    A frame has nulls, so a string such as "NA" is a level. Its categoricals are categories, even
    of numbers, and a target of strings stays strings.
    """
    if is_path(data):
        return {}
    require_table(data)
    series = _series(data) if library_of(data) else {}
    types = {
        stored_name(name): "categorical"
        for name, column in series.items()
        if stored_name(name) != target and str(column.dtype).lower().startswith(("categor", "enum"))
    }
    if isinstance(first_label(data, target), str):
        types[str(target)] = "categorical"
    return {"missing_values": [], **({"types": types} if types else {})}


def first_label(data: Any, target: str | None) -> Any:
    """The first cell of the target that is not missing. A path has none."""
    if target is None or is_path(data):
        return None
    if library_of(data):
        values = next((data[name] for name in data.columns if stored_name(name) == target), ())
    else:
        values = (row[name] for row in data for name in row if stored_name(name) == target)
    return next((cell for cell in map(_cell, values) if cell is not None), None)


def like(data: Frame | Records | None, columns: Mapping[str, Any]) -> Any:
    """The columns as the kind of table that `data` is. For None, pandas's if it is installed."""
    library = "pandas" if data is None and find_spec("pandas") else library_of(data)
    if library == "pandas":
        import pandas

        return pandas.DataFrame(columns, index=getattr(data, "index", None))
    if library == "polars":
        import polars

        return polars.DataFrame(columns)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
