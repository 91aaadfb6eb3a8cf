import json

import pytest

from app.training.request import ALGORITHMS
from tests.service import LOANS, ROOT, predict, refusal, running, train

ONE_CLASS = LOANS | {"data": LOANS["data"] | {"labels": ["N"] * 12}}


def test_training_answers_with_a_version_that_serves_at_once(client, name):
    for number in (1, 2):
        response = client.post(f"/models/{name}/train", json=LOANS)
        assert response.status_code == 201
        assert client.get(ROOT + response.headers["location"]).json() == response.json()
        answer = predict(client, name)
        assert (answer["version"], answer["predictions"]) == (number, ["N", "Y"])


def test_a_caller_who_does_not_wait_gets_the_same_result_later(client, name):
    accepted = client.post(f"/models/{name}/train?wait=0", json=LOANS)
    assert accepted.status_code == 202
    result = client.get(f"{ROOT}{accepted.headers['location']}/result?wait=60")
    assert (result.status_code, result.json()["version"]) == (201, 1)
    (job,) = client.get(f"/jobs?model={name}&state=succeeded").json()["items"]
    assert (job["id"], job["progress"], job["error"]) == (accepted.json()["id"], 1, None)


def test_a_failed_job_answers_with_its_own_problem_now_and_later(client, name):
    response = client.post(f"/models/{name}/train", json=ONE_CLASS)
    (job,) = client.get(f"/jobs?model={name}").json()["items"]
    assert refusal(response)[0] == 422
    assert job["error"] == response.json() == client.get(f"/jobs/{job['id']}/result").json()
    assert refusal(client.get(f"/models/{name}")) == (404, "model_not_found")


@pytest.mark.parametrize(("padding", "jobs"), [(0, 0), (300_000, 1)])
def test_an_invalid_body_needs_a_job_only_if_it_is_large(client, name, padding, jobs):
    body = json.dumps(LOANS | {"algorithm": "oracle"}) + " " * padding
    assert refusal(client.post(f"/models/{name}/train", content=body))[0] == 422
    assert len(client.get(f"/jobs?model={name}").json()["items"]) == jobs


def test_an_idempotency_key_holds_for_one_body_on_one_route(client, name):
    def post(model, body):
        return client.post(f"/models/{model}/train", json=body, headers={"Idempotency-Key": name})

    assert post(name, LOANS).json() == post(name, LOANS).json()
    assert refusal(post(name, ONE_CLASS)) == (422, "idempotency_key_reused")
    assert post(f"{name}-b", LOANS).json()["model"] == f"{name}-b"


def test_a_cancelled_job_has_no_result(tmp_path):
    with running(tmp_path, job_slots=0) as client:
        job = client.post("/models/m/train?wait=0.01", json=LOANS).json()
        assert client.get(f"/jobs/{job['id']}/result").status_code == 202
        assert client.post(f"/jobs/{job['id']}/cancel").json()["state"] == "cancelled"
        assert refusal(client.get(f"/jobs/{job['id']}/result")) == (409, "job_cancelled")


def test_a_version_with_other_features_says_so(client, name):
    def codes(**changes):
        return [warning["code"] for warning in train(client, name, **changes)["warnings"]]

    assert "feature_order_changed" not in codes() + codes()
    assert "feature_order_changed" in codes(data=LOANS["data"] | {"columns": ["debt", "age"]})


def test_a_users_notes_come_back_as_written(client, name):
    note = "<b>\x00'; -- é"
    train(client, name, description=note)
    assert client.get(f"/models/{name}/versions").json()["items"][0]["description"] == note


def test_every_algorithm_is_listed_with_its_params(client):
    listed = {item["name"]: item for item in client.get("/algorithms").json()["items"]}
    assert listed.keys() == ALGORITHMS.keys()
    assert "k" in listed["knn"]["params"]["properties"]


def test_a_bad_setting_is_located_by_the_users_own_keys(client, name):
    body = LOANS | {"algorithm": "knn", "params": {"k": 0}}
    problem = client.post(f"/models/{name}/train", json=body).json()
    assert {tuple(error["loc"]) for error in problem["errors"]} == {("params", "k")}


@pytest.mark.parametrize("algorithm", ["logistic", "lda"])
def test_a_range_is_dropped_by_a_method_that_has_its_own_scale(client, name, algorithm):
    preprocess = {"scale": "minmax", "range": [-1, 1]}
    assert (
        train(client, name, algorithm=algorithm, preprocess=preprocess)["preprocess"]["range"]
        is None
    )
