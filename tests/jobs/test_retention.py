from io import BytesIO

from sqlalchemy import update

from app.jobs.job import FileResult, JsonResult
from app.jobs.queue import delete_old_jobs
from app.storage.database import Now
from app.storage.pagination import Paging
from app.storage.schema import jobs
from tests.backends import stored_keys
from tests.jobs.scripted import Script


def age(database, seconds):
    with database.write() as connection:
        then = {"created_at": Now() - seconds, "finished_at": jobs.c.finished_at - seconds}
        connection.execute(update(jobs).values(then))


def remaining(queue):
    return {job.id for job in queue.page(Paging()).items}


def test_old_jobs_are_deleted_with_their_files(
    queue, leases, database, blobs, settings, monkeypatch
):
    monkeypatch.setattr("app.jobs.queue.DELETE_BATCH", 2)
    file = FileResult(blob=blobs.put(BytesIO(b"a,b")), media_type="text/csv", filename="out.csv")
    for result in (file, JsonResult(text="1")):
        queue.submit(Script(), BytesIO(b"input"))
        leases.succeed(leases.claim(), lambda _, result=result: result)
    queue.cancel(queue.submit(Script()).id)
    unfinished = queue.submit(Script())
    age(database, 200)
    recent = queue.cancel(queue.submit(Script()).id)
    delete_old_jobs(database, blobs, keep_seconds=100)
    blobs.sweep()
    assert remaining(queue) == {unfinished.id, recent.id}
    assert not stored_keys(settings)


def test_a_job_is_kept_until_its_idempotency_key_expires(queue, database, blobs):
    job = queue.cancel(queue.submit(Script(), idempotency_key="k").id)
    age(database, 200)
    delete_old_jobs(database, blobs, keep_seconds=100)
    assert remaining(queue) == {job.id}
    age(database, 86401)
    delete_old_jobs(database, blobs, keep_seconds=100)
    assert not remaining(queue)
