"""Costs that name a column: a missed fraud costs its amount, and a review costs 3."""

import csv
import io

import numpy as np
import pytest
from scipy.special import expit

from tests.api.routes.test_prediction_log import log_on, logged, post
from tests.exporting import (
    assert_same_answers,
    connect,
    export,
    run_onnx,
    run_scorecard,
    run_sql,
)
from tests.learning import learn, refused
from tests.replacing import WAIT, answer, as_csv, compare, post_file, post_train, train

DECISION = {"costs": {"1": {"0": "amount", "1": 3}, "0": {"1": 3}}}
FRAUD = {"algorithm": "logistic", "target": "fraud", "decision": DECISION}


def payments(seed, n=600):
    """One in twenty is a refund."""
    rng = np.random.default_rng(seed)
    risk, hour = rng.normal(size=(2, n)).round(4)
    amounts = (rng.lognormal(3, 1.2, n) * rng.choice([1, -1], n, p=[0.95, 0.05])).round(2)
    frauds = rng.random(n) < expit(-2.5 + 1.5 * risk + 0.3 * hour)
    cells = zip(amounts.tolist(), risk.tolist(), hour.tolist(), frauds.tolist(), strict=True)
    return [{"amount": a, "risk": r, "hour": h, "fraud": int(y)} for a, r, h, y in cells]


def column(rows, name):
    return np.array([row[name] for row in rows])


def unlabelled(rows):
    return [{name: x for name, x in row.items() if name != "fraud"} for row in rows]


def fit(algorithm="logistic", rows=None, params=None, learn=learn, **spec):
    rows = rows or payments(0)
    spec = {"decision": DECISION} | spec
    return learn(algorithm, unlabelled(rows), column(rows, "fraud"), params, **spec)


def predict(client, name, rows, **fields):
    return answer(client.post(f"/models/{name}/predict", json={"rows": rows, **fields}))


def paid(rows, flagged):
    return np.where(flagged, 3, column(rows, "fraud") * column(rows, "amount"))


@pytest.mark.parametrize("size", [1, 300])
@pytest.mark.parametrize("fields", [{}, {"exclude": ["amount"]}, {"calibration": "isotonic"}])
def test_a_row_is_flagged_when_its_expected_loss_exceeds_a_review(client, name, fields, size):
    train(client, name, payments(0), **FRAUD, **fields)
    rows = [{"amount": 900, "risk": 0, "hour": 0}, *unlabelled(payments(1))][:size]
    found = predict(client, name, rows)
    expected = np.array(found["probabilities"])[:, 1] * column(rows, "amount") > 3
    assert (found["predictions"], expected[0]) == (expected.astype(int).tolist(), True)
    files = {"file": ("rows.csv", as_csv(rows))}
    scored = client.post(f"/models/{name}/predict/file", params=WAIT, files=files).text
    assert [int(x["prediction"]) for x in csv.DictReader(io.StringIO(scored))] == expected.tolist()


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    "fields", [{"features": ["risk", "hour"]}, {"exclude": ["amount"]}, {"like": 1}]
)
def test_amounts_that_are_no_feature_are_read_all_the_same(client, name, fields, as_file):
    """Under `like`, they are a column that the parent never had."""
    rows, fields = payments(0), FRAUD | fields
    if "like" in fields:
        without = [{key: x for key, x in row.items() if key != "amount"} for row in rows]
        train(client, name, without, algorithm="logistic", target="fraud")
    send, data = (post_file, as_csv(rows)) if as_file else (post_train, rows)
    answer(send(client, name, data, **fields))
    found = predict(client, name, [{"amount": x, "risk": 0, "hour": 0} for x in (1, 900)])
    assert found["predictions"] == [0, 1]
    assert found["probabilities"][0] == found["probabilities"][1]


def test_mean_cost_and_the_threshold_table_count_each_rows_amount(client, name):
    train(client, name, payments(0), **FRAUD)
    rows = payments(1)
    found, weights = predict(client, name, rows), np.where(column(rows, "fraud"), 1, 4)
    body = {"data": {"rows": rows}, "sampling": {"0": 0.25}}
    metrics = answer(client.post(f"/models/{name}/evaluate", params=WAIT, json=body))["metrics"]
    cost = np.average(paid(rows, found["predictions"]), weights=weights)
    assert metrics["mean_cost"] == pytest.approx(cost)
    error = np.linalg.norm(weights * (paid(rows, found["predictions"]) - cost)) / weights.sum()
    low, high = metrics["intervals"]["mean_cost"].values()
    assert np.log(high / low) == pytest.approx(2 * 1.96 * error / cost, rel=1e-3)
    for point in metrics["thresholds"]:
        flagged = np.array(found["probabilities"])[:, 1] > point["threshold"]
        assert point["mean_cost"] == pytest.approx(np.average(paid(rows, flagged), weights=weights))


