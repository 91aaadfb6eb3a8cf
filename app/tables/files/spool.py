"""Holding a stream of typed batches as a Parquet file, which is then read as an upload would be."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from app.config.limits import Limits
from app.tables.files.formats.header import enforce_width


def spool(
    batches: Iterator[pa.RecordBatch], new_file: Callable[[], IO[bytes]], limits: Limits
) -> IO[bytes] | None:
    """None if there is no row. If a column's type widens, the earlier rows are written again."""
    batches = filter(len, batches)
    if (batch := next(batches, None)) is None:
        return None
    schema, batches = batch.schema, chain([batch], batches)
    enforce_width(len(schema), limits)
    while True:
        file = new_file()
        with _writer(file, schema) as writer:
            for batch in batches:
                if batch.schema != schema and (wider := _widen(schema, batch.schema)) != schema:
                    break
                writer.write_batch(batch if batch.schema == schema else _cast(batch, schema))
                what, remedy = "The rows take at least {} bytes", "Select fewer rows or columns."
                limits.enforce("max_upload_bytes", file.tell(), what, remedy)
            else:
                return file
        batches, schema = chain(_read_and_close(file), [batch], batches), wider


def _writer(file: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    """The file is read at once and thrown away, so no time goes to making it small."""
    return pq.ParquetWriter(
        file, schema, compression="none", use_dictionary=False, write_statistics=False
    )


def _read_and_close(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    with file:
        table = pq.ParquetFile(file)
        for group in range(table.num_row_groups):
            yield from table.read_row_group(group, use_threads=False).to_batches()


def _widen(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    pairs = zip(first, second, strict=True)
    return pa.schema([old.with_type(_common_type(old, new)) for old, new in pairs])


def _common_type(old: pa.Field, new: pa.Field) -> pa.DataType:
    try:
        schemas = [pa.schema([old]), pa.schema([new])]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Beside fractions, a long whole number is rounded, as it is in any file."""
    pairs = zip(batch.columns, schema.types, strict=True)
    columns = [cells.cast(kind, safe=not pa.types.is_floating(kind)) for cells, kind in pairs]
    return pa.record_batch(columns, schema=schema)
