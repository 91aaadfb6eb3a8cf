import os
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.servers import CLASSIFYD, SERVE, Process, Server
from tests.service import predict, train


@pytest.mark.parametrize(
    ("variable", "value"), [("CLASSIFYD_JOB_SLOTS", "many"), ("CLASSIFYD_STORAGE_URL", "ftp://x")]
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


def test_the_wheel_holds_the_whole_product(tmp_path, monkeypatch):
    (wheel,) = WheelBuilder(Path(__file__).parents[2]).build(
        directory=str(tmp_path), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    with Server(tmp_path) as server:
        train(server.client, "m")
        assert predict(server.client, "m")["predictions"] == ["N", "Y"]
    assert list(tmp_path.glob("site/app/storage/migrations/versions/0001_*.py"))
