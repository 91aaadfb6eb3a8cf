"""Deleting from the log: rows past their retention or the byte cap, and deleted models' logs."""

from sqlalchemy import ColumnElement, Table, delete, func, select

from app.core.errors import Conflict
from app.core.values import quoted
from app.jobs.periodic import Periodic
from app.monitoring.log.rows import remove_rows
from app.monitoring.log.store import DAY, ROWS, SECOND, LogStore, now, read_rows, retention_start
from app.registry.models import read_log_settings
from app.registry.monitoring import Monitoring
from app.storage import schema
from app.storage.database import Database
from app.storage.schema import predictions

PAUSE_SECONDS = 2
ROWS_AT_ONCE = 10_000
NOTE_DAYS = 7
"""How long an erasure is remembered: far longer than a row can wait in a buffer or in a job."""


def trimmer(store: LogStore, registry: Database) -> Periodic:
    """The thread that trims every log, and finishes an erasure that a reader held up."""

    def trim() -> None:
        while trim_logs(store, registry) and not thread.stopping:
            pass
        for database in (store.database, registry):
            if database.needs_scrub:
                database.scrub()

    thread = Periodic("trimmer", PAUSE_SECONDS, trim)
    return thread


def check_log_matches(store: LogStore, registry: Database) -> None:
    """Refuse a log that is newer than its registry, whose next versions would take its rows."""
    layouts = schema.log_layouts.c
    with store.database.read() as connection:
        newest = select(layouts.model, func.max(layouts.version)).group_by(layouts.model)
        logged = connection.execute(newest).all()
    with registry.read() as connection:
        query = select(schema.models.c.name, schema.models.c.last_version)
        issued = dict(connection.execute(query).all())
    for log, version in logged:
        if version > issued.get(name := log.partition("/")[0], 0):
            raise Conflict(
                "log_mismatch",
                f"The prediction log has rows of version {version} of {quoted(name)}, which the "
                "database never had. Restore both files from one backup, or remove the log's file, "
                "whose name ends in -log.db.",
            )


def trim_logs(store: LogStore, registry: Database) -> bool:
    """Give each log a turn. Returns whether there is more to delete."""
    layouts, totals = schema.log_layouts.c, schema.log_totals.c
    logs = select(layouts.model).union(select(totals.model)).subquery().c.model
    oldest = select(func.min(predictions.c.served_at)).where(predictions.c.model == logs)
    size = select(func.sum(totals.size)).where(totals.model == logs)
    with store.database.read() as connection:
        query = select(logs, oldest.scalar_subquery(), size.scalar_subquery())
        found = connection.execute(query).all()
    # Read second, so that a log which is not among these surely belongs to a deleted model.
    with registry.read() as connection:
        settings = read_log_settings(connection) if found else {}
    is_unfinished = False
    for log, served_at, used in found:
        if (monitoring := settings.get(log)) is None:
            is_unfinished |= _delete_log(store, log)
        elif used and (used > monitoring.max_bytes or served_at < retention_start(monitoring)):
            is_unfinished |= _trim(store, log, monitoring)
    return is_unfinished


def delete_old_notes(store: LogStore) -> None:
    """Forget the erasures, outcomes and writes that no row on its way can still concern."""
    erasures, outcomes, writes = schema.log_erasures, schema.kept_outcomes, schema.log_writes
    for table, is_old in [
        (erasures, erasures.c.erased_at < (now() - NOTE_DAYS * DAY) / SECOND),
        (outcomes, outcomes.c.served_before < now() - DAY),
        (writes, writes.c.written_at < now() - DAY),
    ]:
        while _delete_some(store, table, is_old):
            pass


def _trim(store: LogStore, log: str, monitoring: Monitoring) -> bool:
    """Delete the rows that were served first."""
    size = select(func.sum(schema.log_totals.c.size)).filter_by(model=log)
    oldest = ROWS.filter_by(model=log).order_by(predictions.c.served_at).limit(ROWS_AT_ONCE)
    start, surplus = retention_start(monitoring), []
    with store.changing(log) as connection:
        excess = int(connection.scalar(size) or 0) - monitoring.max_bytes
        if excess <= 0:
            oldest = oldest.where(predictions.c.served_at < start)
        for row in read_rows(connection, oldest):
            if excess > 0 or row.served_at < start:
                surplus.append(row)
                excess -= row.size
        remove_rows(store, connection, log, surplus)
    return len(surplus) == ROWS_AT_ONCE


def _delete_log(store: LogStore, log: str) -> bool:
    """The layouts and totals go last, since they are how the log is found."""
    for table in (predictions, schema.kept_outcomes):
        if _delete_some(store, table, table.c.model == log):
            return True
    with store.changing(log) as connection:
        if connection.scalar(ROWS.filter_by(model=log).limit(1)) is not None:
            return True
        for table in (schema.log_totals, schema.log_erasures, schema.log_layouts):
            connection.execute(delete(table).filter_by(model=log))
    store.database.scrub()
    return False


def _delete_some(store: LogStore, table: Table, where: ColumnElement[bool]) -> bool:
    """Returns whether more may be left. Writers are not held up for long."""
    (key,) = table.primary_key
    some = select(key).where(where).limit(ROWS_AT_ONCE)
    with store.database.write() as connection:
        return connection.execute(delete(table).where(key.in_(some))).rowcount == ROWS_AT_ONCE
