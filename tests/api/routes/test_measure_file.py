"""`evaluate`, `drift` and `compare` on an uploaded file."""

import json

import pytest

from classifyd import Client
from tests.replacing import WAIT, answer, as_csv, month, scrambled, train, upload
from tests.servers import Server, eventually
from tests.service import refusal

OCTOBER, NOVEMBER, DECEMBER = month(40), month(41), month(42, 100)
FIELDS = {"evaluate": {"segments": ["plan"]}, "drift": {}, "compare": {"versions": [1, 2]}}


@pytest.fixture(scope="module", autouse=True)
def _model(client):
    train(client, "measured", scrambled(OCTOBER))
    train(client, "measured", OCTOBER)


def post_file(client, route, content, name="measured", **fields):
    form, files = {"spec": json.dumps(FIELDS[route] | fields)}, {"file": ("new.csv", content)}
    return client.post(f"/models/{name}/{route}/file", params=WAIT, data=form, files=files)


@pytest.mark.parametrize("route", FIELDS)
def test_a_file_gives_what_its_rows_give_as_json(client, route):
    body = FIELDS[route] | {"data": {"rows": NOVEMBER}}
    expected = answer(client.post(f"/models/measured/{route}", params=WAIT, json=body))
    assert answer(post_file(client, route, as_csv(NOVEMBER, ";"), delimiter=";")) == expected


def test_a_file_joins_stored_datasets_and_is_not_listed_among_them(client):
    stored = upload(client, DECEMBER)["id"]
    compared = answer(post_file(client, "compare", as_csv(NOVEMBER), datasets=[stored]))
    assert compared["changes"]["rows"] == 500
    assert [dataset["id"] for dataset in compared["data"]["datasets"]] == [stored]
    for ids, fault in ([stored] * 2, "invalid_request"), (["the file"], "dataset_not_found"):
        assert refusal(post_file(client, "drift", as_csv(NOVEMBER), datasets=ids))[1] == fault


def test_versions_may_be_listed_in_a_plain_field(client):
    form, files = {"versions": "1,latest"}, {"file": as_csv(NOVEMBER)}
    response = client.post("/models/measured/compare/file", params=WAIT, data=form, files=files)
    assert answer(response)["verdict"] == "better"


@pytest.mark.parametrize("route", FIELDS)
def test_a_doubt_about_how_the_file_was_read_is_reported(client, route):
    measured = answer(post_file(client, route, "Monthly report\n\n" + as_csv(NOVEMBER)))
    assert "skipped_lines" in [warning["code"] for warning in measured["warnings"]]


@pytest.mark.slow
def test_nothing_is_left_under_a_train_key_whatever_becomes_of_the_job_or_its_caller(tmp_path):
    with Server(tmp_path, api_keys="train:t") as server, Client(server.url, "t", warn=False) as api:
        client, blobs = server.client, tmp_path / "classifyd-data" / "blobs"
        client.headers["authorization"] = "Bearer t"
        for rows in OCTOBER, DECEMBER:
            train(client, "m", rows)
        before = set(blobs.iterdir())
        assert api.evaluate("m", NOVEMBER).metrics.rows == api.drift("m", NOVEMBER).rows == 400
        assert api.compare("m", [1, 2], NOVEMBER).changes.rows == 400
        assert post_file(client, "evaluate", as_csv(NOVEMBER), "m", target="no").status_code == 422
        abandoned = client.post("/models/m/evaluate/file?wait=0", files={"file": as_csv(NOVEMBER)})
        eventually(lambda: client.get(f"/jobs/{abandoned.json()['id']}").json()["finished_at"])
        eventually(lambda: set(blobs.iterdir()) == before, 10)
        assert api.datasets() == []
