"""Parquet. Numbers stay numbers; other values become the text that a CSV file would hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.limits import MB, Limits
from app.tables import vectors
from app.tables.files.formats.header import name_columns
from app.tables.files.formats.streams import damaged_error, enforce_size, reopen
from app.tables.files.options import ReadOptions
from app.tables.files.profile import Layout
from app.tables.files.source import FileSource, RawBlock, block_bytes


def open_parquet(file: IO[bytes], options: ReadOptions, limits: Limits) -> FileSource:
    with _open(file) as table:
        schema, metadata = table.schema_arrow, table.metadata
    nested = {
        field.name
        for field in schema
        if not _is_flat(field.type)
        and not (_is_list_of_numbers(field.type) and options.names_vector(field.name))
    }
    naming = name_columns(schema.names, limits, nested)
    kept = [schema.field(position).name for position in naming.positions]
    rows = metadata.num_rows
    size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    enforce_size(max(size, rows * len(kept)), limits)  # encoded, repeated values take no room
    row_bytes = max(8 * len(kept), size // max(1, rows))
    step = max(1, min(1 << 15, 4 * block_bytes(len(kept)) // row_bytes))

    def blocks() -> Iterator[RawBlock]:
        with _open(file) as table:
            end = 0
            for batch in table.iter_batches(step, columns=kept, use_threads=False):
                start, end = end, end + len(batch)
                native = batch.select(kept).columns
                columns = [_to_numbers_or_text(cells) for cells in native]
                yield RawBlock(columns, np.arange(start, end) + 1, end / rows, native=native)

    return FileSource(naming.names, Layout(format="parquet"), blocks, naming.warnings)


@contextmanager
def _open(file: IO[bytes]) -> Iterator[pq.ParquetFile]:
    # Without a buffer size, Arrow holds a whole row group in memory, however large.
    with reopen(file) as stream:
        try:
            yield pq.ParquetFile(
                stream,
                buffer_size=MB // 16,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # nanoseconds overflow after the year 2262
            )
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, MemoryError):
                raise
            raise damaged_error("Parquet") from None


def _is_flat(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_flat(kind.value_type)
    is_bytes = "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType)
    return kind == pa.uuid() or not (pa.types.is_nested(kind) or is_bytes)


def _is_list_of_numbers(kind: pa.DataType) -> bool:
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    return bool(pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))


def _to_numbers_or_text(cells: pa.Array) -> pa.Array:
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _to_numbers_or_text(cells.dictionary_decode())
    if _is_list_of_numbers(kind):
        return vectors.from_lists(cells)
    if pa.types.is_floating(kind):
        return cells.cast(pa.float64())
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return cells.cast(pa.int64())
    if pa.types.is_decimal(kind) and kind.scale > 0:
        return cells.cast(pa.string()).cast(pa.float64())  # the direct cast is not rounded well
    if pa.types.is_duration(kind):
        return pc.divide(cells.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    if pa.types.is_timestamp(kind):
        texts = cells.cast(pa.timestamp("us"), safe=False).cast(pa.string())
        return pc.replace_substring_regex(texts, r"( 00:00:00)?\.000000$", "")
    if kind == pa.uuid():
        return pa.array([cell and str(cell) for cell in cells.to_pylist()], pa.string())
    texts = cells.cast(pa.string())
    texts.validate(full=True)  # Parquet's reader does not check that text is UTF-8
    return texts
