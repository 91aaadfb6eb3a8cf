import json

import pytest

from tests.service import LOANS, ROOT, ROWS, train

MESSAGE = "The unknown query parameter 'verison' was ignored. Did you mean 'version'?"
WARNING = {"code": "unknown_parameter", "message": MESSAGE, "feature": None, "rows": None}
TENSOR = {"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [21, 2000]}


@pytest.fixture(scope="module", autouse=True)
def _model(client):
    train(client, "typos")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/models/typos/predict", ROWS),
        ("/models/typos/project", ROWS),
        (f"{ROOT}/v1/models/typos:predict", {"instances": ROWS["rows"]}),
        (f"{ROOT}/v2/models/typos/infer", {"inputs": [TENSOR]}),
    ],
)
def test_a_prediction_warns_of_a_misspelt_parameter(client, path, body):
    def warnings(query):
        response = client.post(f"{path}?{query}", json=body)
        answer = response.json().get("parameters", response.json())
        listed = answer["warnings"]
        listed = json.loads(listed) if isinstance(listed, str) else listed
        return listed, answer["warning_count"], response.headers.get("x-warning")

    assert warnings("verison=2") == ([WARNING], 1, f"unknown_parameter: {MESSAGE}")
    assert warnings("version=1") == ([], 0, None)


def test_the_warning_is_counted_with_those_about_rows(client):
    answer = client.post("/models/typos/predict?verison=2", json={"rows": [[None, 2000]]}).json()
    assert [one["code"] for one in answer["warnings"]] == ["unknown_parameter", "imputed"]
    assert answer["warning_count"] == 2


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("train", LOANS),
        ("evaluate", {"data": LOANS["data"]}),
        ("compare", {"versions": [1, 1]}),
    ],
)
def test_a_jobs_result_warns_once_both_at_once_and_later(client, route, body):
    response = client.post(f"/models/typos/{route}?wait=120&wiat=1", json=body)
    later = client.get(f"/jobs/{response.headers['x-job-id']}/result")
    for answer in (response.json(), later.json()):
        (warning,) = (one for one in answer["warnings"] if one["code"] == "unknown_parameter")
        assert "'wiat' was ignored. Did you mean 'wait'?" in warning["message"]


def test_the_warning_is_not_stored_in_a_version(client, name):
    assert "unknown_parameter" in client.post(f"/models/{name}/train?wait=120&x=1", json=LOANS).text
    assert "unknown_parameter" not in client.get(f"/models/{name}/versions/1").text


def test_a_retry_with_another_unknown_parameter_is_the_same_request(client, name):
    path, headers = f"/models/{name}/train?wait=120", {"Idempotency-Key": "once"}
    retries = [client.post(f"{path}&_{n}=1", json=LOANS, headers=headers) for n in range(2)]
    assert [retry.json()["version"] for retry in retries] == [1, 1]


@pytest.mark.parametrize(
    ("path", "hint"),
    [
        ("/models?LIMIT=1", "Did you mean 'limit'?"),
        ("/jobs?page=2&limit=1", "This route takes 'cursor', 'limit', 'model', 'state'."),
        ("/models/typos?version=1", "This route takes none."),
        ("/models/absent/schema?versoin=1", "Did you mean 'version'?"),
        (f"{ROOT}/v2?x", "This route takes none."),
    ],
)
def test_any_other_response_warns_in_a_header(client, path, hint):
    assert client.get(path).headers["x-warning"].endswith(hint)


def test_no_documented_parameter_is_called_unknown(client):
    checked = 0
    for path, operations in client.get(f"{ROOT}/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            query = {p["name"]: "1" for p in operation.get("parameters", []) if p["in"] == "query"}
            response = client.request(method, ROOT + path, params=query | {"extra": "1"})
            (warning,) = response.headers.get_list("x-warning")
            assert "'extra'" in warning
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


def test_pages_are_not_checked(client):
    assert "x-warning" not in client.get(f"{ROOT}/docs?x=1").headers
