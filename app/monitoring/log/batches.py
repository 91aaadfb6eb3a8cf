"""Taking a scored file's rows out of the log and the counts."""

from sqlalchemy import select, update

from app.core.errors import Conflict, NotFound
from app.core.values import quoted
from app.jobs.job import SCORING_KIND, UNFINISHED
from app.monitoring.count_store import delete_batch_counts
from app.monitoring.log.rows import reinstate, remove_rows
from app.monitoring.log.store import ROWS, LogStore, in_log, read_rows
from app.registry.models import ModelState, read_state
from app.storage.database import Database
from app.storage.schema import jobs, predictions

ROWS_AT_ONCE = 10_000


def delete_batch(store: LogStore, registry: Database, state: ModelState, job: str) -> None:
    """The job itself need not exist any more."""
    with registry.read() as connection:
        query = select(jobs.c.state).filter_by(id=job, model=state.name, kind=SCORING_KIND)
        if connection.scalar(query) in UNFINISHED:
            raise Conflict("job_unfinished", f"The job {job} has not finished. Cancel it, or wait.")
    was_logged = delete_logged_batch(store, state.log_name, job)
    with registry.write() as connection:
        was_counted = delete_batch_counts(connection, state.name, job)
    if not (was_logged or was_counted):
        detail = (
            f"Neither the counts nor the log of {quoted(state.name)} hold rows of the job {job}."
        )
        raise NotFound("batch_not_found", detail)


def delete_logged_batch(store: LogStore, log: str, job: str) -> int:
    """Returns how many rows the job had in the log."""
    query, deleted = ROWS.where(predictions.c.job == job, in_log(log)).limit(ROWS_AT_ONCE), 0
    while True:
        with store.changing(log) as connection:
            remove_rows(store, connection, log, rows := read_rows(connection, query))
            reinstate(store, connection, log, rows)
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
