"""Alerts as they reach a webhook and Prometheus, from two replicas of one registry."""

import re
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import func, select, update

from app.monitoring import alert_checks, traffic, webhooks
from app.storage.schema import counts, models, webhook_deliveries
from tests.receivers import receiving
from tests.servers import eventually
from tests.service import ROOT, running, services, train

X = np.random.default_rng(0).normal(size=(400, 2))
DATA = {"columns": ["<signal>", "noise"], "rows": X.tolist(), "labels": (X[:, 0] > 0).tolist()}
SHIFTED = {"rows": (X + np.array([2, 0])).tolist()}


@pytest.fixture(scope="module")
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, new_backend, receiver):
    folder = tmp_path_factory.mktemp("replicas")
    settings = new_backend() | {"webhook_prefixes": receiver.url, "alert_check_seconds": 0.1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(traffic, "DRAIN_SECONDS", 0.05)
        patch.setattr(traffic, "FLUSH_SECONDS", 0.05)
        patch.setattr(alert_checks, "POLL_SECONDS", 0.05)
        patch.setattr(webhooks, "FIRST_RETRY_SECONDS", 0.01)
        with running(folder, **settings) as one, running(folder, job_slots=0, **settings) as other:
            yield one, other


@pytest.fixture
def path(replicas, receiver, name):
    receiver.received, receiver.statuses = [], []
    train(replicas[0], name, data=DATA, validation={"folds": 3})
    replicas[0].put(f"/models/{name}/monitoring", json={"webhook": f"{receiver.url}/hook"})
    yield f"/models/{name}"
    replicas[0].delete(f"/models/{name}")


def gauges(client, name):
    families = text_string_to_metric_families(client.get(f"{ROOT}/metrics").text)
    return {
        (sample.name, *(v for k, v in sample.labels.items() if k != "model")): sample.value
        for family in families
        for sample in family.samples
        if sample.labels.get("model") == name
    }


def all_sent(client):
    with services(client).database.read() as connection:
        return not connection.scalar(select(func.count()).select_from(webhook_deliveries))


@pytest.mark.slow
def test_an_alert_is_announced_once_when_it_starts_and_once_when_it_ends(
    replicas, receiver, path, name
):
    one, other = replicas
    for client in replicas * 3:
        client.post(f"{path}/predict", json=SHIFTED).raise_for_status()
    eventually(lambda: receiver.received)
    found = gauges(other, name)
    assert found["classifyd_alerts", "feature_drift", "1"] == 1
    assert found["classifyd_alerts", "measured_drop", "1"] == 0
    assert (
        found["classifyd_drift_psi", "<signal>", "1"]
        > 1
        > found["classifyd_drift_psi", "noise", "1"]
    )
    assert found["classifyd_drifted_features", "1"] == 1

    assert [client.get(f"{path}/monitor").json()["rows"] for client in replicas][-1] == 2400
    with services(one).database.write() as connection:
        connection.execute(update(counts).values(start=counts.c.start - 48 * 3600))
        for table, key in (counts, "model"), (models, "name"):
            two_days_older = update(table).values(served_at=table.c.served_at - 48 * 3600)
            connection.execute(two_days_older.filter_by(**{key: name}))
    eventually(lambda: ("classifyd_drifted_features", "1") not in gauges(one, name))
    one.post(f"{path}/predict", json={"rows": X[:5].tolist()})
    eventually(lambda: ("classifyd_drifted_features", "1") in gauges(one, name))
    assert gauges(one, name)["classifyd_alerts", "feature_drift", "1"] == 1
    one.post(f"{path}/predict", json={"rows": X.tolist()})
    eventually(lambda: receiver.received[-1][1]["event"] == "alert_ended" and all_sent(one))
    events = [
        (body["event"], body["model"], body["version"])
        for _, body in receiver.received
        for alert in body["alerts"]
        if (alert["code"], alert["feature"]) == ("feature_drift", "<signal>")
    ]
    assert events == [("alert_started", name, 1), ("alert_ended", name, 1)]
    assert "&lt;signal&gt;" in receiver.received[0][1]["text"]


def test_an_alert_that_has_only_just_gone_is_not_yet_announced_as_ended(
    replicas, receiver, path, name, monkeypatch
):
    monkeypatch.setattr(alert_checks, "QUIET_CHECKS", 10_000)
    client, usual = replicas[0], {"rows": X.tolist() * 20}

    def serve_until(body, drifted):
        client.post(f"{path}/predict", json=body).raise_for_status()
        key = ("classifyd_drifted_features", "1")
        eventually(lambda: gauges(client, name).get(key) == drifted and all_sent(client))
        return [message["event"] for _, message in receiver.received]

    assert serve_until(SHIFTED, 1) == serve_until(usual, 0) == ["alert_started"]
    monkeypatch.setattr(alert_checks, "QUIET_CHECKS", 0)
    client.post(f"{path}/predict", json=usual)
    eventually(lambda: receiver.received[-1][1]["event"] == "alert_ended")


def test_silence_and_outcomes_for_a_retired_version_are_announced(replicas, receiver, path, name):
    client = replicas[0]

    def announced():
        return {
            (body["version"], x["code"]) for _, body in receiver.received for x in body["alerts"]
        }

    client.put(f"{path}/monitoring", json={"log": True})
    body = {"rows": X.tolist(), "times": ["2020-01-01"] * len(X)}
    ids = client.post(f"{path}/predict", json=body).json()["ids"]
    train(client, name, data=DATA)
    client.post(f"{path}/outcomes", json={"ids": ids, "labels": (X[:, 0] < 0).tolist()})
    eventually(lambda: announced() == {(1, "measured_drop")})
    client.put(f"{path}/monitoring", json={"expect_rows_every_days": 1 / 86_400})
    eventually(lambda: announced() == {(1, "measured_drop"), (1, "no_traffic")})
    assert gauges(client, name)["classifyd_alerts", "no_traffic", "1"] == 1


def test_a_failure_or_a_redirect_is_tried_again_at_the_same_address(replicas, receiver, path):
    receiver.statuses = [500, 307]
    replicas[0].post(f"{path}/predict", json=SHIFTED)
    eventually(lambda: receiver.received and all_sent(replicas[0]))
    assert receiver.received == [("/hook", receiver.received[0][1])] * 3


def test_a_message_that_always_fails_is_given_up(replicas, receiver, path, monkeypatch):
    monkeypatch.setattr(webhooks, "MAX_ATTEMPTS", 2)
    receiver.statuses = [500] * 9
    replicas[0].post(f"{path}/predict", json=SHIFTED)
    eventually(lambda: receiver.received and all_sent(replicas[0]))
    assert len(receiver.received) == 2


def test_a_webhook_whose_prefix_was_withdrawn_is_not_used(replicas, receiver, path, name):
    monitoring = services(replicas[0]).registry.models.state(name).monitoring
    assert webhooks.Webhooks(None, receiver.url).allowed(monitoring) == f"{receiver.url}/hook"
    assert webhooks.Webhooks(None, f"{receiver.url}/other").allowed(monitoring) is None


def test_the_example_rules_name_metrics_that_exist(replicas):
    rules = (Path(__file__).parents[2] / "deploy" / "prometheus-rules.yml").read_text()
    served = re.findall(r"# TYPE (\w+)", replicas[0].get(f"{ROOT}/metrics").text)
    assert set() < set(re.findall(r"classifyd_\w+", rules)) <= set(served)
