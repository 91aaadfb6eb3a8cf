from fastapi.testclient import TestClient

from app.main import create_app
from app.settings import Settings
from tests.service import LOANS, ROOT, running


def test_the_app_touches_no_disk_until_it_is_used(tmp_path):
    app = create_app(Settings(data_dir=tmp_path / "data"))
    assert not (tmp_path / "data").exists()
    try:
        assert TestClient(app).get("/api/v1/models").json() == {"items": [], "next": None}
    finally:
        app.state.lifecycle.stop()


def test_links_carry_the_path_prefix(tmp_path):
    with running(tmp_path, root_path="/ml", job_slots=0) as client:
        accepted = client.post("/models/m/train?wait=0", json=LOANS)
        assert accepted.headers["location"].startswith("/ml/api/v1/jobs/")
        assert "'/ml/openapi.json'" in client.get(f"{ROOT}/docs").text
        assert client.get(f"{ROOT}/ml/static/swagger/swagger-ui.css").status_code == 200
        assert client.get(f"{ROOT}/static/swagger/swagger-ui.css").status_code == 200
