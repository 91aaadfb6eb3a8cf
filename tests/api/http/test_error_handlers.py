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
def test_a_bad_url_gets_a_problem_document(client, method, path, status, code):
    assert refusal(client.request(method, path)) == (status, code)


def test_a_405_lists_the_allowed_methods(client):
    response = client.patch("/models/refuser")
    assert refusal(response) == (405, "method_not_allowed")
    assert response.headers["allow"] == "GET, DELETE"


@pytest.mark.parametrize("route", ["POST train", "POST predict", "POST project", "PUT aliases/a"])
@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff\xfe", b"[" * 5000, b'{"\\ud800": 1}', b'{"rows": [[NaN, 1e999]]}', b"null"],
    ids=lambda body: repr(body[:12]),
)
def test_a_malformed_body_gets_a_problem_document(client, route, body):
    method, path = route.split()
    assert refusal(client.request(method, f"/models/refuser/{path}", content=body))[0] == 422


def test_an_unknown_dataset_is_not_found(client):
    body = LOANS | {"data": {"dataset": "d1"}, "target": "y"}
    assert refusal(client.post("/models/refuser/train", json=body)) == (404, "dataset_not_found")


@pytest.mark.parametrize(
    "content_type",
    ["text/plain", "application/x-www-form-urlencoded", "multipart/form-data; boundary=b"],
)
def test_json_is_accepted_under_any_content_type(client, content_type):
    body, headers = json.dumps(ROWS), {"content-type": content_type}
    assert client.post("/models/refuser/predict", content=body, headers=headers).status_code == 200


def test_a_crash_shows_a_request_id_and_no_trace(client, monkeypatch, caplog):
    monkeypatch.setattr(services(client).registry.models, "page", lambda _: {}["a secret"])
    response = TestClient(client.app, raise_server_exceptions=False).get("/api/v1/models")
    assert refusal(response) == (500, "internal_error")
    assert response.headers["x-request-id"] in response.text
    assert response.headers["x-request-id"] in caplog.text
    assert "secret" not in response.text


DATA = LOANS["data"]


@pytest.mark.parametrize(
    ("route", "changes", "locations"),
    [
        ("train", {"data": DATA | {"rows": []}}, {("data", "rows")}),
        ("train", {"data": {"labels": []}}, {("data", "rows")}),
        ("train", {"data": {"dataset": 1}}, {("data", "dataset")}),
        ("train", {"data": 7}, {("data",)}),
        ("train", {"data": DATA | {"columns": ["a", 2]}}, {("data", "columns", 1)}),
        ("train", {"positive_class": [1]}, {("positive_class",)}),
        ("train", {"tags": {"a": 1}}, {("tags", "a"), ("tags",)}),
        ("train", {"algorithm": "knn", "params": {"k": 0}}, {("params", "k")}),
        ("train", {"algorithm": "knn", "search": {"k": [0]}}, {("search", "k")}),
        ("train", {"algorithm": "knn", "search": {"k": [[1]]}}, {("search", "k", 0)}),
        ("compare", {"versions": [1, 1.5]}, {("versions", 1)}),
        # Keys of the caller's own that look like the labels of a union's members.
        ("train", {"data": DATA | {"inline": 1}}, {("data", "inline")}),
        ("train", {"data": {"inline": DATA}}, {("data", "inline"), ("data", "rows")}),
        ("train", {"types": {"list[int]": "?"}}, {("types", "list[int]")}),
        ("train", {"tags": {"str": 1}}, {("tags", "str"), ("tags",)}),
    ],
)
def test_a_location_holds_only_names_that_the_caller_wrote(client, route, changes, locations):
    body = (LOANS if route == "train" else {}) | changes
    problem = client.post(f"/models/refuser/{route}", json=body).json()
    assert {tuple(error["loc"]) for error in problem["errors"]} == locations
    assert problem["detail"].partition(": ")[0] in {".".join(map(str, loc)) for loc in locations}


def test_a_location_in_a_form_holds_only_the_fields_name(client):
    form = {"target": "y", "spec": '{"sheet": 1.5}'}
    problem = client.post("/models/m/train/file", data=form, files={"file": b"x,y\n1,a\n"}).json()
    assert {tuple(error["loc"]) for error in problem["errors"]} == {("sheet",)}


@pytest.mark.parametrize(
    ("route", "remedy"),
    [
        ("POST train", "POST /api/v1/models/refuser/train/file"),
        ("POST predict", "POST /api/v1/models/refuser/predict/file"),
        ("POST evaluate", "evaluate/file"),
        ("POST compare", "compare/file"),
        ("POST project", "-d in place of -F"),
        ("PUT aliases/a", "-d in place of -F"),
    ],
)
@pytest.mark.parametrize("lines", [1, 100_000])
def test_a_form_sent_to_a_json_route_is_refused_with_a_remedy(client, route, remedy, lines):
    method, path = route.split()
    response = client.request(method, f"/models/refuser/{path}", files={"file": b"1,2\n" * lines})
    assert refusal(response) == (422, "invalid_request")
    assert "takes JSON, not multipart/form-data" in response.json()["detail"]
    assert remedy in response.json()["detail"]


@pytest.mark.parametrize("path", ["/v1/models/refuser:predict", "/v2/models/refuser/infer"])
def test_a_form_sent_to_a_kserve_route_is_refused_as_a_form(client, path):
    response = client.post(ROOT + path, files={"file": b"1,2\n"})
    assert response.status_code == 400
    assert "not multipart/form-data" in response.json()["error"]


def test_a_location_is_the_same_when_the_job_parses_a_large_body(client):
    body = LOANS | {"data": {"columns": [1], "rows": [[1]] * 100_000}}
    problem = client.post("/models/refuser/train?wait=120", json=body).json()
    assert [error["loc"] for error in problem["errors"]] == [["data", "columns", 0]]
