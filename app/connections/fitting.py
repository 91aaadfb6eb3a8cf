"""Converting a column of scores to the type of a table's column, unless that would lose something.

The databases cannot be left to it: SQLite stores anything anywhere, and PostgreSQL drops the time
of day from a value that goes into a column of dates.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.connections.tables import misfit
from app.core.values import quoted

_WHOLE = pa.decimal128(38)


def fit(cells: pa.Array, column: sa.Column[Any], dialect: sa.Dialect) -> pa.Array:
    try:
        return _convert(_plain(cells), column.type, dialect.name == "sqlite")
    except (ValueError, pa.ArrowNotImplementedError):
        kind = column.type.compile(dialect)
        cause = f"its column {quoted(column.name)} is {kind}, which cannot hold their values"
        raise misfit(column.table.fullname, cause) from None


def as_texts(cells: pa.Array) -> pa.Array:
    """A time is in UTC, and midnight is written as a date."""
    if not pa.types.is_timestamp(cells.type):
        return cells.cast(pa.string())
    texts = cells.cast(pa.timestamp("us")).cast(pa.string())
    return pc.replace_substring_regex(texts, r"( 00:00:00)?\.000000$", "")


def _plain(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return _plain(cells.dictionary_decode())
    if pa.types.is_timestamp(cells.type):
        return cells.cast(pa.timestamp("us"), safe=False)
    if cells.type == pa.uuid():
        return pa.array([cell and str(cell) for cell in cells.to_pylist()], pa.string())
    return cells.cast(pa.string()) if pa.types.is_string_view(cells.type) else cells


def _convert(cells: pa.Array, kind: sa.types.TypeEngine[Any], is_sqlite: bool) -> pa.Array:
    """Raises ValueError for a loss. Another type, such as UUID, is the database's to check."""
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), pa.string())
    is_temporal = pa.types.is_temporal(cells.type)
    if isinstance(kind, sa.Date | sa.DateTime):
        if not (is_temporal or pa.types.is_string(cells.type)):
            raise ValueError("a number is no date")
        times = cells.cast(pa.timestamp("us"))
        if isinstance(kind, sa.DateTime):
            return times
        return _without_loss(times, pa.date32())
    if isinstance(kind, sa.Integer | sa.Numeric | sa.Float | sa.Boolean) and is_temporal:
        raise ValueError("a date is no number")
    if isinstance(kind, sa.Boolean):
        is_text = pa.types.is_string(cells.type)
        return cells.cast(pa.bool_()) if is_text else _without_loss(cells, pa.bool_())
    if isinstance(kind, sa.Integer) or (isinstance(kind, sa.Numeric) and kind.scale == 0):
        if pa.types.is_string(cells.type):  # The id 007 is not 7.
            return _without_loss(cells, pa.int64() if is_sqlite else _WHOLE)
        is_long = pa.types.is_decimal(cells.type) and not isinstance(kind, sa.Integer)
        return cells if is_long and not is_sqlite else cells.cast(pa.int64())
    if isinstance(kind, sa.String):
        return as_texts(cells)
    if isinstance(kind, sa.Numeric | sa.Float):
        return _as_numbers(cells, kind, is_sqlite)
    return as_texts(cells) if is_sqlite and pa.types.is_decimal(cells.type) else cells


def _as_numbers(cells: pa.Array, kind: sa.types.TypeEngine[Any], is_sqlite: bool) -> pa.Array:
    """A fraction may be rounded. A whole number may be an id, so it has to keep every digit."""
    if pa.types.is_string(cells.type) and pc.all(pc.ascii_is_decimal(cells)).as_py():
        cells = _without_loss(cells, _WHOLE)
    is_decimal = pa.types.is_decimal(cells.type)
    if not (pa.types.is_integer(cells.type) or (is_decimal and cells.type.scale == 0)):
        is_kept = pa.types.is_floating(cells.type) or (is_decimal and not is_sqlite)
        return cells if is_kept else cells.cast(pa.float64())
    if isinstance(kind, sa.Float):
        is_single = isinstance(kind, sa.REAL) and not is_sqlite
        return cells.cast(pa.int64()).cast(pa.float32() if is_single else pa.float64())
    return cells.cast(pa.int64()) if is_sqlite else cells


def _without_loss(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    converted = cells.cast(kind)
    if not converted.cast(cells.type).equals(cells):
        raise ValueError("a value would change")
    return converted
