"""A transaction on a user's database, and its errors in words that hold no part of the URL.

Each transaction has a connection of its own, so nothing that a query sets outlives it.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, NullPool, create_engine, exc, make_url, text

from app.config.connections import ConnectionSetting, find_connection
from app.core.errors import ClassifydError, Invalid, NeedsOperator
from app.core.values import quoted
from app.settings import Settings

LOCK_WAIT_SECONDS = 60
MAX_MESSAGE = 500

_READ_ONLY = ("postgresql", "mysql", "mariadb", "oracle")
"""The dialects that have the standard statement. SQLite's file is opened read-only."""
# A setting that an older server lacks is passed over.
_POSTGRESQL_SETTINGS = text(
    "SELECT set_config(name, wanted, true) FROM pg_settings JOIN (VALUES "
    "('statement_timeout', :deadline), ('lock_timeout', :lock_wait), "
    # Ends the statement once the job's process is gone, as it is after a cancellation.
    "('client_connection_check_interval', '1s'), "
    "('client_encoding', 'UTF8'), ('DateStyle', 'ISO'), ('extra_float_digits', '3')"
    ") AS given (name, wanted) USING (name)"
)
# A driver's own words may hold the host, or a part of a password that it took for the host.
_CONNECT_FAULTS = {
    r"password|authenticat|access denied|login|role .* (does not exist|is not permitted)|pg_hba"
    r"|permission denied for database": "refuses the login",
    r"database .* does not exist|unknown database": "names a database that does not exist",
    r"unable to open database|not a database": "names a file that cannot be opened as a database",
    r"timeout|timed out|no answer": "does not answer in time",
    r"resolve|translate host|not known": "names a host that cannot be found",
    r"too many|connection slots": "has no connection to spare",
    r"\bssl\b|certificate": "cannot agree with the service on TLS",
    r"locked": "is locked by another program",
}
_OUTAGE_STATES = ("08", "53", "55P03", "57", "58")
_SQLITE_OUTAGES = tuple(
    f"SQLITE_{name}" for name in ("BUSY", "CANTOPEN", "CORRUPT", "FULL", "IOERR", "NOTADB")
)


@contextmanager
def transaction(
    name: str, settings: Settings, *, write: bool = False, seconds: float | None = None
) -> Iterator[Connection]:
    """Only a `write` transaction can change anything, and only it is committed.

    `seconds` limits each statement. The default is a job's deadline.
    """
    setting = find_connection(name, settings.connections)
    lock_wait = seconds or LOCK_WAIT_SECONDS
    with ExitStack() as stack:
        try:
            engine = _create_engine(setting, write, settings.database_timeout_seconds, lock_wait)
            stack.callback(engine.dispose)
            connection = stack.enter_context(engine.connect())
            _begin(connection, write, seconds or settings.job_timeout_seconds, lock_wait)
        except Exception as error:  # Each driver has errors of its own for a bad URL.
            raise _connect_error(name, setting, error) from None
        try:
            with ExitStack() as limits:
                if seconds is None and is_psycopg(connection):
                    from app.storage.postgresql import without_time_limit

                    limits.enter_context(without_time_limit(connection))
                yield connection
                if write:
                    connection.commit()
        except (exc.StatementError, engine.dialect.loaded_dbapi.Error) as error:
            if is_psycopg(connection):
                connection.invalidate()  # A rollback would fail if the server has gone.
            raise _statement_error(name, error, write) from None


def is_psycopg(connection: Connection) -> bool:
    return (connection.dialect.name, connection.dialect.driver) == ("postgresql", "psycopg")


