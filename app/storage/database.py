"""The database: transactions and a clock that behave alike on SQLite and PostgreSQL.

An instant is stored as seconds since the epoch, so that `Now() + 15` is the same arithmetic on
SQLite and PostgreSQL, and no time zone can be dropped.
"""

import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import UTC, datetime

from sqlalchemy import (
    URL,
    Connection,
    Dialect,
    Double,
    Engine,
    Table,
    TypeDecorator,
    create_engine,
    event,
    exc,
    make_url,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from app.core.errors import Invalid, NeedsOperator, Unavailable
from app.settings import Settings

log = logging.getLogger(__name__)

BEGIN = {
    # A deferred SQLite transaction that later writes fails at once instead of waiting its turn.
    "sqlite": {"read": "BEGIN", "write": "BEGIN IMMEDIATE"},
    "postgresql": {
        "read": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        # A replica that freezes or loses its network must not keep its locks from the others.
        "write": "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
        "SET LOCAL idle_in_transaction_session_timeout = '30s'",
    },
}
MIN_SQLITE = (3, 35)  # The first with RETURNING.
# psycopg raises InternalError for a write to a standby, as in the middle of a failover.
OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
STATEMENT_POOLING = (
    "PgBouncer is in statement mode, which forbids the transactions that classifyd needs. "
    "Set its `pool_mode` to `transaction` or `session` for this database."
)


class Database:
    def __init__(self, settings: Settings) -> None:
        self._begin_guard: Callable[[], AbstractContextManager[None]] = nullcontext
        scheme, _, address = (settings.database_url or "").partition("://")
        if scheme in ("postgres", "postgresql", "postgresql+psycopg"):
            from app.storage.postgresql import StallBreaker, create_postgresql_engine

            breaker, seconds = StallBreaker(), settings.database_timeout_seconds
            self._engine = create_postgresql_engine(address, seconds, breaker)
            self._begin_guard = breaker.guard
        else:
            self._engine = _sqlite(_sqlite_url(settings))
        self._begin = BEGIN[self._engine.name]

    def read(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one snapshot."""
        return self._transaction(self._begin["read"])

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction that is durable once its block ends."""
        return self._transaction(self._begin["write"])

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with ExitStack() as stack:
                with self._begin_guard():
                    connection = stack.enter_context(self._engine.begin())
                    connection.exec_driver_sql(begin)
                yield connection
        except OUTAGES as error:
            cause = getattr(error, "orig", error)
            log.warning("The database failed: %s", cause)
            if "statement pooling mode" in str(cause):
                raise NeedsOperator("database_unavailable", STATEMENT_POOLING) from error
            raise Unavailable("database_unavailable", _outage_message(cause)) from error


def insert_if_absent(connection: Connection, table: Table, /, **values: object) -> bool:
    """Insert a row unless one of its unique keys is taken, and say whether it was inserted."""
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects.sqlite import insert
    else:
        from sqlalchemy.dialects.postgresql import insert  # type: ignore[assignment]
    statement = insert(table).values(values).on_conflict_do_nothing()
    return connection.execute(statement.returning(*table.primary_key)).first() is not None


def _outage_message(cause: object) -> str:
    code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)
    if code in ("SQLITE_FULL", "53100"):
        return "The database's disk is full. Try again once there is room on it."
    return "The database is unreachable or busy; the server's log says why. Try again shortly."


def _sqlite_url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.data_dir.resolve() / "classifyd.db"))
    scheme, _, rest = settings.database_url.partition("://")
    if scheme == "sqlite" and rest.removeprefix("/") not in ("", ":memory:"):
        return make_url(settings.database_url)
    raise Invalid(
        "invalid_setting",
        "CLASSIFYD_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE.",
    )


def _sqlite(url: URL) -> Engine:
    if sqlite3.sqlite_version_info < MIN_SQLITE:
        raise Invalid(
            "invalid_setting",
            f"This Python has SQLite {sqlite3.sqlite_version}, and classifyd needs 3.35 or later. "
            "Use a newer Python, or set CLASSIFYD_DATABASE_URL to PostgreSQL.",
        )
    engine = create_engine(
        url, hide_parameters=True, connect_args={"timeout": 30, "isolation_level": None}
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        _enable_wal(connection)
        # `fullfsync` matters on macOS only, where a plain fsync does not reach the disk.
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON"
        )

    return engine


def _enable_wal(connection: sqlite3.Connection) -> None:
    """SQLite ignores its busy timeout when two processes convert a new file at the same moment."""
    for _ in range(20):
        with suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = WAL")
            return
        time.sleep(0.05)
    connection.execute("PRAGMA journal_mode = WAL")


class Instant(TypeDecorator[datetime]):
    impl = Double
    cache_ok = True

    def process_result_value(self, value: float | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(round(value, 3), UTC)


class Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _now_on_sqlite(*_: object, **__: object) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _now_on_postgresql(*_: object, **__: object) -> str:
    return "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS DOUBLE PRECISION)"
