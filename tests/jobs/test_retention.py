from io import BytesIO

from sqlalchemy import update

from app.jobs import retention
from app.jobs.job import Document, File
from app.jobs.retention import forget_old_jobs
from app.storage.clock import Now
from app.storage.pages import Window
from app.storage.schema import jobs
from tests.backends import stored_keys
from tests.jobs.scripted import Script


def age(database, seconds):
    with database.write() as connection:
        then = {"created_at": Now() - seconds, "finished_at": jobs.c.finished_at - seconds}
        connection.execute(update(jobs).values(then))


def remaining(queue):
    return {job.id for job in queue.page(Window()).items}


def test_old_jobs_are_deleted_with_their_files(
    queue, leases, database, blobs, settings, monkeypatch
):
    monkeypatch.setattr(retention, "BATCH", 2)
    file = File(blob=blobs.put(BytesIO(b"a,b")), media_type="text/csv", filename="out.csv")
    for result in (file, Document(text="1")):
        queue.submit(Script(), BytesIO(b"input"))
        leases.succeed(leases.claim(), lambda _, result=result: result)
    queue.cancel(queue.submit(Script()).id)
    unfinished = queue.submit(Script())
    age(database, 200)
    recent = queue.cancel(queue.submit(Script()).id)
    forget_old_jobs(database, blobs, keep_seconds=100)
    blobs.sweep()
    assert remaining(queue) == {unfinished.id, recent.id}
    assert not stored_keys(settings)


def test_a_job_is_kept_until_its_idempotency_key_expires(queue, database, blobs):
    job = queue.cancel(queue.submit(Script(), idempotency_key="k").id)
    age(database, 200)
    forget_old_jobs(database, blobs, keep_seconds=100)
    assert remaining(queue) == {job.id}
    age(database, 86401)
    forget_old_jobs(database, blobs, keep_seconds=100)
    assert not remaining(queue)
