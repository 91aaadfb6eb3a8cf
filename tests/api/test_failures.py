import json

import pytest
from fastapi.testclient import TestClient

from tests.service import LOANS, ROOT, ROWS, refusal, services, train

HUGE = "9" * 40


@pytest.fixture(scope="module", autouse=True)
def _model(client):
    train(client, "refuser")


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/nowhere", 404, "not_found"),
        ("GET", f"{ROOT}/static/swagger/%00", 404, "not_found"),
        ("GET", "/models/absent", 404, "model_not_found"),
        ("GET", "/models/Upper", 422, "invalid_request"),
        ("GET", "/models/a%00b", 422, "invalid_request"),
        ("GET", "/models/a%0A", 422, "invalid_request"),
        ("GET", "/models/%ED%A0%80", 422, "invalid_request"),
        ("GET", "/models?cursor=%00", 422, "invalid_request"),
        ("GET", f"/models/refuser/versions/{HUGE}", 404, "version_not_found"),
        ("DELETE", f"/models/refuser/versions/{HUGE}", 422, "invalid_request"),
        ("GET", f"/models/refuser/versions?cursor={HUGE}", 422, "invalid_request"),
        ("GET", "/models/refuser/schema?version=canary", 404, "alias_not_found"),
        ("DELETE", "/models/refuser/aliases/latest", 422, "invalid_request"),
        ("DELETE", "/models/refuser/aliases/1", 422, "invalid_request"),
        ("POST", "/models/refuser/train?wait=nan", 422, "invalid_request"),
        ("POST", "/models/refuser/train?wait=301", 422, "invalid_request"),
        ("GET", "/jobs/absent", 404, "job_not_found"),
        ("GET", "/jobs/%00", 422, "invalid_request"),
    ],
)
def test_a_bad_address_is_a_problem(client, method, path, status, code):
    assert refusal(client.request(method, path)) == (status, code)


def test_a_wrong_method_is_told_the_right_ones(client):
    response = client.patch("/models/refuser")
    assert refusal(response) == (405, "method_not_allowed")
    assert response.headers["allow"] == "GET, DELETE"


@pytest.mark.parametrize("route", ["POST train", "POST predict", "POST project", "PUT aliases/a"])
@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff\xfe", b"[" * 5000, b'{"\\ud800": 1}', b'{"rows": [[NaN, 1e999]]}', b"null"],
    ids=lambda body: repr(body[:12]),
)
def test_a_malformed_body_is_a_problem(client, route, body):
    method, path = route.split()
    assert refusal(client.request(method, f"/models/refuser/{path}", content=body))[0] == 422


def test_an_unknown_dataset_is_not_found(client):
    body = LOANS | {"data": {"dataset": "d1"}, "target": "y"}
    assert refusal(client.post("/models/refuser/train", json=body)) == (404, "dataset_not_found")


@pytest.mark.parametrize("claim", ["text/plain", "application/x-www-form-urlencoded"])
def test_json_is_accepted_whatever_it_claims_to_be(client, claim):
    body, headers = json.dumps(ROWS), {"content-type": claim}
    assert client.post("/models/refuser/predict", content=body, headers=headers).status_code == 200


def test_a_crash_shows_a_request_id_and_no_trace(client, monkeypatch, caplog):
    monkeypatch.setattr(services(client).registry.models, "page", lambda _: {}["a secret"])
    response = TestClient(client.app, raise_server_exceptions=False).get("/api/v1/models")
    assert refusal(response) == (500, "internal_error")
    assert response.headers["x-request-id"] in response.text
    assert response.headers["x-request-id"] in caplog.text
    assert "secret" not in response.text
