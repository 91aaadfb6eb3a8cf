import io
import sys
import threading
from pathlib import Path

import psutil
import pytest

from app.core.errors import Invalid
from app.jobs.leases import Leases
from app.jobs.supervisor import Supervisor
from tests.backends import stored_keys
from tests.jobs.scripted import Script
from tests.servers import eventually, has_ended

pytestmark = pytest.mark.slow


@pytest.fixture
def draining():
    return threading.Event()


@pytest.fixture
def supervise(database, blobs, settings, draining):
    def supervise(**changes):
        chosen = settings.model_copy(update=changes)
        leases = Leases(database, blobs, chosen.job_lease_seconds)
        return Supervisor(leases, chosen, "tests.jobs.scripted", draining)

    return supervise


def wait_until_finished(queue, job):
    eventually(lambda: queue.get(job.id).finished)
    return queue.get(job.id)


def hanging_process(queue, job):
    eventually(lambda: queue.get(job.id).progress == 0.5)
    return psutil.Process(int(queue.get(job.id).stage))


def test_one_process_survives_failures_and_exits_when_idle(queue, supervise):
    acts = ["succeed", "refuse", "crash", "succeed"]
    submitted = [queue.submit(Script(act=act)) for act in acts]
    with supervise(job_idle_seconds=0):
        first, refused, crashed, last = (wait_until_finished(queue, job) for job in submitted)
        assert queue.result(first) == queue.result(last)
        eventually(lambda: not psutil.pid_exists(int(queue.result(last).text)))
    with pytest.raises(Invalid) as raised:
        queue.result(refused)
    assert (raised.value.code, raised.value.errors[0].loc) == ("bad_row", ["rows", 3])
    assert crashed.failure.code == "internal_error"
    assert "secret" not in crashed.failure.detail


@pytest.mark.parametrize("act", ["die once", "meet an outage once", "garble its progress once"])
def test_an_interrupted_job_is_tried_again(queue, supervise, act):
    job = queue.submit(Script(act=act))
    with supervise(job_lease_seconds=1):
        job = wait_until_finished(queue, job)
    assert (job.state, job.attempt) == ("succeeded", 2)


def test_a_process_that_starts_in_an_outage_survives_and_runs_the_job(queue, supervise, settings):
    (settings.data_dir / "outage at the start").touch()
    job = queue.submit(Script())
    with supervise(job_lease_seconds=1):
        process = queue.result(wait_until_finished(queue, job)).text
    assert (settings.data_dir / f"met by {process}").exists()


def test_attempts_are_capped(queue, supervise, expiring, settings):
    job = queue.submit(Script())
    for _ in range(settings.job_attempts):
        expiring.claim()
    with supervise():
        assert wait_until_finished(queue, job).failure.code == "attempts_exhausted"


def test_cancelling_kills_the_process(queue, supervise):
    job = queue.submit(Script(act="hang once"))
    with supervise():
        process = hanging_process(queue, job)
        queue.cancel(job.id)
        eventually(lambda: has_ended(process))
    assert queue.get(job.id).state == "cancelled"


def test_a_cancelled_job_leaves_no_file(queue, supervise, settings):
    job = queue.submit(Script(act="write and hang"), io.BytesIO(b"an upload"))
    with supervise():
        hanging_process(queue, job)
        assert len(stored_keys(settings)) == 2
        queue.cancel(job.id)
        eventually(lambda: not stored_keys(settings))


def test_a_job_is_not_charged_for_the_memory_of_earlier_jobs(queue, supervise):
    jobs = [queue.submit(Script(act="keep memory")) for _ in range(3)]
    with supervise(job_memory_bytes=50 << 20):
        processes = {queue.result(wait_until_finished(queue, job)).text for job in jobs}
    assert len(processes) == 1


def test_stopping_requeues_the_job_without_counting_the_attempt(queue, supervise, leases):
    job = queue.submit(Script(act="hang once"))
    with supervise():
        process = hanging_process(queue, job)
    assert has_ended(process)
    assert leases.claim().counted_attempts == 1


def test_a_draining_supervisor_finishes_only_its_job(queue, supervise, draining, settings):
    running, waiting = queue.submit(Script(act="await a file")), queue.submit(Script())
    with supervise(job_idle_seconds=0):
        process = hanging_process(queue, running)
        draining.set()
        (settings.data_dir / "go on").touch()
        eventually(lambda: has_ended(process))  # It ends once the supervisor has nothing to run.
    assert queue.get(running.id).state == "succeeded"
    assert (queue.get(waiting.id).state, queue.get(waiting.id).attempt) == ("queued", 0)


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM"])
def test_a_stop_signal_does_not_end_a_starting_process(
    queue, supervise, stop, tmp_path, monkeypatch
):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        f"import os, signal\nos.kill(os.getpid(), signal.{stop})"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    job = queue.submit(Script())
    with supervise():
        job = wait_until_finished(queue, job)
    assert (job.state, job.attempt) == ("succeeded", 1)


def test_a_job_over_its_memory_limit_fails_and_the_next_succeeds(queue, supervise):
    greedy, modest = queue.submit(Script(act="hoard")), queue.submit(Script())
    with supervise(job_memory_bytes=50 << 20):
        assert "CLASSIFYD_JOB_MEMORY_BYTES" in wait_until_finished(queue, greedy).failure.detail
        assert wait_until_finished(queue, modest).state == "succeeded"


def test_a_job_past_its_deadline_fails(queue, supervise):
    job = queue.submit(Script(act="hang once"))
    with supervise(job_timeout_seconds=0.1):
        assert wait_until_finished(queue, job).failure.code == "deadline_exceeded"


def test_a_job_runs_at_lower_priority_with_the_configured_threads(queue, supervise):
    job = queue.submit(Script(act="hang once"))
    with supervise(threads=3):
        process = hanging_process(queue, job)
        assert process.nice() == min(psutil.Process().nice() + 5, 19)
        assert process.environ()["OPENBLAS_NUM_THREADS"] == "3"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this score")
def test_a_job_process_is_the_first_to_go_if_memory_runs_out(queue, supervise):
    job = queue.submit(Script(act="hang once"))
    with supervise():
        assert (
            Path(f"/proc/{hanging_process(queue, job).pid}/oom_score_adj").read_text() == "1000\n"
        )
