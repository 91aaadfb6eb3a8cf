from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest
from sqlalchemy import update

from app.errors import Conflict, Invalid, Unavailable
from app.jobs.job import Document
from app.jobs.queue import Queue
from app.storage.clock import Now
from app.storage.pages import Window
from app.storage.schema import jobs
from tests.backends import stored_keys
from tests.jobs.scripted import Script


def test_requests_that_race_under_one_key_share_one_job(queue, blobs, settings):
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(lambda _: queue.submit(Script(), BytesIO(b"a"), "k").id, range(8)))
    blobs.sweep()
    assert len(ids) == len(stored_keys(settings)) == 1


def test_a_key_is_refused_with_another_body_until_it_expires(queue, database):
    first = queue.submit(Script(), BytesIO(b"a"), "k")
    with pytest.raises(Invalid, match=first.id):
        queue.submit(Script(), BytesIO(b"b"), "k")
    with database.write() as connection:
        connection.execute(update(jobs).values(created_at=Now() - 86401))
    assert queue.submit(Script(), BytesIO(b"b"), "k").id != first.id


def test_a_cancelled_job_is_never_run_and_its_input_goes(queue, leases, blobs, settings):
    job = queue.cancel(queue.submit(Script(), BytesIO(b"a")).id)
    blobs.sweep()
    assert queue.cancel(job.id) == job
    assert leases.claim() is None
    assert not stored_keys(settings)


def test_a_finished_job_cannot_be_cancelled(queue, leases):
    job = queue.submit(Script())
    leases.succeed(leases.claim(), lambda _: Document(text="1"))
    with pytest.raises(Conflict, match="already succeeded"):
        queue.cancel(job.id)


def test_pages_run_from_the_newest_back_whatever_arrives_meanwhile(queue):
    ids = [queue.submit(Script()).id for _ in range(3)]
    first = queue.page(Window(limit=2))
    queue.submit(Script())
    second = queue.page(Window(limit=2, cursor=first.next))
    assert [job.id for job in [*first.items, *second.items]] == ids[::-1]
    assert second.next is None


def test_a_full_queue_sheds_new_jobs_but_not_repeats(database, blobs, leases, settings):
    queue = Queue(database, blobs, max_queued=2)
    first, _ = queue.submit(Script(), idempotency_key="k"), queue.submit(Script())
    for key in (None, "another"):
        with pytest.raises(Unavailable, match="CLASSIFYD_MAX_QUEUED_JOBS"):
            queue.submit(Script(), BytesIO(b"a"), key)
    assert not stored_keys(settings)
    assert queue.submit(Script(), idempotency_key="k") == first
    leases.claim()
    assert queue.submit(Script()).state == "queued"
