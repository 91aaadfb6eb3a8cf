import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from app.api import metrics
from app.classifiers.predictions import Predictions
from app.core.errors import Unavailable
from app.serving import predictor_cache
from app.serving.protocols.call import Reply
from app.storage.database import Database
from tests.servers import SERVE, Server, api_client, eventually
from tests.service import LOANS, ROOT, ROWS, predict, refusal, running, train


def totals(client, metric, by, url=ROOT, **labels):
    found = Counter()
    for family in text_string_to_metric_families(client.get(f"{url}/metrics").text):
        for sample in family.samples:
            if sample.name == f"classifyd_{metric}" and labels.items() <= sample.labels.items():
                found[sample.labels.get(by)] += sample.value
    return found


def test_every_protocol_counts_its_rows_classes_and_warnings(client, name):
    train(client, name)
    tensor = {"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [900, 18000]}
    client.post(f"/models/{name}/predict", json=ROWS)
    client.post(f"{ROOT}/v1/models/{name}:predict", json={"instances": [[None, 2000]] * 3})
    client.post(f"{ROOT}/v2/models/{name}/infer", json={"inputs": [tensor]})
    assert totals(client, "rows_total", "model")[name] == 6
    assert totals(client, "predictions_total", "class", model=name) == {"N": 4, "Y": 2}
    assert totals(client, "warnings_total", "code", model=name) == {"imputed": 3, "out_of_range": 1}
    routes = totals(client, "request_seconds_count", "route", model=name, status="200")
    assert routes == {"predict": 1, "v1_predict": 1, "v2_infer": 1}


def test_what_a_caller_makes_up_becomes_no_label(client, name):
    client.post(f"/models/{name}/predict", json=ROWS)
    client.request("BREW", f"/{name}")
    assert name not in client.get(f"{ROOT}/metrics").text


def test_models_and_classes_past_the_bounds_are_pooled(monkeypatch):
    class Loaded(SimpleNamespace):
        __hash__ = object.__hash__

    monkeypatch.setattr(metrics, "MAX_MODELS", 1)
    monkeypatch.setattr(metrics, "MAX_VERSIONS", 1)
    counts = metrics.ServiceMetrics()
    for model, first in (("a", 0), ("a", 100), ("b", 0)):
        version = Loaded(
            model=model, version=first, pipeline=Loaded(classes=range(first, first + 30))
        )
        counts.count_reply(version, Reply(b"", [], None, Predictions.of_scores(np.eye(30)), None))
    value = counts.registry.get_sample_value
    assert value("classifyd_predictions_total", {"model": "a", "class": "(other)"}) == 10 + 30
    assert value("classifyd_rows_total", {"model": "(other)"}) == 30
    for version, rows in {"0": 10, "100": None, "(other)": 30}.items():
        labels = {"model": "a", "version": version, "class": "(other)"}
        assert value("classifyd_version_predictions_total", labels) == rows


def test_queued_jobs_are_counted(tmp_path):
    with running(tmp_path, job_slots=0) as client:
        client.post("/models/m/train?wait=0", json=LOANS)
        assert totals(client, "jobs", "state") == {"queued": 1, "running": 0}


def test_in_an_outage_only_a_server_with_loaded_versions_stays_ready(
    client, name, tmp_path, monkeypatch
):
    def down(*_):
        raise Unavailable("database_unavailable", "Down.")

    train(client, name), predict(client, name)
    monkeypatch.setattr(predictor_cache, "STALE_SECONDS", 1)
    with running(tmp_path, job_slots=0) as empty:
        with monkeypatch.context() as outage:
            outage.setattr(Database, "read", down)
            eventually(lambda: client.get(f"{ROOT}/health/ready").json() == {"status": "degraded"})
            eventually(lambda: empty.get(f"{ROOT}/v2/health/ready").status_code == 503)
            assert refusal(empty.get(f"{ROOT}/health/ready")) == (503, "database_unavailable")
            assert empty.get(f"{ROOT}/health/live").status_code == 200
            assert totals(client, "database_up", None) == {None: 0}
        eventually(lambda: empty.get(f"{ROOT}/health/ready").json() == {"status": "ok"})


def test_a_callers_request_id_is_kept_if_it_is_plain(client):
    def answered(given):
        return client.get("/nowhere", headers={"x-request-id": given}).headers["x-request-id"]

    assert answered("trace-1") == "trace-1"
    made = [answered(given) for given in ('a "b"', "a" * 200, "")]
    assert len(set(made) - {'a "b"', "a" * 200, ""}) == 3


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    with Server(folder, (*SERVE, "--workers", "2"), log_level="debug") as server:
        eventually(lambda: server.log.read_text().count("startup complete") == 2)
        train(server.client, "loans")
        yield server


def log_of(server):
    return [json.loads(line) for line in server.log.read_text().splitlines()]


@pytest.mark.slow
def test_the_counts_of_all_workers_are_added_up(two_workers):
    server, sent = two_workers, 0
    workers = {line["pid"] for line in log_of(server) if "startup complete" in line["message"]}
    for resting in [child for child in server.process.children() if child.pid in workers]:
        resting.suspend()
        with api_client(server.url) as client:
            sent += len(predict(client, "loans")["predictions"])
            assert totals(client, "rows_total", "model", server.url) == {"loans": sent}
        resting.resume()
    assert {line["pid"] for line in log_of(server) if line.get("route") == "predict"} == workers


def test_every_line_is_json_and_a_request_id_leads_to_its_job(two_workers):
    headers = {"x-request-id": "mine"}
    job = two_workers.client.post("/models/m/train?wait=0", json=LOANS, headers=headers).json()
    two_workers.wait_for('"status":202.*"mine"')
    accepted, answered = (line for line in log_of(two_workers) if line.get("request_id") == "mine")
    assert accepted["job"] == job["id"]
    assert (answered["path"], answered["status"]) == ("/api/v1/models/m/train", 202)
