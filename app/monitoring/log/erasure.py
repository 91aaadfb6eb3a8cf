"""Erasing rows by id: from the log, from other processes' buffers, and from the results of jobs.

An erasure leaves a note of the id's hash and the time, against which later rows are checked.
"""

from contextlib import suppress

from sqlalchemy import delete, insert, select, update

from app.core.errors import Conflict, NotFound
from app.core.ids import plain_id
from app.jobs.job import JsonResult
from app.jobs.queue import Queue
from app.monitoring.log.rows import remove_rows
from app.monitoring.log.schemas import Erasure, OutcomesReceipt
from app.monitoring.log.store import SECOND, WHOLE_ROWS, LogStore, id_key, in_log, now, read_rows
from app.registry.models import ModelState
from app.storage.database import Database
from app.storage.schema import jobs, kept_outcomes, log_erasures, predictions, versions


def erase(
    store: LogStore, database: Database, queue: Queue, state: ModelState, row_id: str
) -> Erasure:
    """`database` is the registry's."""
    log, key = state.log_name, id_key(row_id)
    with_id = WHOLE_ROWS.where(predictions.c.id_key == key, in_log(log))
    # The rows go last, so that a request which is repeated after a failure still finds their jobs.
    with store.database.read() as connection:
        scorings = {row.job for row in read_rows(connection, with_id) if row.job}
    deleted = []
    for job in sorted(scorings):
        with suppress(NotFound, Conflict):
            queue.delete(job)
            deleted.append(job)
    _remove_from_receipts(database, state.name, row_id)
    with store.changing(log) as connection:
        note = {"model": log, "digest": key.hex(), "erased_at": now() / SECOND}
        connection.execute(insert(log_erasures).values(note))
        connection.execute(delete(kept_outcomes).filter_by(model=log, id_key=key))
        remove_rows(store, connection, log, rows := read_rows(connection, with_id))
    for each in {store.database, database}:
        each.scrub()
    trained = select(versions.c.version).filter_by(model=state.name, trained_on_log=True)
    with database.read() as connection:
        numbers = sorted(connection.scalars(trained))
    return Erasure(id=row_id, erased=len(rows), deleted_jobs=deleted, trained_versions=numbers)


def _remove_from_receipts(database: Database, model: str, row_id: str) -> None:
    query = select(jobs.c.id, jobs.c.result).filter_by(kind="outcomes", model=model)
    with database.write() as connection:
        for job, result in connection.execute(query.where(jobs.c.result.is_not(None))).all():
            receipt = OutcomesReceipt.model_validate_json(
                JsonResult.model_validate_json(result).text
            )
            others = [x for x in receipt.unmatched_ids if plain_id(x) != plain_id(row_id)]
            if others != receipt.unmatched_ids:
                text = receipt.model_copy(update={"unmatched_ids": others}).model_dump_json()
                result = JsonResult(text=text).model_dump_json()
                connection.execute(update(jobs).filter_by(id=job).values(result=result))
