"""Requests that could swell a server are refused, and what a key stores can be deleted."""

import gzip
import io
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest
from anyio import to_thread
from fastapi.testclient import TestClient

from app.core.errors import Invalid
from app.storage.blobs import Blobs
from app.storage.database import Database
from tests.backends import stored_keys
from tests.service import LOANS, ROOT, refusal, running, services, train
from tests.uploads import created, upload

TABLE = {"file": ("loans.csv", b"age,loan\n" + b"21,2000\n" * 100)}


@pytest.mark.parametrize("unknown_keys", ["refuse", "ignore"])
def test_a_row_may_not_have_more_keys_than_a_table_has_columns(client, name, unknown_keys):
    train(client, name)
    row = {f"k{n}": 1 for n in range(50_001)}
    for body in {"rows": [[1, 2], row]}, {"rows": [[1]], "columns": list(row)}:
        response = client.post(
            f"/models/{name}/predict", json=body | {"unknown_keys": unknown_keys}
        )
        assert refusal(response) == (413, "limit_exceeded")


def test_a_body_of_unknown_keys_is_refused_without_listing_them(client, name):
    train(client, name)
    body = {"rows": [[1, 2]]} | {f"k{n}": 1 for n in range(5_000)}
    response = client.post(f"/models/{name}/predict", json=body)
    assert (*refusal(response), "5,000" in response.text) == (422, "invalid_request", True)


def test_a_label_map_is_refused_at_its_first_bad_entry(client, name):
    train(client, name)
    body = {"ids": [1], "labels": ["N"], "label_map": {f"k{n}": [] for n in range(5_000)}}
    response = client.post(f"/models/{name}/outcomes", json=body)
    assert refusal(response) == (422, "invalid_request")
    assert {tuple(error["loc"]) for error in response.json()["errors"]} == {("label_map", "k0")}


def test_a_validator_for_many_unknown_columns_is_not_kept(client, name):
    train(client, name)
    columns = ["age", "loan", *(f"column {n}" for n in range(5_000))]
    body = {"rows": [[21, 2000, *[0] * 5_000]], "columns": columns, "unknown_keys": "ignore"}
    assert client.post(f"/models/{name}/predict", json=body).json()["predictions"] == ["N"]
    cache = services(client).predictors.warm(name, None).rows._validator
    assert cache.cache_info().currsize == 1  # That of the warm-up.


def test_an_answer_is_limited_in_bytes(client, name):
    train(client, name, data=LOANS["data"] | {"labels": ["N" * 1000] * 6 + ["Y" * 1000] * 6})
    path, rows = f"/models/{name}/predict", [[21, 2000]] * 100_000
    response = client.post(path, json={"rows": rows, "include": ["records"]})
    assert refusal(response) == (413, "limit_exceeded")
    assert "CLASSIFYD_MAX_ANSWER_BYTES" in response.text
    assert client.post(path, json={"rows": rows[:1000], "include": ["records"]}).is_success


def test_the_identifiers_of_neighbours_count_toward_an_answers_bytes(client, name):
    rows = [{"id": f"{n}-{'x' * 1000}", "age": n % 30, "y": "NY"[n % 30 > 14]} for n in range(60)]
    train(client, name, algorithm="knn", params={"k": 5}, data={"rows": rows}, target="y")
    path, body = f"/models/{name}/predict", {"include": ["neighbors"]}
    few = client.post(path, json=body | {"rows": [{"age": 3}]}).json()
    assert len(few["neighbors"][0][0]["id"]) > 1000
    many = client.post(path, json=body | {"rows": [{"age": 3}] * 30_000})
    assert refusal(many) == (413, "limit_exceeded")


@pytest.mark.parametrize("route", ["schema", "monitor"])
def test_a_request_that_waits_for_storage_takes_no_thread_from_others(
    client, name, route, monkeypatch
):
    train(client, name)
    began, resumed, original = threading.Event(), threading.Event(), Blobs.open

    def stall(*arguments):
        began.set()
        resumed.wait(60)
        return original(*arguments)

    monkeypatch.setattr(Blobs, "open", stall)
    shared = client.portal.call(to_thread.current_default_thread_limiter)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.get, f"/models/{name}/{route}")
        found = began.wait(60), shared.borrowed_tokens
        resumed.set()
    assert (*found, waiting.result().status_code) == (True, 0, 200)


