"""Frames and records, to what the service reads and back. pandas and polars are optional."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, time, timedelta
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

Frame: TypeAlias = Any
"""A pandas or a polars DataFrame."""
Records: TypeAlias = Sequence[Mapping[str, Any]]
Table: TypeAlias = Frame | Records | str | os.PathLike[str]


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def library_of(data: object) -> str | None:
    """`pandas` or `polars` for a frame of that library, found without importing either."""
    found = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((name for name in found if name in ("pandas", "polars")), None)


def columns_of(data: Frame | Records) -> dict[str, list[Any]]:
    """The cells as JSON holds them."""
    if library_of(data):
        return {name: _cells(column.to_list()) for name, column in _series(data).items()}
    if not isinstance(data, Sequence) or not all(isinstance(row, Mapping) for row in data):
        raise TypeError("A table is a pandas or polars frame, a path, or a list of dicts.")
    names = dict.fromkeys(name for row in data for name in row)
    return {str(name): _cells([row.get(name) for row in data]) for name in names}


def _series(frame: Frame) -> dict[str, Any]:
    names = list(map(str, frame.columns))
    if len(set(names)) < len(names):
        raise ValueError("The frame has two columns of the same name. Rename one.")
    return {text: frame[name] for text, name in zip(names, frame.columns, strict=True)}


def _cells(values: list[Any]) -> list[Any]:
    return [value if type(value) in (str, int, bool) else _cell(value) for value in values]


def _cell(value: Any) -> Any:
    """NaN, and pandas's NA and NaT, are null. A duration is seconds, as it is in a file."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, list | tuple):
        return _cells(list(value))
    if hasattr(value, "tolist"):  # NumPy gives a time in nanoseconds as a bare integer.
        precise = value.dtype.kind in "mM"
        return _cell((value.astype(f"{value.dtype.kind}8[us]") if precise else value).tolist())
    return value if isinstance(value, str | int) else str(value)


@contextmanager
def as_file(data: Table) -> Iterator[Path]:
    """A path as it is. A frame or records become a temporary Parquet file."""
    if is_path(data):
        yield Path(data)  # type: ignore[arg-type]
        return
    import pyarrow.parquet as pq

    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(_arrow_table(data), path := Path(folder, "frame.parquet"))
        yield path


def _arrow_table(data: Frame | Records) -> Any:
    import pyarrow as pa

    def column(values: Any) -> Any:
        try:
            array = values.to_arrow() if library_of(values) == "polars" else pa.array(values)
            if not isinstance(array.type, pa.BaseExtensionType):  # pandas's periods and intervals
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
    series = _series(data) if library_of(data) else {}
    types = {
        name: "categorical"
        for name, column in series.items()
        if name != target and str(column.dtype).lower().startswith(("categor", "enum"))
    }
    if isinstance(first_label(data, target), str):
        types[str(target)] = "categorical"
    return {"missing_values": [], **({"types": types} if types else {})}


def first_label(data: Table, target: str | None) -> Any:
    if target is None or is_path(data):
        return None
    if library_of(data):
        values = _series(data).get(target, ())
    else:
        values = (row.get(target) for row in data)  # type: ignore[union-attr]
    return next((cell for cell in map(_cell, values) if cell is not None), None)


def like(data: Table, columns: Mapping[str, Any]) -> Any:
    """The columns as the kind of table that `data` is. For a path, pandas's if it is installed."""
    library = "pandas" if is_path(data) and find_spec("pandas") else library_of(data)
    if library == "pandas":
        import pandas

        return pandas.DataFrame(columns, index=None if is_path(data) else data.index)  # type: ignore[union-attr]
    if library == "polars":
        import polars

        return polars.DataFrame(columns)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