@pytest.mark.parametrize("fields", [{}, {"calibration": "sigmoid"}, {"cuts": [100, 350]}])
def test_validation_prices_the_held_out_rows(fields):
    rows = payments(0)
    metrics = fit(validation={"folds": 3}, **fields).metrics
    nothing_flagged = paid(rows, False).mean()
    assert metrics.thresholds[0].mean_cost == pytest.approx(3)
    assert metrics.thresholds[-1].mean_cost == pytest.approx(nothing_flagged)
    assert metrics.mean_cost < min(point.mean_cost for point in metrics.thresholds)


@pytest.mark.parametrize(
    ("algorithm", "preprocess"),
    [
        *((each, {}) for each in ("logistic", "lda", "qda", "naive_bayes", "knn")),
        ("lda", {"select": {"top": 1}}),
        ("logistic", {"expand": {"bins": 4}}),
        ("logistic", {"expand": {"polynomial": 2}}),
        ("logistic", {"expand": {"ramps": 3, "pairs": 2, "rules": 3}}),
    ],
)
def test_a_column_that_only_the_costs_name_changes_no_probability(algorithm, preprocess):
    spec = {"features": ["risk", "hour"], "preprocess": preprocess}
    priced, plain = fit(algorithm, **spec), fit(algorithm, decision=None, **spec)
    rows = unlabelled(payments(1, 50))
    np.testing.assert_allclose(priced.probabilities(rows), plain.probabilities(rows), atol=1e-9)


def test_a_search_runs_under_costs_that_name_a_column():
    model = fit("knn", search={"metric": ["euclidean", "manhattan"]}, validation={"folds": 3})
    assert model.metrics.mean_cost < paid(payments(0), False).mean()


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"exclude": ["amount"]},
        {"preprocess": {"expand": {"bins": 4}}},
        {"params": {"class_weight": "balanced"}},
        {"decision": {"costs": {"1": {"0": "amount", "1": "amount"}, "0": {"1": "hour"}}}},
    ],
)
def test_every_export_decides_as_the_service_does(spec):
    model, rows = fit(**spec), unlabelled(payments(1, 80))
    rows += [row | {"amount": None} for row in rows[:40]]
    assert set(model.predict(rows)) == {0, 1}
    assert_same_answers(model, rows, run_onnx(export(model, "onnx"), rows))
    labels, probabilities = run_scorecard(export(model, "scorecard"), rows)
    assert_same_answers(model, rows, (map(int, labels), probabilities))
    for dialect in "sqlite", "duckdb":
        with connect(dialect) as connection:
            query = export(model, "sql", dialect=dialect)
            assert_same_answers(model, rows, run_sql(connection, query, rows))


def test_compare_prices_both_versions_by_the_amounts(client, name):
    train(client, name, payments(0), **FRAUD | {"decision": None, "exclude": ["amount"]})
    train(client, name, payments(0), **FRAUD)
    rows = payments(1, 3_000)
    costs = [
        paid(rows, answer(client.post(url, json={"rows": rows}))["predictions"]).mean()
        for url in (f"/models/{name}/predict?version={number}" for number in (1, 2))
    ]
    for versions, verdict, sign in ([1, 2], "better", 1), ([2, 1], "worse", -1):
        found = compare(client, name, rows, versions=versions)
        assert (found["verdict"], found["difference"]["metric"]) == (verdict, "mean_cost")
        assert found["difference"]["value"] == pytest.approx(sign * (costs[1] - costs[0]))
        assert "3 for 0 answered 1, 'amount' for 1 answered 0" in found["warnings"][-1]["message"]


def test_the_gate_goes_by_money(client, name):
    train(client, name, payments(0), **FRAUD | {"decision": None}, promote={})
    better = train(client, name, payments(1, 3_000), like=1, decision=DECISION, promote={})
    worse = train(client, name, payments(2, 3_000), like=2, decision=None, promote={})
    found = [(x["promotion"]["verdict"], x["promotion"]["moved"]) for x in (better, worse)]
    assert found == [("better", True), ("worse", False)]


def monitored(client, name, **params):
    return answer(client.get(f"/models/{name}/monitor", params=params))["metrics"]