def _create_engine(
    setting: ConnectionSetting, write: bool, answer_seconds: float, lock_wait: float
) -> Engine:
    scheme, _, address = setting.url.partition("://")
    if scheme in ("postgres", "postgresql", "postgresql+psycopg"):
        from app.storage.postgresql import StallBreaker, create_postgresql_engine

        return create_postgresql_engine(address, answer_seconds, StallBreaker())
    if setting.kind != "sqlite":
        return create_engine(setting.url, poolclass=NullPool, hide_parameters=True)
    file = Path(make_url(setting.url).database or "").resolve().as_uri()

    def connect() -> sqlite3.Connection:
        return sqlite3.connect(
            f"{file}?mode={'rwc' if write else 'ro'}",
            uri=True,
            timeout=lock_wait,
            isolation_level=None,
            detect_types=sqlite3.PARSE_DECLTYPES,
        )

    return create_engine("sqlite://", creator=connect, poolclass=NullPool, hide_parameters=True)


def _begin(connection: Connection, write: bool, deadline: float, lock_wait: float) -> None:
    dialect = connection.dialect.name
    if dialect == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
    if dialect in _READ_ONLY and not write:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
    if dialect == "postgresql":
        limits = {"deadline": deadline, "lock_wait": lock_wait}
        in_ms = {key: str(min(int(1000 * limit) + 1, 2**31 - 1)) for key, limit in limits.items()}
        connection.execute(_POSTGRESQL_SETTINGS, in_ms)
        if write:  # The service's times are in UTC, also where they carry no zone.
            connection.exec_driver_sql("SET LOCAL TimeZone = 'UTC'")


def _connect_error(name: str, setting: ConnectionSetting, error: Exception) -> NeedsOperator:
    if isinstance(error, ImportError | exc.NoSuchModuleError):
        missing = getattr(error, "name", None) or setting.kind
        cause = f"needs the driver for {quoted(missing)}, which is not installed"
    elif isinstance(error, exc.DBAPIError):
        words = str(error.orig).lower()
        found = (fault for sign, fault in _CONNECT_FAULTS.items() if re.search(sign, words))
        cause = next(found, "cannot be reached")
    else:
        cause = "has a URL that its driver cannot use"
    detail = (
        f"The connection {quoted(name)} {cause}. Check the database, and its URL in "
        "CLASSIFYD_CONNECTIONS."
    )
    return NeedsOperator("connection_failed", detail)


def _statement_error(name: str, error: Exception, write: bool) -> ClassifydError:
    cause = getattr(error, "orig", None) or error
    said = str(cause).partition("\n")[0]
    if (diagnosis := getattr(cause, "diag", None)) and diagnosis.message_primary:
        said = ". ".join(filter(None, [diagnosis.message_primary, diagnosis.message_hint]))
    said = said[:MAX_MESSAGE].rstrip(".")
    if _is_outage(error, cause):
        detail = f"The connection {quoted(name)} failed: {said}. Try again once it is back."
        return NeedsOperator("connection_failed", detail)
    if write:
        detail = f"{quoted(name)} refused the scores, so none was written: {said}."
        return Invalid.at(["output"], "write_failed", detail)
    return Invalid.at(["query"], "query_failed", f"{quoted(name)} refused the query: {said}.")


def _is_outage(error: Exception, cause: BaseException) -> bool:
    if type(cause).__module__.startswith("psycopg"):
        state: str | None = getattr(cause, "sqlstate", None)
        is_lost = type(cause).__name__ == "OperationalError"
        return state.startswith(_OUTAGE_STATES) if state else is_lost
    is_sqlite_fault = getattr(cause, "sqlite_errorname", "").startswith(_SQLITE_OUTAGES)
    return is_sqlite_fault or getattr(error, "connection_invalidated", False)


class _Flags(dict[bytes, bool | str]):
    def __missing__(self, cell: bytes) -> str:
        return cell.decode(errors="replace")


# SQLite keeps a boolean as 0 or 1, and only its declared type says what it is. Python's own
# converters for dates fail on any but one layout, so those cells are left for the dataset to read.
for _declared in ("BOOLEAN", "BOOL"):
    sqlite3.register_converter(_declared, _Flags({b"0": False, b"1": True}).__getitem__)
for _declared in ("DATE", "TIMESTAMP"):
    sqlite3.converters.pop(_declared, None)
