"""The database: transactions and a clock that behave alike on SQLite and PostgreSQL.

An instant is stored as seconds since the epoch, so that `Now() + 15` is the same arithmetic on
SQLite and PostgreSQL, and no time zone can be dropped.
"""

import logging
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import TypeVar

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
    func,
    make_url,
    select,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from app.config.limits import MB
from app.core.errors import Invalid, NeedsOperator, Unavailable
from app.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")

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
SQLITE_ROWS_AT_ONCE = 500
SCRUB_SECONDS = 0.5
MIN_SQLITE = (3, 35)  # The first with RETURNING.
# psycopg raises InternalError for a write to a standby, as in the middle of a failover.
OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
STATEMENT_POOLING = (
    "PgBouncer is in statement mode, which forbids the transactions that classifyd needs. "
    "Set its `pool_mode` to `transaction` or `session` for this database."
)


class Database:
    def __init__(self, settings: Settings, sqlite_url: URL | None = None) -> None:
        self._settings, self.needs_scrub = settings, False
        self._begin_guard: Callable[[], AbstractContextManager[None]] = nullcontext
        scheme, _, address = (settings.database_url or "").partition("://")
        if scheme in ("postgres", "postgresql", "postgresql+psycopg"):
            from app.storage.postgresql import StallBreaker, create_postgresql_engine

            breaker, seconds = StallBreaker(), settings.database_timeout_seconds
            self._engine = create_postgresql_engine(address, seconds, breaker)
            self._begin_guard = breaker.guard
        else:
            self._engine = _sqlite(sqlite_url or _sqlite_url(settings))
        self._begin = BEGIN[self._engine.name]

    def for_log(self) -> "Database":
        """The database of the prediction log. SQLite has one writer at a time, so there it is
        another file, such as `classifyd-log.db` beside `classifyd.db`."""
        if self._engine.name != "sqlite":
            return self
        path = Path(self._engine.url.database or "")
        url = self._engine.url.set(database=str(path.with_stem(f"{path.stem}-log")))
        return Database(self._settings, url)

    def read(self, *, slow: bool = False) -> AbstractContextManager[Connection]:
        """A transaction that sees one snapshot. If it is `slow`, it has no time limit."""
        return self._transaction(self._begin["read"], slow)

    def write(self, *, slow: bool = False) -> AbstractContextManager[Connection]:
        """A transaction that is durable once its block ends."""
        return self._transaction(self._begin["write"], slow)

    def scrub(self) -> None:
        """Empty SQLite's write-ahead log, which still holds what was deleted.

        Writers wait while this waits for readers, so it soon gives up, and sets `needs_scrub`.
        """
        if self._engine.name == "sqlite":
            self.needs_scrub = True
            with suppress(sqlite3.OperationalError):
                file = sqlite3.connect(self._engine.url.database or "", timeout=SCRUB_SECONDS)
                with closing(file):
                    self.needs_scrub = file.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str, slow: bool) -> Iterator[Connection]:
        try:
            with ExitStack() as stack:
                with self._begin_guard():
                    connection = stack.enter_context(self._engine.begin())
                    connection.exec_driver_sql(begin)
                if slow and self._engine.name == "postgresql":
                    from app.storage.postgresql import without_time_limit

                    stack.enter_context(without_time_limit(connection))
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


def insert_rows(
    connection: Connection, table: Table, names: Sequence[str], rows: Sequence[Sequence[object]]
) -> None:
    """Insert many rows, by the quickest way that each database has."""
    target = f"{table.name} ({', '.join(map(connection.dialect.identifier_preparer.quote, names))})"
    if connection.dialect.name == "postgresql":
        from app.storage.postgresql import copy_rows

        copy_rows(connection, target, [table.c[name].type for name in names], rows)
        return
    # `executemany` would give up the interpreter for every row, and wait to get it back.
    # OR FAIL spares each statement a journal of its own: a failure ends the transaction anyway.
    for some in slices(rows, SQLITE_ROWS_AT_ONCE):
        marks = ",".join([f"({','.join('?' * len(names))})"] * len(some))
        connection.exec_driver_sql(f"INSERT OR FAIL INTO {target} VALUES {marks}", (*chain(*some),))


def slices(items: Sequence[T], size: int = 5_000) -> Iterator[Sequence[T]]:
    """By default, few enough for one `IN (...)`."""
    return (items[start : start + size] for start in range(0, len(items), size))


def lock(connection: Connection, name: str) -> None:
    """Wait until no other transaction has locked this name. SQLite's writers take turns anyway."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(name, 0))))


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
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON; "
            f"PRAGMA secure_delete = ON; PRAGMA journal_size_limit = {64 * MB}"
        )

    return engine


def _enable_wal(connection: sqlite3.Connection) -> None:
    """SQLite ignores its busy timeout when two processes convert a new file at the same moment."""
    for _ in range(20):
        with suppress(sqlite3.OperationalError):
            if connection.execute("PRAGMA page_count").fetchone() == (0,):
                connection.execute("PRAGMA auto_vacuum = FULL")  # So the file can shrink.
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
