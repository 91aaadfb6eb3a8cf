import json
import os
import signal
import socket
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from app.settings import Settings
from app.tasks.backend import Backend
from tests.servers import CLASSIFYD, SERVE, Process, Server, eventually
from tests.service import LOANS, predict, train

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("CLASSIFYD_JOB_SLOTS", "many"),
        ("CLASSIFYD_STORAGE_URL", "ftp://x"),
        ("CLASSIFYD_SECOND_APPROVER", "1"),
        ("CLASSIFYD_OIDC_AUDIENCE", "alone"),
    ],
)
def test_a_bad_setting_is_named_without_a_trace(tmp_path, variable, value):
    environment = os.environ | {variable: value}
    run = subprocess.run(SERVE, cwd=tmp_path, env=environment, capture_output=True, timeout=60)
    assert run.returncode == 1
    assert variable.encode() in run.stderr
    assert b"Traceback" not in run.stderr


def test_a_worker_stops_cleanly_when_asked(tmp_path):
    with Process(tmp_path, [*CLASSIFYD, "worker", "--data-dir", "kept"]) as worker:
        worker.wait_for("Waiting for jobs")
        worker.process.send_signal(signal.SIGTERM)
        assert worker.process.wait(60) == 0
    assert (tmp_path / "kept" / "classifyd.db").exists()


def post_across_sigterm(server, path, body, wait):
    """Send SIGTERM once the server asks for the body, and the body once `wait` has returned."""
    content = json.dumps(body).encode()
    headers = {
        "Content-Type": "application/json",
        "Content-Length": len(content),
        "Expect": "100-continue",
    }
    with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("POST", f"/api/v1{path}", headers=headers)
        connection.sock.recv(1, socket.MSG_PEEK)
        server.process.send_signal(signal.SIGTERM)
        wait()
        connection.send(content)
        return json.load(connection.getresponse())


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_requests_and_requeues_the_job(tmp_path, workers):
    with Server(tmp_path) as server:
        train(server.client, "m")
    stalled = tmp_path / "stalled"  # Its job processes never get to their first job.
    stalled.mkdir()
    (stalled / "sitecustomize.py").write_text(
        "import sys, time\nif 'app.tasks' in sys.orig_argv: time.sleep(60)"
    )
    command = ["env", f"PYTHONPATH={stalled}", *SERVE, f"--workers={workers}"]
    with Server(tmp_path, command) as server, ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.client.post, "/models/m/train?wait=300", json=LOANS)
        eventually(lambda: server.client.get("/jobs?state=running").json()["items"])
        # The training request is answered only because the server is stopping.
        answer = post_across_sigterm(
            server, "/models/m/predict", {"rows": [[21, 2000]]}, lambda: eventually(waiting.done)
        )
        server.process.wait(60)
    assert answer["predictions"] == ["N"]
    assert waiting.result().status_code == 202
    with closing(Backend(Settings(data_dir=tmp_path / "classifyd-data"))) as backend:
        lease = backend.leases.claim()
    assert (lease.job_id, lease.attempt, lease.counted_attempts) == (
        waiting.result().json()["id"],
        2,
        1,
    )


def test_a_stopping_server_leaves_a_new_job_to_others(tmp_path):
    with Server(tmp_path) as server:
        answer = post_across_sigterm(
            server, "/models/m/train", LOANS, lambda: server.wait_for("Shutting down")
        )
        server.process.wait(60)
    with closing(Backend(Settings(data_dir=tmp_path / "classifyd-data"))) as backend:
        job = backend.queue.get(answer["id"])
    assert (job.state, job.attempt) == ("queued", 0)


def test_workers_keep_their_metrics_in_the_data_folder_and_clear_what_a_kill_left(
    tmp_path, monkeypatch
):
    def folders():
        return set(tmp_path.glob("classifyd-data/metrics/*/"))

    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    command = [*SERVE, "--workers=2"]
    with Server(tmp_path, command):
        (killed,) = folders()
    with Server(tmp_path, command) as first:
        (kept,) = folders()
        with Server(tmp_path, command) as second:
            assert len(folders()) == 2
            second.process.terminate()
            second.process.wait(60)
        assert folders() == {kept} != {killed}
        assert first.client.get(f"{first.url}/metrics").status_code == 200
    assert list(temporary.iterdir()) == []


def test_the_wheel_holds_the_whole_product(tmp_path, monkeypatch):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[2])).build(
        directory=str(tmp_path), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    with Server(tmp_path) as server:
        train(server.client, "m")
        assert predict(server.client, "m")["predictions"] == ["N", "Y"]
    assert list(tmp_path.glob("site/app/storage/migrations/versions/0001_*.py"))
    assert list(tmp_path.glob("site/classifyd/py.typed"))
    assert list(tmp_path.glob("site/app/console/templates/base.html"))
    assert list(tmp_path.glob("site/app/console/static/console.css"))
