"""The monitor and its settings, through the API."""

import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from app.monitoring.count_store import DAY, Slot, Totals, add_totals, sum_totals, sweep_counts
from tests.releases import record
from tests.service import ROOT, ROWS, predict, refusal, running, services, train
from tests.uploads import records, upload

DEFAULTS = {"counts": True, "log": False, "retention_days": 90, "max_bytes": 10 << 30}
DEFAULTS |= dict.fromkeys(["outcome_delay_days", "default_outcome", "expect_rows_every_days"])
DEFAULTS |= dict.fromkeys(["webhook", "webhook_format", "webhook_secret", "webhook_status"])
DEFAULTS |= {"ignore": []}


def monitor(client, name, **query):
    return client.get(f"/models/{name}/monitor", params=query).raise_for_status().json()


def test_rows_of_every_protocol_and_of_files_are_counted(client, name):
    train(client, name)
    empty = monitor(client, name)
    assert (empty["rows"], empty["alerts"], empty["versions"]) == (0, [], [])
    tensor = {"name": "x", "datatype": "INT32", "shape": [4, 2], "data": [21, 2000] * 4}
    for path, body in {
        f"/models/{name}/predict": ROWS,
        f"/models/{name}/predict?not_the=fast_path": {"rows": [[None, 1e9]]},
        f"{ROOT}/v1/models/{name}:predict": {"instances": [[31, 19000]] * 8},
        f"{ROOT}/v2/models/{name}/infer": {"inputs": [tensor]},
        f"/models/{name}/project": ROWS,
    }.items():
        client.post(path, json=body).raise_for_status()
    assert client.post(f"/models/{name}/predict", json={"rows": [[1, 2], [3]]}).is_error
    file = "age,loan\n" + "21,2000\n" * 5 + "old,5\n"
    assert len(records(upload(client, f"/models/{name}/predict/file", file))) == 6
    found = monitor(client, name)
    assert found["rows"] == sum(period["rows"] for period in found["periods"]) == 20
    assert [each["share"] for each in found["predicted"]["classes"]] == [0.5, 0.5]
    drift = {each["feature"]: each for each in found["drift"]}
    assert (drift["age"]["missing"], drift["loan"]["out_of_range"]) == (1 / 20, 1 / 20)
    assert found["dropped"] == {"counts": 0, "log": 0}


def test_each_version_has_counts_of_its_own(client, name):
    train(client, name)
    train(client, name)
    for version in (1, 1, 2):
        predict(client, name, version=version)
    serving, first = monitor(client, name), monitor(client, name, version=1)
    assert [(each["version"], each["rows"]) for each in (serving, first)] == [(2, 2), (1, 4)]
    assert serving["versions"] == [{"version": 2, "rows": 2}, {"version": 1, "rows": 4}]
    assert refusal(client.get(f"/models/{name}/monitor?version=3")) == (404, "version_not_found")


def test_rows_are_found_in_their_period_after_hours_merge_into_days(client, name):
    train(client, name)
    predict(client, name)
    monitor(client, name)
    database, now = services(client).database, time.time()
    with database.write() as connection:
        two_rows = sum_totals(connection, name, 1, 0, 2**40)
        for days in (2, 20, 20, 40):
            add_totals(connection, {Slot.at(name, 1, now - days * DAY): two_rows})
        add_totals(
            connection, {Slot.at(name, 1, now - 2 * DAY): Totals(uncounted=7, served_at=now)}
        )
    sweep_counts(database, now)
    today = datetime.fromtimestamp(now, UTC).date()
    found = monitor(client, name, since=today - timedelta(30), until=today)
    assert [period["rows"] for period in found["periods"]] == [0] * 10 + [4] + [0] * 17 + [2, 0]
    assert found["dropped"]["counts"] == found["periods"][-2]["dropped"]["counts"] == 7
    assert monitor(client, name, by="hour")["rows"] == 4


def test_a_put_changes_only_what_it_names_and_deleting_the_model_resets_all(client, name):
    path = f"/models/{name}/monitoring"
    assert refusal(client.put(path, json={})) == (404, "model_not_found")
    train(client, name)
    predict(client, name)
    client.put(path, json={"retention_days": 30})
    changed = DEFAULTS | {"counts": False, "retention_days": 30}
    assert client.put(path, json={"counts": False}).json() == client.get(path).json() == changed
    predict(client, name)
    records(upload(client, f"/models/{name}/predict/file", "age,loan\n21,2000\n"))
    assert monitor(client, name)["rows"] == 2
    for deletion in ("/versions/1", ""):
        client.put(path, json={"log": True})
        client.delete(f"/models/{name}{deletion}").raise_for_status()
        train(client, name)
        assert client.get(path).json() == DEFAULTS


@pytest.mark.parametrize(
    "body", [{"log": "yes"}, {"counts": None}, {"retention_days": 0}, {"lgo": 1}]
)
def test_a_bad_setting_is_refused_by_name(client, body):
    response = client.put("/models/any/monitoring", json=body)
    assert refusal(response) == (422, "invalid_request")
    assert response.json()["errors"][0]["loc"] == list(body)


@pytest.mark.slow
def test_only_an_admin_sets_or_sees_a_webhook_and_only_under_a_prefix(tmp_path):
    settings = {
        "api_keys": "admin:a,train:t,predict:p",
        "webhook_prefixes": "http://127.0.0.1:9/in",
    }
    path, webhook = "/models/m/monitoring", {"webhook": "http://127.0.0.1:9/in/secret"}
    with running(tmp_path, **settings) as client:
        client.headers["Authorization"] = "Bearer a"
        train(client, "m")
        elsewhere = client.put(path, json={"webhook": "http://127.0.0.1:9/out"})
        assert refusal(elsewhere) == (403, "webhook_forbidden")
        assert client.put(path, json=webhook).json()["webhook"] == webhook["webhook"]
        client.headers["Authorization"] = "Bearer t"
        assert refusal(client.put(path, json=webhook)) == (403, "role_too_low")
        assert client.get(path).json()["webhook"] == "http://127.0.0.1:9/…"
        assert monitor(client, "m")["rows"] == 0
        client.headers["Authorization"] = "Bearer p"
        assert refusal(client.get("/models/m/monitor")) == (403, "role_too_low")


def test_a_row_with_no_probabilities_is_counted_and_estimates_nothing(client, name):
    train(client, name, algorithm="perceptron")
    client.post(f"/models/{name}/predict", json={"rows": np.full((3, 2), 25).tolist()})
    found = monitor(client, name)
    assert (found["rows"], found["estimated"]) == (3, None)


def test_the_versions_of_the_first_release_are_watched(tmp_path):
    release = Path(__file__).parents[1] / "releases" / "0.1.0"
    shutil.unpack_archive(release / "data.zip", tmp_path)
    with running(tmp_path, job_slots=0) as client:
        for model in client.get("/models").json()["items"]:
            name = model["name"]
            client.post(f"/models/{name}/predict", json={"rows": record.ROWS}).raise_for_status()
            found = monitor(client, name)
            assert (found["rows"], bool(found["drift"])) == (len(record.ROWS), True)
