"""Writing scores to a table, in one transaction, in place of the rows that have the same key."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa
from pyarrow import csv
from sqlalchemy.types import TypeEngine

from app.config.connections import require_writable
from app.connections.fitting import as_texts, fit
from app.connections.tables import find_table, match_columns, misfit, new_table
from app.connections.transactions import is_psycopg, transaction
from app.core.errors import Invalid
from app.core.values import listed, quoted
from app.settings import Settings
from app.storage.database import lock
from app.tables.request_data import OutputTable

BATCH_ROWS = 20_000


def write_scores(
    output: OutputTable,
    scores: pq.ParquetFile,
    key: Sequence[str],
    settings: Settings,
    before_commit: Callable[[], None] = lambda: None,
    scored: pq.ParquetFile | None = None,
) -> int:
    """Returns how many rows were replaced. A table that does not exist is made.

    If `scores` are only the top rows, `scored` has the key of every row, and those all go.
    """
    require_writable(output.connection, output.table, settings.connections)
    with transaction(output.connection, settings, write=True) as connection:
        lock(connection, f"classifyd {output.table}")  # Two writers would both insert a key.
        existing = find_table(connection, output.table)
        table = _create(connection, output.table, scores) if existing is None else existing
        columns = match_columns(table, scores.schema_arrow.names)
        keys, replaced = {name: columns[name] for name in key}, 0
        if existing is not None:
            dated = {x.name for x in scores.schema_arrow if pa.types.is_temporal(x.type)}
            times = [column.name for name, column in keys.items() if name in dated]
            batches = _fitted(scored or scores, keys, key, connection.dialect)
            with _staged(connection, keys, batches) as staged:
                if not output.key:
                    _refuse_repeated(connection, list(staged.columns))
                replaced = _delete(connection, table, keys, times, staged)
        _insert(connection, table, _fitted(scores, columns, key, connection.dialect))
        if existing is None and not output.key:
            _refuse_repeated(connection, list(keys.values()))
        before_commit()
    return replaced


def _create(connection: sa.Connection, name: str, scores: pq.ParquetFile) -> sa.Table:
    dialect, columns = connection.dialect, []
    for field in scores.schema_arrow:
        if len(field.name.encode()) > dialect.max_identifier_length:
            raise misfit(name, f"the name {quoted(field.name)} is too long for the database")
        columns.append(sa.Column(field.name, _sql_type(field.type), quote=True))
    table = new_table(name, columns)
    table.create(connection)
    return table


def _sql_type(kind: pa.DataType) -> TypeEngine[Any]:
    if pa.types.is_boolean(kind):
        return sa.Boolean()
    if pa.types.is_integer(kind):
        return sa.BigInteger()
    if pa.types.is_floating(kind):
        return sa.Double()
    if pa.types.is_decimal(kind):
        return sa.Numeric(38, kind.scale).with_variant(sa.Numeric(), "postgresql")
    if pa.types.is_timestamp(kind):
        return sa.DateTime(timezone=kind.tz is not None)
    return sa.Date() if pa.types.is_date(kind) else sa.Text()


@contextmanager
def _staged(
    connection: sa.Connection, keys: Mapping[str, sa.Column[Any]], batches: Iterable[pa.RecordBatch]
) -> Iterator[sa.Table]:
    """The keys in a temporary table of the same types, so that one statement can use them all."""
    selected = sa.select(*keys.values()).where(sa.false())
    creation = selected.into("classifyd_keys", temporary=True)
    connection.execute(creation)
    _insert(connection, creation.table, batches)
    if is_postgresql := connection.dialect.name == "postgresql":
        connection.exec_driver_sql("ANALYZE classifyd_keys")
    yield creation.table
    if is_postgresql:  # Behind a pooler, the session outlives the connection.
        creation.table.drop(connection)


def _refuse_repeated(connection: sa.Connection, key: Sequence[sa.Column[Any]]) -> None:
    """Writing both rows would count someone twice, and writing one would lose a score."""
    repeated = sa.select(*key).group_by(*key).having(sa.func.count() > 1).subquery()
    if count := connection.scalar(sa.select(sa.func.count()).select_from(repeated)):
        detail = (
            f"Several rows have the same {listed(column.name for column in key)}, for {count:,} of "
            "those keys, so no score was written. Check the query's joins. If such rows are "
            "meant, give `output.key`."
        )
        raise Invalid.at(["output", "key"], "repeated_key", detail)


def _delete(
    connection: sa.Connection,
    table: sa.Table,
    keys: Mapping[str, sa.Column[Any]],
    times: Sequence[str],
    staged: sa.Table,
) -> int:
    as_text = times if connection.dialect.name == "sqlite" else ()
    old, new = (
        [_in_full(column) if column.name in as_text else column for column in columns]
        for columns in (keys.values(), staged.columns)
    )
    is_known = sa.tuple_(*old).in_(sa.select(*new))
    return max(connection.execute(sa.delete(table).where(is_known)).rowcount, 0)


def _in_full(time: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """SQLite holds a time as text, which other programs write with a `T` or with more zeros."""
    text = sa.func.rtrim(sa.func.replace(time, "T", " "), "Z")
    return text.concat(sa.func.substr(" 00:00:00.000000", sa.func.length(text) - 9))


def _insert(connection: sa.Connection, table: sa.Table, batches: Iterable[pa.RecordBatch]) -> None:
    preparer, driver = connection.dialect.identifier_preparer, connection.connection.cursor()
    for batch in batches:
        names = ", ".join(map(preparer.quote_identifier, batch.schema.names))
        target = f"{preparer.format_table(table)} ({names})"
        if is_psycopg(connection):
            lines = pa.BufferOutputStream()
            csv.write_csv(batch, lines, csv.WriteOptions(include_header=False))
            # SQLAlchemy has doubled each percent sign, and COPY has no placeholders.
            with driver.copy(f"COPY {target % ()} FROM STDIN (FORMAT csv)") as copy:
                copy.write(memoryview(lines.getvalue()))
        elif connection.dialect.name == "sqlite":
            cells = (as_texts(x) if pa.types.is_temporal(x.type) else x for x in batch.columns)
            marks = ", ".join("?" * batch.num_columns)
            rows = list(zip(*(column.to_pylist() for column in cells), strict=True))
            driver.executemany(f"INSERT INTO {target} VALUES ({marks})", rows)
        else:
            connection.execute(sa.insert(table), batch.to_pylist())


def _fitted(
    scores: pq.ParquetFile,
    columns: Mapping[str, sa.Column[Any]],
    key: Sequence[str],
    dialect: sa.Dialect,
) -> Iterator[pa.RecordBatch]:
    """These columns of the scores, under the table's names and in its types."""
    for batch in scores.iter_batches(BATCH_ROWS, columns=list(columns), use_threads=False):
        for name in key:
            if batch[name].null_count:
                detail = (
                    f"A row has no {quoted(name)}, so it could never be replaced. No score was "
                    "written. Give each row one, or leave those rows out."
                )
                raise Invalid.at(["output"], "missing_key", detail)
        cells = [fit(batch[name], column, dialect) for name, column in columns.items()]
        yield pa.record_batch(cells, [column.name for column in columns.values()])
