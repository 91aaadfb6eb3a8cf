from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest
from sqlalchemy import update

from app.core.errors import Conflict, Invalid, Unavailable
from app.core.notices import Notice
from app.jobs.job import SCORING_KIND, FileResult, JobSpec, JsonResult, ScoringSummary
from app.jobs.queue import Queue
from app.storage.database import Now
from app.storage.pagination import Paging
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


def test_a_cancelled_job_is_never_run_and_its_input_is_deleted(queue, leases, blobs, settings):
    job = queue.cancel(queue.submit(Script(), BytesIO(b"a")).id)
    blobs.sweep()
    assert queue.cancel(job.id) == job
    assert leases.claim() is None
    assert not stored_keys(settings)


def test_a_finished_job_cannot_be_cancelled(queue, leases):
    job = queue.submit(Script())
    leases.succeed(leases.claim(), lambda _: JsonResult(text="1"))
    with pytest.raises(Conflict, match="already succeeded"):
        queue.cancel(job.id)


def test_pages_are_newest_first_and_unaffected_by_new_jobs(queue):
    ids = [queue.submit(Script()).id for _ in range(3)]
    first = queue.page(Paging(limit=2))
    queue.submit(Script())
    second = queue.page(Paging(limit=2, cursor=first.next))
    assert [job.id for job in [*first.items, *second.items]] == ids[::-1]
    assert second.next is None


class Scoring(JobSpec):
    kind = SCORING_KIND


def test_a_scoring_job_has_its_files_summary(queue, leases, blobs):
    of_file = Notice(code="b", message="B.")
    counts = {"rows": 3, "errors": 0, "warnings": 1, "commonest_errors": []}
    file = FileResult(
        blob=blobs.put(BytesIO(b"a,b")),
        media_type="text/csv",
        filename="out.csv",
        summary=ScoringSummary(**counts, notices=[of_file]),
    )
    job = queue.submit(Scoring())
    assert job.summary is None
    leases.succeed(leases.claim(), lambda _: file)
    assert queue.get(job.id).summary == ScoringSummary(**counts, notices=[of_file])
    assert queue.page(Paging()).items == [queue.get(job.id)]


def test_other_jobs_and_the_first_releases_have_no_summary(queue, leases, blobs, database):
    file = FileResult(blob=blobs.put(BytesIO(b"a,b")), media_type="text/csv", filename="out.csv")
    for spec in (Script(), Scoring()):
        queue.submit(spec)
        leases.succeed(leases.claim(), lambda _: JsonResult(text="1"))
    with database.write() as connection:
        released = file.model_dump_json(exclude={"summary"})
        connection.execute(update(jobs).where(jobs.c.kind == SCORING_KIND).values(result=released))
    assert [job.summary for job in queue.page(Paging()).items] == [None, None]


def test_a_full_queue_refuses_new_jobs_but_not_retries(database, blobs, leases, settings):
    queue = Queue(database, blobs, max_queued=2, max_key_bytes=100)
    first, _ = queue.submit(Script(), idempotency_key="k"), queue.submit(Script())
    for key in (None, "another"):
        with pytest.raises(Unavailable, match="CLASSIFYD_MAX_QUEUED_JOBS"):
            queue.submit(Script(), BytesIO(b"a"), key)
    assert not stored_keys(settings)
    assert queue.submit(Script(), idempotency_key="k") == first
    leases.claim()
    assert queue.submit(Script()).state == "queued"
