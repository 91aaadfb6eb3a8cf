"""A user's query as a statement, and its columns. Servers import this, so it has no PyArrow.

The query always stands in a subquery, where the database accepts nothing but a selection.
"""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import date
from itertools import pairwise
from typing import Any

import psycopg
from sqlalchemy import Connection, CursorResult, Date, TextClause, bindparam, text
from sqlglot import Dialect, Token, TokenError, TokenType

from app.connections.transactions import is_psycopg, transaction
from app.core.errors import Invalid
from app.core.values import listed
from app.settings import Settings
from app.tables.request_data import QueryData

_SQLGLOT_NAMES = {"postgresql": "postgres", "mssql": "tsql", "mariadb": "mysql"}


def read_column_names(data: QueryData, settings: Settings) -> list[str]:
    """Have the database check the query, without reading a row."""
    seconds = settings.database_timeout_seconds
    with transaction(data.connection, settings, seconds=seconds) as connection:
        if is_psycopg(connection):
            return [column.name for column in describe(connection, with_literal(data))]
        return names_of(connection.execute(as_statement(data, connection, "WHERE 1 = 0")))


def names_of(result: CursorResult[Any]) -> list[str]:
    """In a subquery, SQLite renames a second column `a` to `a:1`."""
    names = list(result.keys())
    copies = {found[1] for name in names if (found := re.fullmatch(r"(.*):\d+", name))}
    _refuse_repeated([*names, *copies])
    return names


def _refuse_repeated(names: Sequence[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise _refusal(
            f"More than one column is named {listed(twice)}. Select it once, or rename one with AS."
        )


def as_statement(data: QueryData, connection: Connection, condition: str = "") -> TextClause:
    pieces = _split_at_parameter(data, connection.dialect.name)
    query = "(:as_of)".join(piece.replace(":", r"\:") for piece in pieces)
    statement = text(f"SELECT * FROM (\n{query}\n) q {condition}")
    if len(pieces) == 1:
        return statement
    return statement.bindparams(bindparam("as_of", data.as_of, Date))


def with_literal(data: QueryData) -> str:
    """For PostgreSQL's COPY, which takes no parameters. A date has only digits and hyphens."""
    pieces = _split_at_parameter(data, "postgresql")
    return f"(DATE '{data.as_of or date.min}')".join(pieces)


def describe(connection: Connection, query: str) -> Sequence[psycopg.Column]:
    """PostgreSQL plans a cursor without running it, and refuses all but one whole selection."""
    driver: Any = connection.connection.driver_connection
    with driver.cursor("described") as cursor:
        columns: list[psycopg.Column] | None = cursor.execute(query).description
    if not columns:
        raise _refusal("The query gives no columns.")
    _refuse_repeated([column.name for column in columns])
    return columns


def _split_at_parameter(data: QueryData, dialect: str) -> list[str]:
    """The text around each `:as_of` that is in no string or comment, without a last semicolon."""
    query = _with_backticks(data.query) if dialect == "sqlite" else data.query
    tokens = _tokenize(query, dialect)
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        query = query[: tokens.pop().start]
    if not tokens or any(token.token_type == TokenType.SEMICOLON for token in tokens):
        raise _refusal("The query must be one SELECT statement.")
    cuts = [
        at
        for colon, word in pairwise(tokens)
        if colon.token_type == TokenType.COLON and query[colon.start : word.end + 1] == ":as_of"
        for at in (colon.start, word.end + 1)
    ]
    if cuts and data.as_of is None:
        raise _refusal("The query has `:as_of`, so give that date beside it, as `as_of`.")
    ends = [0, *cuts, len(query)]
    return [query[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True)]


def _with_backticks(query: str) -> str:
    """SQLite takes a misspelt "name" for a string, and so gives wrong rows. It refuses a `name`."""
    for token in reversed(_tokenize(query, "sqlite")):
        if token.token_type == TokenType.IDENTIFIER and query[token.start] == '"':
            name = query[token.start + 1 : token.end].replace('""', '"').replace("`", "``")
            query = f"{query[: token.start]}`{name}`{query[token.end + 1 :]}"
    return query


def _tokenize(query: str, dialect: str) -> list[Token]:
    try:
        return (Dialect.get(_SQLGLOT_NAMES.get(dialect, dialect)) or Dialect)().tokenize(query)
    except TokenError:
        raise _refusal("The query has a quote or a comment that is never closed.") from None


def _refusal(detail: str) -> Invalid:
    return Invalid.at(["query"], "query_failed", detail)
