"""Connections to PostgreSQL that work through PgBouncer, and give up on a server that stalls."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, create_engine, exc
from sqlalchemy.types import TypeEngine

from app.core.errors import Invalid

# Without these, a connection to a host that has vanished waits for a quarter of an hour or more.
LIBPQ_DEFAULTS = {
    "application_name": "classifyd",
    "connect_timeout": "5",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}
PROBE_WAIT_SECONDS = 0.5

_PASSWORD = re.compile(r"^([^:/@]*):([^@]*)@")


class StallBreaker:
    """While the server stalls, one thread at a time tries it, and the others fail at once."""

    def __init__(self) -> None:
        self._stalled_at: float | None = None
        self._probe = threading.Lock()

    def trip(self) -> None:
        self._stalled_at = time.monotonic()

    @property
    def just_tripped(self) -> bool:
        return time.monotonic() - (self._stalled_at or 0) < PROBE_WAIT_SECONDS

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Wraps the start of a transaction. Raises if another thread is trying."""
        if self._stalled_at is None:
            yield
            return
        if not self._probe.acquire(timeout=PROBE_WAIT_SECONDS):
            raise exc.TimeoutError("it does not answer")
        try:
            yield
            self._stalled_at = None
        finally:
            self._probe.release()


class _TimedConnection(psycopg.Connection[Any]):
    """libpq has no time limit for a server that accepts a statement and never answers."""

    seconds: float | None = None
    breaker: StallBreaker

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        started, seconds = time.monotonic(), timeout or self.seconds
        try:
            return super().wait(gen, interval, seconds)
        except psycopg.OperationalError as error:
            if seconds is None or time.monotonic() - started < seconds:
                raise
            self.breaker.trip()
            self.close()
            raise psycopg.OperationalError(f"no answer in {seconds:g} seconds") from error


def create_postgresql_engine(address: str, seconds: float, breaker: StallBreaker) -> Engine:
    """`address` is a libpq URL without its scheme. It may name several hosts, or a socket."""
    escaped = _PASSWORD.sub(lambda m: f"{m[1]}:{quote(unquote(m[2]), safe='')}@", address)
    try:
        options: dict[str, Any] = LIBPQ_DEFAULTS | conninfo_to_dict(f"postgresql://{escaped}")
    except psycopg.ProgrammingError:  # Its message may quote the password.
        detail = "CLASSIFYD_DATABASE_URL is no libpq URL. Check its brackets and its parameters."
        raise Invalid("invalid_setting", detail) from None

    def connect() -> _TimedConnection:
        if breaker.just_tripped:  # The pool would replace a stalled connection, and wait again.
            raise psycopg.OperationalError("it does not answer")
        try:
            # A pooler gives each transaction any session, where a prepared statement is unknown.
            connection = _TimedConnection.connect(prepare_threshold=None, **options)
        except psycopg.errors.ConnectionTimeout:
            breaker.trip()
            raise
        connection.seconds, connection.breaker = seconds, breaker
        return connection

    return create_engine(
        "postgresql+psycopg://",
        creator=connect,
        pool_pre_ping=True,
        pool_timeout=seconds,
        hide_parameters=True,
    )


def copy_rows(
    connection: Connection,
    target: str,
    types: Sequence[TypeEngine[Any]],
    rows: Sequence[Sequence[object]],
) -> None:
    """`target` is a table with its columns, which have these `types`."""
    driver = connection.connection.driver_connection
    assert isinstance(driver, _TimedConnection)
    try:
        with driver.cursor().copy(f"COPY {target} FROM STDIN (FORMAT BINARY)".encode()) as copy:
            copy.set_types([kind.compile(connection.dialect).lower() for kind in types])
            for row in rows:
                copy.write_row(row)
    except psycopg.Error as error:  # SQLAlchemy translates only the errors of its own calls.
        raise exc.DBAPIError.instance(None, None, error, psycopg.Error) from error


@contextmanager
def without_time_limit(connection: Connection) -> Iterator[None]:
    driver = connection.connection.driver_connection
    assert isinstance(driver, _TimedConnection)
    seconds, driver.seconds = driver.seconds, None
    try:
        yield
    finally:
        driver.seconds = seconds
