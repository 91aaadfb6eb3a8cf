import subprocess
import sys
from unittest.mock import Mock

import pytest
from fastapi.testclient import TestClient

from app.api.auth.permissions import ROLES
from app.config.roles import Role
from app.main import create_app
from app.settings import Settings
from tests.service import LOANS, ROOT, running, train


def test_the_app_touches_no_disk_until_it_is_used(tmp_path):
    app = create_app(Settings(data_dir=tmp_path / "data"))
    assert not (tmp_path / "data").exists()
    try:
        assert TestClient(app).get("/api/v1/models").json() == {"items": [], "next": None}
    finally:
        app.state.lifecycle.stop()


def test_a_route_that_a_user_adds_matches_after_those_of_the_service(tmp_path, monkeypatch):
    app = create_app(Settings(data_dir=tmp_path, job_slots=0))
    monkeypatch.setitem(ROLES, "fall_back", Role.PREDICT)
    app.add_api_route("/{rest:path}", lambda rest: rest, name="fall_back")
    with TestClient(app) as client:
        assert client.get("/health/live").json() == {"status": "ok"}
        assert client.get("/api/v1/models").json() == {"items": [], "next": None}
        assert client.get("/elsewhere").json() == "elsewhere"


def test_routes_that_failed_to_load_are_loaded_by_the_next_request(tmp_path, monkeypatch):
    app = create_app(Settings(data_dir=tmp_path, job_slots=0))
    with TestClient(app) as client:
        with monkeypatch.context() as patch:
            patch.setattr("app.console.pages.Assets", Mock(side_effect=OSError("Too many files")))
            assert client.get("/api/v1/models").status_code == 500
        assert client.get("/api/v1/models").json() == {"items": [], "next": None}
    assert len(app.routes) == len(create_app(Settings()).routes)


def test_a_route_is_found_by_name_before_any_request(tmp_path):
    app = create_app(Settings(data_dir=tmp_path))
    assert app.url_path_for("predict", name="m") == "/api/v1/models/m/predict"


def test_links_carry_the_path_prefix(tmp_path):
    with running(tmp_path, root_path="/ml", job_slots=0) as client:
        accepted = client.post("/models/m/train?wait=0", json=LOANS)
        assert accepted.headers["location"].startswith("/ml/api/v1/jobs/")
        assert "'/ml/openapi.json'" in client.get(f"{ROOT}/docs").text
        assert client.get(f"{ROOT}/ml/static/swagger/swagger-ui.css").status_code == 200
        assert client.get(f"{ROOT}/static/swagger/swagger-ui.css").status_code == 200


WARM_START = """
import sys
from fastapi.testclient import TestClient
from app.main import create_app
from app.settings import Settings

with TestClient(create_app(Settings(data_dir=sys.argv[1]))) as client:
    client.get("/health/ready").raise_for_status()
    client.post("/api/v1/models/m/predict", json={"rows": [[21, 2000]]}).raise_for_status()
    print(*sys.modules)
"""


@pytest.mark.slow
def test_a_warm_start_imports_only_what_a_probe_and_a_prediction_need(tmp_path):
    with running(tmp_path) as client:
        train(client, "m", algorithm="logistic")
        folder = client.app.state.lifecycle.settings.data_dir
    command = [sys.executable, "-c", WARM_START, folder]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert "app.pipeline.scorer" in loaded
    assert not loaded & {"jwt", "cryptography", "opentelemetry.sdk"}
    assert not loaded & {"alembic", "app.api.routes.training", "app.console", "pyarrow", "scipy"}
