"""Taking a scored file's rows out of the log."""

from sqlalchemy import select, update

from app.jobs.job import SCORING_KIND
from app.monitoring.log.rows import remove_rows
from app.monitoring.log.store import ROWS, LogStore, in_log, read_rows
from app.registry.models import read_state
from app.storage.database import Database
from app.storage.schema import jobs, predictions

ROWS_AT_ONCE = 10_000


def delete_logged_batch(store: LogStore, log: str, job: str) -> int:
    """Returns how many rows the job had in the log."""
    query, deleted = ROWS.where(predictions.c.job == job, in_log(log)).limit(ROWS_AT_ONCE), 0
    while True:
        with store.changing(log) as connection:
            remove_rows(store, connection, log, rows := read_rows(connection, query))
        deleted += len(rows)
        if len(rows) < ROWS_AT_ONCE:
            return deleted


def delete_failed_batches(store: LogStore, registry: Database) -> None:
    """A job that fails as it writes its rows, by its deadline or an outage, leaves some behind."""
    failed = select(jobs.c.id, jobs.c.model).filter_by(state="failed", committing=True)
    with registry.read() as connection:
        found = connection.execute(failed.filter_by(kind=SCORING_KIND)).all()
        logs = {job: read_state(connection, model).log_name for job, model in found}
    for job, log in logs.items():
        delete_logged_batch(store, log, job)
        with registry.write() as connection:
            connection.execute(update(jobs).filter_by(id=job).values(committing=False))
