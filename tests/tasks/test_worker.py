"""Workers: what a hard kill does, on real processes, and how their jobs are awaited."""

import signal

import pytest

from app.api import submission
from tests.servers import CLASSIFYD, Process, Server, eventually, has_ended
from tests.service import LOANS, predict, services, train


@pytest.mark.slow
def test_after_a_hard_kill_each_accepted_job_ends_in_one_version(tmp_path):
    with Server(tmp_path, job_lease_seconds=1) as server:
        ids = [server.client.post("/models/m/train?wait=0", json=LOANS).json()["id"] for _ in "abc"]
        (child,) = eventually(server.process.children)
        child.suspend()  # So that the kill is sure to find a job under way.
        (interrupted,) = eventually(
            lambda: server.client.get("/jobs?state=running").json()["items"]
        )
    with Server(tmp_path, job_lease_seconds=1) as server:
        results = [server.client.get(f"/jobs/{job}/result?wait=60").json() for job in ids]
        listed = server.client.get("/models/m/versions").json()["items"]
        assert server.client.get(f"/jobs/{interrupted['id']}").json()["attempt"] == 2
    assert sorted(result["version"] for result in results) == [1, 2, 3]
    assert len(listed) == 3


@pytest.mark.slow
def test_a_lone_worker_runs_a_servers_jobs_and_its_process_dies_with_it(tmp_path):
    with (
        Server(tmp_path, job_slots=0) as server,
        Process(tmp_path, [*CLASSIFYD, "worker"]) as worker,
    ):
        train(server.client, "m")
        (child,) = worker.process.children()
        worker.process.send_signal(signal.SIGKILL)
        eventually(lambda: has_ended(child))
        assert predict(server.client, "m")["predictions"] == ["N", "Y"]
        assert not server.process.children()
        mapped = " ".join(region.path for region in server.process.memory_maps())
    assert "numpy" in mapped
    assert "pyarrow" not in mapped
    assert "/scipy/" not in mapped


def test_a_job_that_runs_here_is_awaited_without_polling_the_database(client, name, monkeypatch):
    jobs, asked = services(client), []
    get = jobs.queue.get

    def record(job_id):
        asked.append(jobs.workers.are_running(job_id))
        return get(job_id)

    monkeypatch.setattr(submission, "MAX_PAUSE", 600)
    monkeypatch.setattr(jobs.queue, "get", record)
    train(client, name, validation={})
    assert asked
    assert sum(asked) <= 1  # It may be claimed between the check and the query.
