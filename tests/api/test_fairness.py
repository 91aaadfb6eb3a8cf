"""`protected` columns, and the `fairness` of a version, an evaluation and the monitor."""

from functools import partial

import numpy as np
import pytest
from fairlearn import metrics as fairlearn
from sklearn.metrics import roc_auc_score

from app.config.limits import Limits
from app.monitoring.log import fairness as logged
from app.training.request import TrainingRequest
from app.training.train import train as train_in_process
from tests.learning import table_of
from tests.protected_groups import SPEC, applicants, by_value, train_lender
from tests.replacing import WAIT, answer, as_csv, post_file, post_train, train, warnings
from tests.service import refusal
from tests.uploads import records

RATES = ("selection_rate", "false_positive_rate", "false_negative_rate")


def assert_as_fairlearn(fairness, rows, predictions, weights=None, positive="yes", column="race"):
    y, predicted = (np.array(x) == positive for x in ([row["bad"] for row in rows], predictions))
    groups, found = [str(row[column]) for row in rows], by_value(fairness, column)
    weighted = {} if weights is None else {"sample_weight": weights}
    expected = fairlearn.MetricFrame(
        metrics={name: getattr(fairlearn, name) for name in RATES} | {"rows": fairlearn.count},
        y_true=1 * y,
        y_pred=1 * predicted,
        sensitive_features=groups,
        sample_params=dict.fromkeys(RATES, weighted),
    ).by_group.to_dict("index")
    assert found.keys() == expected.keys()
    best = max(1 - each["selection_rate"] for each in expected.values())
    for value, figures in expected.items():
        own = np.array(groups) == value
        figures["base_rate"] = np.average(y[own], weights=weights and np.array(weights)[own])
        figures["favourable_ratio"] = (1 - figures["selection_rate"]) / best
        assert {name: found[value][name] for name in figures} == pytest.approx(figures, abs=1e-12)
    parity = fairlearn.demographic_parity_ratio(
        1 * ~y, 1 * ~predicted, sensitive_features=groups, **weighted
    )
    assert min(each["favourable_ratio"] for each in found.values()) == pytest.approx(parity)


def predict(client, name, rows, **fields):
    return answer(client.post(f"/models/{name}/predict", json={"rows": rows, **fields}))


def evaluate(client, name, rows, **fields):
    body = {"data": {"rows": rows}, **fields}
    return answer(client.post(f"/models/{name}/evaluate", params=WAIT, json=body))


def features(version):
    return [feature["name"] for feature in version["features"]]


@pytest.fixture(scope="module")
def lender(client):
    return train_lender(client, "lender", decision={"threshold": 0.3})


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"weights": "age"},
        {"sampling": {"no": 0.1}},
        {"positive_class": "no"},
        {"decision": {"optimize": "f1"}, "validation": {"segments": ["race", "district"]}},
    ],
)
def test_held_out_figures_equal_fairlearns(fields):
    rows = applicants()
    request = TrainingRequest.model_validate(SPEC | fields | {"data": {"rows": rows}})
    trained = train_in_process(table_of(request, [500]), request, Limits(), lambda *_: None)
    tested = [rows[at] for fold in trained.held_out for at in fold.rows]
    choices = [("no", "yes")[k] for fold in trained.held_out for k in fold.predictions.choices]
    weights = [row["age"] for row in tested] if "weights" in fields else None
    weights = [1 + 9 * (row["bad"] == "no") for row in tested] if "sampling" in fields else weights
    fairness = trained.report.model_dump()["fairness"]
    assert_as_fairlearn(fairness, tested, choices, weights, fields.get("positive_class", "yes"))


def test_an_evaluation_equals_fairlearns_at_any_threshold_and_with_a_new_group(client, lender):
    rows = applicants(seed=1)
    rows[:40] = [row | {"race": "dun"} for row in rows[:40]]
    for asked in {}, {"threshold": 0.6}:
        predictions = predict(client, "lender", rows, **asked)["predictions"]
        found = evaluate(client, "lender", rows, **asked)
        assert_as_fairlearn(found["fairness"], rows, predictions)
    weighted = evaluate(client, "lender", rows, threshold=0.6, weights="age")
    assert_as_fairlearn(weighted["fairness"], rows, predictions, [row["age"] for row in rows])


