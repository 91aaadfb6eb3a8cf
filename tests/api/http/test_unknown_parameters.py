import json

import pytest

from tests.service import LOANS, ROOT, ROWS, refusal, train

MESSAGE = "The unknown query parameter 'trace' was ignored. This route takes 'version'."
WARNING = {"code": "unknown_parameter", "message": MESSAGE, "feature": None, "rows": None}
TENSOR = {"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [21, 2000]}
INFER = f"{ROOT}/v2/models/typos/infer"
PREDICTIONS = [
    ("/models/typos/predict", ROWS),
    ("/models/typos/project", ROWS),
    (f"{ROOT}/v1/models/typos:predict", {"instances": ROWS["rows"]}),
    (INFER, {"inputs": [TENSOR]}),
]


@pytest.fixture(scope="module", autouse=True)
def _model(client):
    train(client, "typos")


@pytest.mark.parametrize(("path", "body"), PREDICTIONS)
def test_a_prediction_warns_of_a_parameter_that_is_near_none(client, path, body):
    def warnings(query):
        response = client.post(f"{path}?{query}", json=body)
        answer = response.json().get("parameters", response.json())
        listed = answer["warnings"]
        listed = json.loads(listed) if isinstance(listed, str) else listed
        return listed, answer["warning_count"], response.headers.get("x-warning")

    assert warnings("trace=2") == ([WARNING], 1, f"unknown_parameter: {MESSAGE}")
    assert warnings("version=1") == ([], 0, None)


@pytest.mark.parametrize(("path", "body"), PREDICTIONS)
@pytest.mark.parametrize(
    ("query", "remedy"),
    [
        *((f"{name}=2", "mean 'version'") for name in ("verison", "VERSION", "v", "alias")),
        ("model_version=2", "mean 'version'"),
        ("threshold=0.9", "'threshold' in the body"),
        ("version=2&version=1", "Give it once"),
        ("a&b&c&d&e&f&verison=2", "mean 'version'"),
    ],
)
def test_a_prediction_is_refused_if_a_parameter_was_meant_to_change_it(
    client, path, body, query, remedy
):
    response = client.post(f"{path}?{query}", json=body)
    assert response.status_code == (400 if path.startswith(ROOT) else 422)
    assert remedy in response.text


def test_kserves_own_ways_to_give_a_parameter_are_checked_too(client):
    def infer(**parameters):
        return client.post(INFER, json={"inputs": [TENSOR], "parameters": parameters})

    assert "Did you mean 'threshold'?" in infer(treshold=0.9).json()["error"]
    assert infer(content_type="pd", priority=1, timeout=5, sequence_id=3).status_code == 200
    both = f"{ROOT}/v2/models/typos/versions/1/infer?version=2"
    assert client.post(both, json={"inputs": [TENSOR]}).status_code == 400


def test_the_warning_is_counted_with_those_about_rows(client):
    answer = client.post("/models/typos/predict?trace=2", json={"rows": [[None, 2000]]}).json()
    assert [one["code"] for one in answer["warnings"]] == ["unknown_parameter", "imputed"]
    assert answer["warning_count"] == 2


def test_a_deletion_that_names_a_version_in_the_wrong_place_deletes_nothing(client, name):
    train(client, name)
    train(client, name)
    assert refusal(client.delete(f"/models/{name}?version=2")) == (422, "unknown_parameter")
    with_body = client.request("DELETE", f"/models/{name}", json={"version": 2})
    assert refusal(with_body) == (422, "invalid_request")
    assert len(client.get(f"/models/{name}/versions").json()["items"]) == 2
    assert client.request("DELETE", f"/models/{name}", json={}).status_code == 204


def test_a_refused_request_starts_no_job(client, name):
    response = client.post(f"/models/{name}/train?dry_run=1", json=LOANS)
    assert refusal(response) == (422, "unknown_parameter")
    assert response.json()["errors"][0]["loc"] == ["query", "dry_run"]
    assert client.get(f"/jobs?model={name}").json()["items"] == []


@pytest.mark.parametrize(
    "path",
    [
        "/models?LIMIT=1",
        "/jobs?status=failed",
        "/models/typos/schema?versoin=1",
        "/models/typos/export?fromat=sql",
        f"{ROOT}/console/models/typos?verison=2",
    ],
)
def test_a_read_with_a_misspelt_parameter_is_refused(client, path):
    assert refusal(client.get(path)) == (422, "unknown_parameter")


@pytest.mark.parametrize(
    ("path", "hint"),
    [
        ("/jobs?page=2&limit=1", "This route takes 'cursor', 'limit', 'model', 'state'."),
        ("/models/absent?_=1", "This route takes none."),
        (f"{ROOT}/v2?x", "This route takes none."),
    ],
)
def test_any_other_read_warns_in_a_header(client, path, hint):
    assert client.get(path).headers["x-warning"].endswith(hint)


def test_every_write_refuses_an_unknown_parameter_and_none_a_documented_one(client):
    checked = 0
    for path, operations in client.get(f"{ROOT}/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            query = {p["name"]: "1" for p in operation.get("parameters", []) if p["in"] == "query"}
            response = client.request(method, ROOT + path, params=query | {"extra": "1"})
            if method == "get" or path.endswith(("/predict", "/project")):
                (message,) = response.headers.get_list("x-warning")
            else:
                assert refusal(response) == (422, "unknown_parameter")
                message = response.json()["detail"]
            assert "'extra'" in message
            checked += len(query)
    assert checked > 20


def test_a_callers_text_stays_text_in_the_header(client):
    response = client.get("/models", params={"a\r\nSet-Cookie: é=☃": "1"})
    assert r"'a\r\nSet-Cookie: \xe9=\u2603'" in response.headers["x-warning"]
    assert "set-cookie" not in response.headers


def test_the_headers_stay_small_however_many_parameters_are_unknown(client):
    response = client.get("/models", params={f"{n}{'🙂' * 100}": "1" for n in range(20)})
    assert len(response.headers.get_list("x-warning")) == 5
    assert len(response.headers["x-warning"]) < 3000


def test_a_page_gives_no_warning(client):
    assert "x-warning" not in client.get(f"{ROOT}/docs?x=1").headers
