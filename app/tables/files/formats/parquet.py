"""Parquet. Numbers and times keep their types. Other values become text, as in a CSV file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.config.limits import MB, Limits
from app.tables import dictionaries, vectors
from app.tables.dictionaries import value_type
from app.tables.files.formats.floats import widen
from app.tables.files.formats.header import enforce_width, name_columns
from app.tables.files.formats.streams import damaged_error, enforce_size, reopen
from app.tables.files.inference.cleaning import to_text
from app.tables.files.options import ReadOptions
from app.tables.files.profile import Layout
from app.tables.files.source import Declared, FileSource, RawBlock, block_bytes

_MAX_INT64_DIGITS = 18
_MAX_INDEX_BYTES = 3
_FIRST_TIME, _LAST_TIME = np.array([datetime.min, datetime.max], "M8[us]").view(np.int64).tolist()
_STRINGS = pa.string(), pa.large_string(), pa.string_view()


def open_parquet(file: IO[bytes], options: ReadOptions, limits: Limits) -> FileSource:
    with _open(file) as table:
        schema, metadata = table.schema_arrow, table.metadata
        enforce_width(len(schema), limits)
        rows, width = metadata.num_rows, len(schema)
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        enforce_size(max(size, rows * width), limits)  # encoded, repeated values take no room
        row_bytes = max(8 * width, size // max(1, rows), 1)
        step = max(1, min(1 << 16, 4 * block_bytes(width) // row_bytes))
        nested = {field.name for field in schema if not _is_readable(field, table, step, options)}
        repeating = _repeating_strings(table)
    naming = name_columns(schema.names, limits, nested)
    kept = [schema.field(position).name for position in naming.positions]

    def blocks() -> Iterator[RawBlock]:
        with _open(file, repeating) as table:
            end = 0
            for batch in table.iter_batches(step, columns=kept, use_threads=False):
                start, end = end, end + len(batch)
                native = list(map(_decode_bytes, batch.select(kept).columns))
                columns = list(map(_to_raw_cells, native))
                positions = np.arange(start, end) + 1
                yield RawBlock(columns, positions, positions, end / rows, native=native)

    declared: dict[str, Declared] = {
        name: "dictionary" if pa.types.is_dictionary(kind) else "string"
        for name, kind in zip(naming.names, (schema.field(each).type for each in kept), strict=True)
        if _is_bytes(value_type(kind)) or value_type(kind) in _STRINGS
    }
    layout = Layout(format="parquet")
    return FileSource(naming.names, layout, blocks, naming.warnings, declared=declared)


@contextmanager
def _open(file: IO[bytes], as_dictionaries: Sequence[int] = ()) -> Iterator[pq.ParquetFile]:
    # Without a buffer size, Arrow holds a whole row group in memory, however large.
    with reopen(file) as stream:
        try:
            yield pq.ParquetFile(
                stream,
                buffer_size=MB // 16,
                read_dictionary=as_dictionaries,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # nanoseconds overflow after the year 2262
            )
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, MemoryError):
                raise
            raise damaged_error("Parquet") from None


def _repeating_strings(table: pq.ParquetFile) -> list[int]:
    """The columns of strings that take so little room that they must be stored as indices."""
    strings = {field.name for field in table.schema_arrow if field.type in _STRINGS[:2]}
    groups = list(map(table.metadata.row_group, range(table.num_row_groups)))
    return [
        at
        for at in range(table.metadata.num_columns)
        if table.schema.column(at).path in strings
        and all(
            group.column(at).has_dictionary_page
            and group.column(at).total_uncompressed_size < _MAX_INDEX_BYTES * group.num_rows
            for group in groups
        )
    ]


def _is_readable(field: pa.Field, table: pq.ParquetFile, step: int, options: ReadOptions) -> bool:
    kind = value_type(field.type)
    if _is_bytes(kind):
        batches = table.iter_batches(step, columns=[field.name], use_threads=False)
        return all(_are_texts(batch.column(0)) for batch in batches)
    if _is_list_of_numbers(kind):
        return options.names_vector(field.name)
    is_flat = not (pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))
    return is_flat or kind == pa.uuid()


def _is_bytes(kind: pa.DataType) -> bool:
    plain = pa.binary(), pa.large_binary(), pa.binary_view()
    return kind in plain or pa.types.is_fixed_size_binary(kind)


def _are_texts(cells: pa.Array) -> bool:
    """Impala and old Spark store strings as bare bytes. NUL may pad a text, but is not in one."""
    try:
        texts = _decode_bytes(cells)
    except pa.ArrowInvalid:
        return False
    return not pc.match_substring_regex(texts, r"\x00[^\x00]").true_count


def _decode_bytes(cells: pa.Array) -> pa.Array:
    return cells.cast(pa.string()) if _is_bytes(value_type(cells.type)) else cells


def _is_list_of_numbers(kind: pa.DataType) -> bool:
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    return bool(pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))


def _to_raw_cells(cells: pa.Array) -> pa.Array:
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return dictionaries.map_values(_to_raw_cells, cells)
    if pa.types.is_boolean(kind):
        return dictionaries.look_up(pa.array(["false", "true"]), cells.cast(pa.int32()))
    if _is_list_of_numbers(kind):
        return vectors.from_lists(cells)
    if pa.types.is_floating(kind):
        return widen(cells)
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return cells.cast(pa.int64())
    if pa.types.is_decimal(kind):
        return _from_decimals(cells)
    if pa.types.is_duration(kind):
        return pc.divide(cells.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    if pa.types.is_temporal(kind) and not pa.types.is_time(kind):
        return _from_times(cells)
    if kind == pa.uuid():
        return pa.array([cell and str(cell) for cell in cells.to_pylist()], pa.string())
    texts = cells.cast(pa.string())
    texts.validate(full=True)  # Parquet's reader does not check that text is UTF-8
    return texts


def _from_times(cells: pa.Array) -> pa.Array:
    """A year that does not have four digits is left as text, which no rule reads as a date."""
    stamps = cells.cast(pa.timestamp("us"), safe=False)
    first, last = pc.min_max(stamps.view(pa.int64())).as_py().values()
    is_usual = first is not None and first >= _FIRST_TIME and last <= _LAST_TIME
    return stamps if is_usual else to_text(stamps)


def _from_decimals(cells: pa.Array) -> pa.Array:
    """Whole numbers keep every digit, since databases hold ids in types such as DECIMAL(38, 10)."""
    try:
        digits = cells.cast(pa.decimal256(76, 0)).cast(pa.string())
    except pa.ArrowInvalid:  # Some have a fraction.
        return cells.cast(pa.string()).cast(pa.float64())  # the direct cast is not rounded well
    is_long = pc.greater(pc.binary_length(digits), _MAX_INT64_DIGITS)
    return digits if is_long.true_count else digits.cast(pa.int64())
