import pytest

from tests.service import LOANS, ROOT, train
from tests.uploads import records, upload

# Two rows with the same bad cell, one with another, one with a missing value, and two good ones.
TABLE = "age,loan\n21,2000\nold,2000\n22,much\nold,3000\n,2000\n30,18000\n"


@pytest.fixture(scope="module", autouse=True)
def _model(client):
    train(client, "summarised")


def test_a_file_returned_at_once_names_the_job_that_has_its_summary(client):
    response = upload(client, "/models/summarised/predict/file", TABLE)
    errors = [row["error"] for row in records(response)]
    job = client.get(f"/jobs/{response.headers['x-job-id']}").json()
    assert job["summary"] == {
        "rows": 6,
        "errors": 3,
        "warnings": 1,
        "commonest_errors": [{"message": errors[1], "rows": 2}, {"message": errors[2], "rows": 1}],
        "notices": [],
        "checks": [],
    }
    assert job in client.get("/jobs?model=summarised").json()["items"]


def test_a_training_job_has_no_summary(client, name):
    job_id = client.post(f"/models/{name}/train?wait=120", json=LOANS).headers["x-job-id"]
    assert client.get(f"/jobs/{job_id}").json()["summary"] is None


def test_the_scoring_form_lists_keep_types(client):
    route = client.get(f"{ROOT}/openapi.json").json()["paths"]["/api/v1/models/{name}/predict/file"]
    form = route["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]
    assert "keep_types" in form["properties"]