def test_the_warning_names_the_group_that_is_clearly_under(client, name, lender):
    [warning] = [each for each in lender["warnings"] if each["code"] == "disparity"]
    assert warning["message"].startswith("Where 'race' is 'blue'")
    assert "disparity" in warnings(evaluate(client, "lender", applicants(seed=1)))
    assert "disparity" not in warnings(train_lender(client, name, applicants(gap=0)))


def test_proxies_are_found_for_the_group_that_they_give_away(lender):
    groups, rows = by_value(lender["fairness"]), applicants()
    assert groups["blue"]["proxies"][0]["feature"] == "income"
    assert "debt" not in str(lender["fairness"])
    is_coral, is_east = zip(*((r["race"] == "coral", r["district"] == "east") for r in rows))  # noqa: B905
    expected = {"feature": "district", "roc_auc": roc_auc_score(is_coral, is_east)}
    assert groups["coral"]["proxies"][0] == pytest.approx(expected, abs=0.01)
    assert "proxy_feature" not in warnings(lender)


def test_a_copy_of_a_protected_column_is_warned_of(client, name):
    rows = [row | {"origin": row["race"][0]} for row in applicants(300)]
    assert "'origin'" in warnings(train_lender(client, name, rows))["proxy_feature"]


@pytest.mark.parametrize(
    "fields",
    [
        {"algorithm": "auto", "validation": {"folds": 2}},
        {"algorithm": "knn"},
        {
            "features": ["race", "income", "debt"],
            "preprocess": {"expand": {"ramps": 4, "pairs": 3}},
        },
    ],
)
def test_no_term_depends_on_a_protected_column(client, name, fields):
    """It would predict the label perfectly, and yet shuffling it leaves the model as it was."""
    rows = [row | {"race": row["bad"]} for row in applicants(300)]
    others = [row | {"race": other["race"]} for row, other in zip(rows, rows[::-1], strict=True)]
    version = train_lender(client, name, rows, **fields)
    assert ("race" in features(version), version["protected"]) == (False, ["race"])
    assert ("protected_feature" in warnings(version)) == ("features" in fields)
    probabilities = predict(client, name, rows)["probabilities"]
    train_lender(client, name, others, **fields)
    assert predict(client, name, others)["probabilities"] == probabilities


def test_like_keeps_a_column_protected_even_through_a_table_without_it(client, name):
    rows = applicants(300)
    train_lender(client, name, rows)
    without = [{key: cell for key, cell in row.items() if key != "race"} for row in rows]
    second = train(client, name, without, like=1)
    assert (second["protected"], second["fairness"]) == (["race"], None)
    assert "'race'" in warnings(second)["fairness_not_measured"]
    renamed = as_csv(rows).replace("race", "RACE", 1)
    third = answer(post_file(client, name, renamed, like=2, features=["income", "RACE"]))
    assert (features(third), len(by_value(third["fairness"], "RACE"))) == (["income"], 3)


def test_a_fresh_request_that_uses_a_protected_column_is_warned_of(client, name):
    rows = applicants(300)
    train_lender(client, name, rows)
    assert (
        "'race'" in warnings(train_lender(client, name, rows, protected=[]))["no_longer_protected"]
    )


def test_protecting_a_feature_takes_a_new_fit_and_ends_its_constraints(client, name):
    rows, options = applicants(300), {"age": {"label": "Age", "missing": "refuse"}}
    fields = {"exclude": [], "monotone": {"age": "decreasing"}, "feature_options": options}
    assert "age" in features(train_lender(client, name, rows, **fields))
    protected = {"like": 1, "protected": ["race", "age"]}
    assert refusal(post_train(client, name, **protected)) == (422, "invalid_request")
    assert "age" not in features(train(client, name, rows, **protected))


@pytest.mark.parametrize("role", ["id_column", "time_column"])
def test_a_protected_id_or_time_gives_no_term(client, name, role):
    rows = [
        row | {"born": f"19{50 + n % 40}-{'01' if row['bad'] == 'yes' else '07'}-01"}
        for n, row in enumerate(applicants(300))
    ]
    fields = {role: "born", "protected": ["born"], "preprocess": {"expand": {"ramps": 3}}}
    version = train_lender(client, name, rows, features=["income", "born"], **fields)
    assert features(version) == ["income"]


def test_a_new_decision_is_measured_without_a_new_fit(client, name, lender):
    assert "disparity" not in warnings(train_lender(client, name, decision={"threshold": 0.95}))
    changed = train(client, name, like=1, decision={"threshold": 0.3})
    assert changed["fairness"] == lender["fairness"]
    assert warnings(changed)["disparity"] == warnings(lender)["disparity"]


