from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest
from sqlalchemy import insert, select

from app.core.errors import Invalid
from app.jobs.job import FileResult, JsonResult, Progress
from app.jobs.leases import Leases
from app.storage.blobs import Blobs
from app.storage.schema import models
from tests.jobs.scripted import Script


def must_not_commit(_):
    pytest.fail("A worker without the lease committed.")


def test_each_job_is_claimed_by_one_worker(queue, leases):
    ids = [queue.submit(Script()).id for _ in range(12)]
    with ThreadPoolExecutor(4) as pool:
        claimed = [lease for lease in pool.map(lambda _: leases.claim(), range(20)) if lease]
    assert sorted(lease.job_id for lease in claimed) == sorted(ids)


def test_an_expired_lease_is_reclaimed_and_its_holder_is_fenced_out(queue, leases, expiring):
    job = queue.submit(Script())
    stale, fresh = expiring.claim(), leases.claim()
    assert not leases.extend(stale, Progress())
    leases.succeed(stale, must_not_commit)
    leases.fail(stale, Invalid("late", "Too late."))
    leases.requeue(stale, charge=False)
    leases.succeed(fresh, lambda _: JsonResult(text="2"))
    assert queue.result(queue.get(job.id)) == JsonResult(text="2")


def test_a_heartbeat_keeps_the_job_and_shows_its_progress(queue, leases, expiring):
    job = queue.submit(Script())
    assert leases.extend(expiring.claim(), Progress(fraction=0.25, stage="fitting"))
    assert leases.claim() is None
    assert (queue.get(job.id).progress, queue.get(job.id).stage) == (0.25, "fitting")


def test_a_heartbeat_just_after_the_commit_still_succeeds(queue, leases, expiring):
    queue.submit(Script())
    stale, fresh = expiring.claim(), leases.claim()
    leases.succeed(fresh, lambda _: JsonResult(text="1"))
    assert leases.extend(fresh, Progress())
    assert not leases.extend(stale, Progress())


def test_a_cancelled_job_cannot_commit(queue, leases):
    job = queue.submit(Script())
    lease = leases.claim()
    queue.cancel(job.id)
    leases.succeed(lease, must_not_commit)
    assert queue.get(job.id).state == "cancelled"


def test_a_job_and_its_effects_commit_together_or_not_at_all(queue, leases, database):
    def commit(connection):
        connection.execute(insert(models).values(name="m", last_version=0, revision=0))
        raise KeyError

    job = queue.submit(Script())
    with pytest.raises(KeyError):
        leases.succeed(leases.claim(), commit)
    assert queue.get(job.id).state == "running"
    with database.read() as connection:
        assert connection.execute(select(models)).all() == []


def test_a_requeue_without_charge_does_not_count_as_an_attempt(queue, leases):
    queue.submit(Script())
    leases.requeue(leases.claim(), charge=False)
    leases.requeue(leases.claim(), charge=True)
    lease = leases.claim()
    assert (lease.attempt, lease.counted_attempts) == (3, 2)


def test_a_result_may_be_a_file(queue, leases, blobs):
    job = queue.submit(Script())
    file = FileResult(blob=blobs.put(BytesIO(b"a,b")), media_type="text/csv", filename="out.csv")
    leases.succeed(leases.claim(), lambda _: file)
    assert queue.result(queue.get(job.id)) == file


def test_an_attempt_is_refunded_only_while_storage_is_down(queue, database, settings, tmp_path):
    folder = tmp_path / "share"
    blobs = Blobs(database, settings.model_copy(update={"storage_url": folder.as_uri()}))
    expiring = Leases(database, blobs, seconds=-1)
    queue.submit(Script())
    assert not expiring.refund_attempt(expiring.claim())
    folder.rmdir()
    assert expiring.refund_attempt(expiring.claim())
    lease = expiring.claim()
    assert (lease.attempt, lease.counted_attempts) == (3, 2)


def test_keys_take_turns_and_each_keeps_its_order(queue, leases):
    submitted = [queue.submit(Script(), actor=actor).id for actor in "aaabc"]
    claimed = []
    while lease := leases.claim():
        claimed.append(submitted.index(lease.job_id))
    assert claimed == [0, 3, 4, 1, 2]
