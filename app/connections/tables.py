"""Finding and checking the table that scores go to. Servers import this: it has no PyArrow."""

import warnings
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Column, Connection, MetaData, Table, Text, exc, false, select

from app.connections.transactions import transaction
from app.core.errors import Invalid
from app.core.values import listed, quoted
from app.settings import Settings
from app.tables.request_data import OutputTable

_TRANSACTIONAL_DDL = ("postgresql", "sqlite")


def check_output(output: OutputTable, names: Sequence[str], settings: Settings) -> None:
    """Have the database check the account's rights, by a write of no rows that is rolled back."""
    seconds = settings.database_timeout_seconds
    with transaction(output.connection, settings, write=True, seconds=seconds) as connection:
        if (table := find_table(connection, output.table)) is not None:
            columns = list(match_columns(table, names).values())
            connection.execute(table.delete().where(false()))
            connection.execute(table.insert().from_select(columns, select(*columns).where(false())))
        elif connection.dialect.name in _TRANSACTIONAL_DDL:
            new_table(output.table, [Column("prediction", Text)]).create(connection)
        connection.rollback()


def new_table(name: str, columns: Sequence[Column[Any]]) -> Table:
    schema, own = _split_name(name)
    return Table(own, MetaData(), *columns, schema=schema, quote=True)


def _split_name(name: str) -> tuple[str | None, str]:
    """The schema, which ends at the first dot, and the table."""
    schema, dot, table = name.partition(".")
    return (schema, table) if dot else (None, name)


def find_table(connection: Connection, name: str) -> Table | None:
    schema, own = _split_name(name)
    try:
        # SQLAlchemy warns of types and indexes that it does not know, which do not matter here.
        with warnings.catch_warnings(action="ignore", category=exc.SAWarning):
            return Table(
                own, MetaData(), schema=schema, autoload_with=connection, resolve_fks=False
            )
    except exc.NoSuchTableError:
        return None


def match_columns(table: Table, names: Sequence[str]) -> dict[str, Column[Any]]:
    """The table's column for each name. A name that was not quoted may have changed its case."""
    exact = {column.name: column for column in table.columns}
    others = {name.casefold(): exact[name] for name in exact if name not in names}
    found = {x: exact[x] if x in exact else others.pop(x.casefold(), None) for x in names}
    if absent := [name for name, column in found.items() if column is None]:
        raise misfit(table.fullname, f"it has no column {listed(absent)}")
    return {name: column for name, column in found.items() if column is not None}


def misfit(table: str, cause: str) -> Invalid:
    detail = (
        f"The scores do not fit the table {quoted(table)}: {cause}. Nothing was changed. Alter "
        "the table, or write to a new one."
    )
    return Invalid.at(["output", "table"], "table_mismatch", detail)