@pytest.mark.parametrize("corner", ["XFD1048576", "CZ900000"])
def test_a_workbook_with_a_cell_in_a_far_corner_is_refused(client, corner):
    workbook = openpyxl.Workbook()
    for row in ["x", "y"], [1, "a"], [2, "b"]:
        workbook.active.append(row)
    workbook.active[corner].number_format = "0%"
    workbook.save(formatted := io.BytesIO())
    assert created(upload(client, "/datasets", formatted.getvalue()))["rows"] == 2
    workbook.active[corner] = 1
    workbook.save(filled := io.BytesIO())
    response = upload(client, "/datasets", filled.getvalue())
    assert (*refusal(response), corner in response.text) == (413, "limit_exceeded", True)


@pytest.mark.slow
def test_a_key_has_a_quota_and_frees_it_by_deleting_its_jobs(tmp_path, new_backend):
    keys = "admin:a,predict:p,predict:q"
    with running(tmp_path, api_keys=keys, max_key_bytes=3_000, **new_backend()) as client:

        def call(key, method, path, **headers):
            files = TABLE if path.endswith("file") else None
            headers["authorization"] = f"Bearer {key}"
            query = {"wait": 120} if method == "POST" else {}
            return client.request(method, path, files=files, headers=headers, params=query)

        client.headers["authorization"] = "Bearer a"
        train(client, "loans")
        path, once = "/models/loans/predict/file", {"idempotency-key": "once"}
        job = f"/jobs/{call('p', 'POST', path, **once).headers['x-job-id']}"
        assert refusal(call("p", "POST", path)) == (413, "quota_exceeded")
        assert call("p", "POST", path, **once).status_code == 200
        other = f"/jobs/{call('q', 'POST', path).headers['x-job-id']}"
        assert refusal(call("q", "DELETE", job)) == (404, "job_not_found")

        before = stored_keys(services(client).settings)
        assert [call("p", "DELETE", job).status_code, call("a", "DELETE", other).status_code] == [
            204
        ] * 2
        assert (
            len(before - stored_keys(services(client).settings)) == 4
        )  # Two uploads, two results.
        assert refusal(call("p", "GET", job)) == refusal(call("p", "GET", f"{job}/result"))
        assert (call("p", "GET", job).status_code, call("p", "GET", "/jobs").json()["items"]) == (
            404,
            [],
        )
        assert refusal(call("p", "POST", path, **once)) == (409, "job_deleted")
        assert call("p", "POST", path).status_code == 200


@pytest.mark.slow
def test_one_result_cannot_outgrow_the_quota(tmp_path):
    with running(tmp_path, api_keys="admin:a", max_key_bytes=100_000) as client:
        client.headers["authorization"] = "Bearer a"
        train(client, "loans")
        table = gzip.compress(b"age,loan\n" + b"21,2000\n" * 1_200_000)
        response = client.post("/models/loans/predict/file?wait=120", files={"file": table})
        assert refusal(response) == (413, "quota_exceeded")


@pytest.mark.parametrize("access", [{"no_auth": True}, {"api_keys": "admin:a"}, {}])
def test_allowed_hosts_stop_dns_rebinding_in_every_mode(tmp_path, access):
    with running(tmp_path, allowed_hosts="ml.example, Classifyd", job_slots=0, **access) as client:
        browser = TestClient(client.app, base_url=ROOT, headers={"authorization": "Bearer a"})
        hosts = [
            "classifyd:8000",
            "ML.example",
            "localhost:8000",
            "evil.example",
            "ml.example.evil",
        ]
        found = [browser.get("/api/v1/models", headers={"host": host}) for host in hosts]
        assert [response.status_code for response in found] == [200, 200, 200, 403, 403]
        assert browser.get("/health/live", headers={"host": "10.1.2.3"}).status_code == 200


def test_an_old_sqlite_is_refused_by_name(settings, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(Invalid, match=r"SQLite 3\.34\.1.*3\.35"):
        Database(settings.model_copy(update={"database_url": None}))


@pytest.mark.parametrize("in_row", [False, True])
def test_a_long_unknown_key_is_not_echoed_whole(client, name, in_row):
    train(client, name)
    row, unknown = {"age": 30, "loan": 1}, {"k" * 1_000_000: 1}
    body = {"rows": [row | unknown]} if in_row else {"rows": [row], **unknown}
    answer = client.post(f"/models/{name}/predict", json=body)
    assert (answer.status_code, len(answer.content) < 5_000) == (422, True)
