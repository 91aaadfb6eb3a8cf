"""A query's rows as Arrow batches, in bounded memory and in the database's own types."""

import select
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus
from pyarrow import csv
from sqlalchemy import Connection, text

from app.config.limits import MB
from app.connections.queries import as_statement, describe, names_of, with_literal
from app.connections.transactions import is_psycopg, transaction
from app.core.errors import Invalid
from app.core.values import as_text
from app.settings import Settings
from app.tables.request_data import QueryData

BATCH_BYTES = 4 * MB
BATCH_CELLS = 100_000

_FINITE = "CASE WHEN isfinite({0}) THEN {0} END"
_POSTGRESQL_TYPES = {
    "bool": (pa.bool_(), "{0}"),
    **dict.fromkeys(["int2", "int4", "int8"], (pa.int64(), "{0}")),
    "float4": (pa.float32(), "{0}"),
    "float8": (pa.float64(), "{0}"),
    "date": (pa.date32(), _FINITE),
    "timestamp": (pa.timestamp("us"), _FINITE),
    "timestamptz": (pa.timestamp("us", "UTC"), f"{_FINITE} AT TIME ZONE 'UTC' || 'Z'"),
    "interval": (pa.float64(), "extract(epoch FROM {0})"),
    **dict.fromkeys(["_float4", "_float8"], (pa.string(), "array_to_json({0})")),
    "enum": (pa.dictionary(pa.int32(), pa.string()), "{0}"),
}
"""By a type's name: what Arrow reads, and the expression that writes it so. The rest is text."""
_TYPE_NAMES = text(
    "SELECT oid, CASE typtype WHEN 'e' THEN 'enum' ELSE typname::text END FROM pg_type "
    "WHERE oid = ANY(:oids)"
)


def read_query(data: QueryData, settings: Settings) -> Generator[pa.RecordBatch]:
    """A column's type may widen from one batch to the next, as from whole numbers to fractions."""
    with transaction(data.connection, settings) as connection:
        if is_psycopg(connection):
            yield from _copy_out(connection, with_literal(data))
            return
        streaming = connection.execution_options(stream_results=True)
        result = streaming.execute(as_statement(data, connection))
        names = names_of(result)
        # SQLite's own cursor streams, and gives rows faster. Another may have read ahead.
        rows: Any = result.cursor if connection.dialect.name == "sqlite" else iter(result)
        width, height = len(names), max(1, BATCH_CELLS // len(names))
        while cells := list(chain.from_iterable(islice(rows, height))):
            yield pa.record_batch([_to_array(cells[at::width]) for at in range(width)], names)


def _to_array(cells: Sequence[Any]) -> pa.Array:
    """A column that mixes types, as SQLite allows, becomes text."""
    if not isinstance(next((cell for cell in cells if cell is not None), None), Decimal):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(cells)
        return pa.array([None if cell is None else as_text(cell) for cell in cells], pa.string())
    return _parse_decimals(pa.array([None if cell is None else str(cell) for cell in cells]))


def _parse_decimals(texts: pa.Array) -> pa.Array:
    """Whole numbers keep every digit, since they may be ids."""
    try:
        texts[:100].cast(pa.decimal128(38))  # Arrow is slow to refuse many cells.
        return texts.cast(pa.decimal128(38))
    except pa.ArrowInvalid:
        return texts.cast(pa.float64())


def _copy_out(connection: Connection, query: str) -> Iterator[pa.RecordBatch]:
    """PostgreSQL writes CSV and Arrow parses it, so no cell becomes a Python object."""
    columns = describe(connection, query)
    oids = [column.type_code for column in columns]
    known: dict[int, str] = dict(connection.execute(_TYPE_NAMES, {"oids": oids}).all())
    kinds = {f"c{at}": known[oid] for at, oid in enumerate(oids)}
    plans = {key: _POSTGRESQL_TYPES.get(kind, (pa.string(), "{0}")) for key, kind in kinds.items()}
    selected = ", ".join(expression.format(key) for key, (_, expression) in plans.items())
    source = f"(\n{query}\n) q ({', '.join(kinds)})"
    statement = f"COPY (SELECT {selected} FROM {source}) TO STDOUT (FORMAT csv)"
    for lines in _receive(connection, statement):
        table = _parse_csv(lines, {key: kind for key, (kind, _) in plans.items()})
        for batch in table.to_batches():
            arrays = [
                _parse_decimals(batch[c]) if kinds[c] == "numeric" else batch[c] for c in kinds
            ]
            yield pa.record_batch(arrays, [column.name for column in columns])


def _receive(connection: Connection, statement: str) -> Iterator[bytearray]:
    """Whole rows. psycopg's own `copy` takes several times as long over each one as libpq does."""
    driver: Any = connection.connection.driver_connection
    libpq = driver.pgconn
    if (result := libpq.exec_params(statement.encode(), [])).status == ExecStatus.COPY_OUT:
        lines, next_row = bytearray(), libpq.get_copy_data
        try:
            while (row := next_row(1))[0] >= 0:
                lines += row[1]
                if not row[0]:  # libpq's own wait would hold the interpreter.
                    select.select([libpq.socket], [], [])
                    libpq.consume_input()
                elif len(lines) >= BATCH_BYTES:
                    yield lines
                    lines = bytearray()
        except GeneratorExit:
            connection.invalidate()  # In the middle of a COPY, it could not roll back.
            raise
        if (result := libpq.get_result()).status == ExecStatus.COMMAND_OK:
            libpq.get_result()
            yield from filter(None, [lines])
            return
    raise error_from_result(result)


def _parse_csv(lines: bytearray, types: dict[str, pa.DataType]) -> pa.Table:
    try:
        return csv.read_csv(
            pa.BufferReader(lines),
            csv.ReadOptions(column_names=list(types), block_size=len(lines) + 1, use_threads=False),
            csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=types,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                true_values=["t"],
                false_values=["f"],
            ),
        )
    except pa.ArrowInvalid as error:
        detail = (
            f"The query gave a value that cannot be read, such as a date outside the years 1 to "
            f"9999. Leave it out, or cast its column to text. ({error})"
        )
        raise Invalid.at(["query"], "query_failed", detail) from None
