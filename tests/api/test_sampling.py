"""A table that holds a twentieth of its common class gives the answers of the whole population."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import precision_score

from tests.replacing import WAIT, answer, as_csv, post_compare, post_file, post_train, train
from tests.service import refusal

SAMPLING = {"no": 0.05}


def population(seed, n=40_000):
    """About 1% leave. Returns the rows and their true probabilities."""
    rng = np.random.default_rng(seed)
    usage, age = rng.normal(size=(2, n)).round(5)
    chances = expit(-5.6 + 1.2 * usage + age)
    labels = np.where(rng.random(n) < chances, "yes", "no")
    cells = zip(usage.tolist(), age.tolist(), labels.tolist(), strict=True)
    return [{"usage": u, "age": a, "churn": label} for u, a, label in cells], chances


def sample(seed, n=40_000):
    rows = population(seed, n)[0]
    return [row for at, row in enumerate(rows) if row["churn"] == "yes" or at % 20 == 0]


def predict(client, name, rows, **fields):
    return answer(client.post(f"/models/{name}/predict", json={"rows": rows, **fields}))


def evaluate(client, name, rows, **fields):
    body = {"data": {"rows": rows}, **fields}
    return answer(client.post(f"/models/{name}/evaluate", params=WAIT, json=body))


def codes(notices):
    return [each["code"] for each in notices]


@pytest.mark.parametrize(
    "fields", [{"algorithm": "logistic"}, {"algorithm": "naive_bayes", "calibration": "sigmoid"}]
)
def test_probabilities_metrics_and_decisions_are_the_populations(client, name, fields):
    fields = fields | {"sampling": SAMPLING, "decision": {"share": 0.03}}
    version, (rows, chances) = train(client, name, sample(0), **fields), population(1, 10_000)
    found = predict(client, name, rows)
    flagged = np.array(found["predictions"]) == "yes"
    assert np.mean(found["probabilities"], axis=0)[1] == pytest.approx(chances.mean(), rel=0.15)
    assert flagged.mean() == pytest.approx(0.03, abs=0.008)
    assert version["metrics"]["precision"] == pytest.approx(chances[flagged].mean(), rel=0.25)
    assert version["sampling"] == SAMPLING
    drift = client.post(f"/models/{name}/drift", params=WAIT, json={"data": {"rows": rows}})
    assert answer(drift)["alerts"] == []


def test_evaluate_weights_its_rows_only_when_told_that_they_are_sampled(client, name):
    train(client, name, sample(0), sampling=SAMPLING, decision={"threshold": 0.05})
    rows = sample(1)
    labels, said = [row["churn"] for row in rows], predict(client, name, rows)["predictions"]
    weights = [20 if label == "no" else 1 for label in labels]
    told = evaluate(client, name, rows, sampling=SAMPLING)
    expected = precision_score(labels, said, pos_label="yes", sample_weight=weights)
    assert (told["metrics"]["precision"], told["warnings"]) == (pytest.approx(expected), [])
    assert codes(evaluate(client, name, rows)["warnings"]) == ["sampled_rows"]
    assert evaluate(client, name, population(1, 5_000)[0])["warnings"] == []


def test_like_keeps_the_sampling_and_its_gate_sees_a_gain(client, name):
    first = {"algorithm": "logistic", "sampling": SAMPLING}
    train(client, name, sample(0), exclude=["age"], promote={}, **first)
    version = train(client, name, sample(1), like=1, exclude=[], promote={})
    promotion = version["promotion"]
    assert (version["sampling"], promotion["checks"]) == (SAMPLING, [])
    assert promotion["verdict"] == "better"
    whole = answer(post_compare(client, name, population(2)[0]))["difference"]
    sampled = answer(post_compare(client, name, sample(2), sampling=SAMPLING))["difference"]
    for each in promotion["difference"], sampled:
        assert each["low"] < whole["value"] < each["high"]


def test_a_whole_table_is_not_taken_for_a_sample_under_like(client, name):
    train(client, name, sample(0), sampling=SAMPLING, promote={})
    rows = population(1, 8_000)[0]
    refused = post_train(client, name, rows, like=1)
    assert (refusal(refused), "whole population" in refused.text) == (
        (422, "invalid_request"),
        True,
    )
    gated = train(client, name, rows, like=1, promote={})["promotion"]
    assert (gated["moved"], codes(gated["checks"])) == (False, ["class_share"])
    assert train(client, name, rows, like=1, sampling={})["metrics"]["weight"] is None


def test_logged_rows_count_once_and_appended_ones_are_sampled_alike(client, name):
    answer(post_file(client, name, as_csv(sample(0)), sampling=SAMPLING, keep_dataset=True))
    changed = post_file(client, name, as_csv(sample(1)), like=1, append=True, sampling={})
    assert refusal(changed) == (422, "invalid_request")
    answer(client.put(f"/models/{name}/monitoring", json={"log": True}))
    rows, ids = population(1, 2_000)[0], list(range(2_000))
    predict(client, name, rows, ids=ids)
    labels = [row["churn"] for row in rows]
    answer(client.post(f"/models/{name}/outcomes", json={"ids": ids, "labels": labels}))
    stored = sum(20 if row["churn"] == "no" else 1 for row in sample(0))
    both = train(client, name, like=1, append=True, data={"log": {}})
    assert both["metrics"]["weight"] == pytest.approx(stored + 2_000)
    alone = train(client, name, like=1, data={"log": {}})
    assert (alone["sampling"], alone["metrics"]["weight"]) == ({}, None)


@pytest.mark.parametrize(
    ("sampling", "code"),
    [
        ({"nope": 0.5}, "unknown_class"),
        ({"no": 0}, "invalid_request"),
        ({"no": 5}, "invalid_request"),
    ],
)
def test_a_bad_sampling_is_refused(client, name, sampling, code):
    assert refusal(post_train(client, name, sample(0, 4_000), sampling=sampling)) == (422, code)