def test_fairness_waits_for_a_positive_class(client, name):
    version = train_lender(client, name, label_map={"yes": "bad", "no": "good"})
    assert version["fairness"] is None
    assert "`positive_class`" in warnings(version)["fairness_not_measured"]
    named = train(client, name, like=1, positive_class="bad")
    assert by_value(named["fairness"])["blue"]["proxies"]
    assert "fairness_not_measured" not in warnings(named)


def test_a_number_is_put_in_bands_that_an_evaluation_keeps(client, name):
    rows = [row | {"age": 20 + n % 40} for n, row in enumerate(applicants(400))]
    version = train_lender(client, name, rows, protected=["age", "race"], exclude=[])
    sizes = {value: group["rows"] for value, group in by_value(version["fairness"], "age").items()}
    bands = ["under 29", "29 to under 39", "39 to under 49", "49 or more"]
    assert list(sizes.items()) == list(zip(bands, [90, 100, 100, 110], strict=True))
    found = evaluate(client, name, [row | {"age": 39 + n % 2 * 60} for n, row in enumerate(rows)])
    assert list(by_value(found["fairness"], "age")) == bands[2:]


def test_spellings_are_one_group_and_missing_values_are_no_reference(client, lender):
    rows = applicants(seed=2)
    rows[:20] = [row | {"race": None, "income": 9} for row in rows[:20]]
    spelt = [row | {"race": row["race"] and f"{row['race'].upper()} "} for row in rows]
    found = evaluate(client, "lender", rows)["fairness"]
    assert evaluate(client, "lender", spelt)["fairness"] == found
    *groups, missing = found
    assert (missing["value"], missing["rows"], missing["favourable_ratio"] > 1) == (None, 20, True)
    assert max(each["favourable_ratio"] for each in groups) == 1


def test_an_evaluation_without_the_column_says_so(client, lender):
    rows = [{key: cell for key, cell in row.items() if key != "race"} for row in applicants(50)]
    found = evaluate(client, "lender", rows)
    assert found["fairness"] is None
    assert "no column 'race'" in warnings(found)["fairness_not_measured"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"protected": ["rase"]}, "unknown_column"),
        ({"protected": ["bad"]}, "invalid_request"),
        ({"protected": ["age"], "weights": "age"}, "invalid_request"),
    ],
)
def test_a_column_that_cannot_be_protected_is_refused(client, name, fields, code):
    assert refusal(post_train(client, name, applicants(50), **SPEC | fields)) == (422, code)


def test_the_monitor_equals_fairlearn_on_logged_requests_and_files(client, name, monkeypatch):
    train_lender(client, name)
    client.put(f"/models/{name}/monitoring", json={"log": True})
    monitor = partial(client.get, f"/models/{name}/monitor")
    rows, ids = applicants(seed=3), [f"a{n}" for n in range(1_200)]
    predict(client, name, [[0, 0, "east"]], ids=["bare"])
    assert answer(monitor())["fairness"] is None
    client.delete(f"/models/{name}/predictions/bare")

    predictions = predict(client, name, rows[:600], ids=ids[:600])["predictions"]
    file = as_csv([row | {"id": each} for row, each in zip(rows[600:], ids[600:], strict=True)])
    path, form = f"/models/{name}/predict/file", {"id_column": "id", "format": "csv"}
    scored = client.post(path, params=WAIT, data=form, files={"file": file})
    predictions += [record["prediction"] for record in records(scored)]
    early = by_value(answer(monitor())["fairness"])
    assert early["blue"]["false_positive_rate"] is None

    labels = [row["bad"] for row in rows]
    answer(
        client.post(f"/models/{name}/outcomes", params=WAIT, json={"ids": ids, "labels": labels})
    )
    report = answer(monitor())
    assert_as_fairlearn(report["fairness"], rows, predictions)
    assert by_value(report["fairness"])["blue"]["selection_rate"] == early["blue"]["selection_rate"]
    assert sum(x["rows"] for each in report["periods"] for x in each["fairness"] or ()) == 1_200
    train(client, name, like=1, decision={"threshold": 0.9})
    assert answer(monitor())["fairness"] is None
    assert answer(monitor(params={"version": "all"}))["fairness"] == report["fairness"]

    monkeypatch.setattr(logged, "MAX_BYTES", 100_000)
    sampled = answer(monitor(params={"version": 1}))["fairness"]
    assert 200 < sum(group["rows"] for group in sampled) < 500