@pytest.mark.parametrize("fields", [{}, {"exclude": ["amount"]}])
def test_the_monitor_prices_the_logged_rows_as_they_change(client, name, fields):
    train(client, name, payments(0), **FRAUD, **fields)
    path, rows = f"/models/{name}", payments(1, 300)
    log_on(client, name)
    first = predict(client, name, unlabelled(rows[:1]), ids=["0"])
    others = predict(client, name, unlabelled(rows[1:100]), ids=list(map(str, range(1, 100))))
    files = {"file": ("rows.csv", as_csv([x | {"id": n} for n, x in enumerate(rows)][100:]))}
    scored = client.post(f"{path}/predict/file", params=WAIT, files=files, data={"id_column": "id"})
    flagged = first["predictions"] + others["predictions"]
    flagged += [int(x["prediction"]) for x in csv.DictReader(io.StringIO(scored.text))]
    assert logged(client, path, "0").json()["probabilities"] == first["probabilities"][0]

    frauds = [str(n) for n, row in enumerate(rows) if row["fraud"]]
    post(client, f"{path}/outcomes", ids=[*frauds, "0"], labels=[1] * (len(frauds) + 1))
    post(client, f"{path}/outcomes", ids=["0"], labels=[rows[0]["fraud"]])
    log_on(client, name, default_outcome=0, outcome_delay_days=0)
    assert monitored(client, name)["mean_cost"] == pytest.approx(paid(rows, flagged).mean())

    dearest = int(paid(rows, flagged).argmax())
    client.delete(f"{path}/predictions/{dearest}").raise_for_status()
    rest = np.delete(paid(rows, flagged), dearest)
    assert monitored(client, name)["mean_cost"] == pytest.approx(rest.mean())


def test_rows_of_a_version_without_amounts_leave_the_pooled_cost_unknown(client, name):
    path, rows = f"/models/{name}", payments(1, 100)
    for prefix, decision in ("a", None), ("b", DECISION):
        train(client, name, payments(0), **FRAUD | {"decision": decision})
        log_on(client, name)
        ids = [f"{prefix}{n}" for n in range(100)]
        flagged = predict(client, name, unlabelled(rows), ids=ids)["predictions"]
        post(client, f"{path}/outcomes", ids=ids, labels=column(rows, "fraud").tolist())
    assert monitored(client, name)["mean_cost"] == pytest.approx(paid(rows, flagged).mean())
    pooled = monitored(client, name, version="all")
    assert (pooled["rows"], pooled["mean_cost"]) == (200, None)


def test_the_costs_can_change_without_a_new_fit_if_the_amounts_were_kept(client, name):
    dearer = {"costs": {"1": {"0": "amount", "1": 9}, "0": {"1": 9}}}
    refitted = train(client, name, payments(0), **FRAUD | {"decision": dearer})
    train(client, name, payments(0), **FRAUD)
    changed = train(client, name, like=2, decision=dearer)
    assert changed["metrics"]["mean_cost"] == pytest.approx(refitted["metrics"]["mean_cost"])
    other = post_train(client, name, like=2, decision={"costs": {"1": {"0": "hour"}}})
    assert (other.status_code, "Give `data`" in other.json()["detail"]) == (422, True)


def test_a_missing_amount_counts_as_the_median_with_a_warning():
    rows = [row | {"amount": None} if at % 9 == 0 else row for at, row in enumerate(payments(0))]
    median = np.median([row["amount"] for row in rows if row["amount"] is not None])
    model = fit(rows=rows, validation={"folds": 3})
    filled = [row | {"amount": median} if row["amount"] is None else row for row in rows]
    assert model.metrics.thresholds[-1].mean_cost == pytest.approx(paid(filled, False).mean())
    found = model.ask([row | {"amount": None} for row in unlabelled(rows)])
    expected = np.array(found["probabilities"])[:, 1] * median > 3
    assert found["predictions"] == expected.astype(int).tolist()
    assert [(x["code"], x["feature"]) for x in found["warnings"]] == [("imputed", "amount")]


@pytest.mark.parametrize(
    ("first", "rest", "spec", "cause"),
    [
        (None, None, {}, "has no values"),
        (5, 5, {}, "is the same in every row"),
        ("low", "high", {}, "is categorical"),
        (4, 5, {"id_column": "amount"}, "is the id column"),
        (4, 5, {"feature_options": {"amount": {"special_values": [4]}}}, "none a code"),
        (4, 5, {"protected": ["amount"]}, "may sway no decision"),
        (4, 5, {"decision": {"costs": {"1": {"0": "sum"}}}}, "names 'sum', but the columns are"),
    ],
)
def test_a_column_that_cannot_price_every_row_is_refused(first, rest, spec, cause):
    rows = [row | {"amount": rest if at else first} for at, row in enumerate(payments(0, 100))]
    assert cause in fit(rows=rows, learn=refused, **spec).detail
