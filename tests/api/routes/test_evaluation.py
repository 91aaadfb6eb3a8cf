import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from tests.learning import clouds
from tests.service import refusal, train

COLUMNS = ["a", "b", "c"]


def data(seed=0, shift=0, columns=COLUMNS):
    x, y = clouds(1_000, 3, 2, seed, apart=0.5)
    return {
        "columns": columns,
        "rows": (x + np.array([0, shift, 0])).tolist(),
        "labels": y.tolist(),
    }


def predictions(client, name, rows, **query):
    return client.post(f"/models/{name}/predict", json={"rows": rows}, params=query).json()


def post(client, name, route, **body):
    return client.post(f"/models/{name}/{route}?wait=120", json=body)


def test_evaluate_measures_what_predict_answers_and_finds_the_feature_that_drifted(client, name):
    train(client, name, data=data())
    fresh = data(seed=1, shift=4, columns=None)
    found, said = (
        post(client, name, "evaluate", data=fresh).json(),
        predictions(client, name, fresh["rows"]),
    )
    assert (
        found["metrics"]["confusion"]
        == confusion_matrix(fresh["labels"], said["predictions"]).tolist()
    )
    area = roc_auc_score(fresh["labels"], np.array(said["probabilities"])[:, 1])
    assert found["metrics"]["roc_auc"] == pytest.approx(area)
    assert {d["feature"]: d["level"] for d in found["drift"]} == {
        "a": "stable",
        "b": "large",
        "c": "stable",
    }
    old, new = (np.array(each["rows"])[:, 1] for each in (data(), fresh))
    edges = np.quantile(old, np.arange(1, 10) / 10)
    shares = np.bincount(np.digitize(new, edges)) / len(new)
    assert found["drift"][0]["psi"] == pytest.approx(
        (shares - 0.1) @ np.log(shares / 0.1), rel=0.03
    )


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"labels": [0, 5] * 500}, "unknown_class", ["labels 5", "0, 1"]),
        ({"labels": None}, "invalid_labels", ["target"]),
        ({"columns": ["a", "b", "z"]}, "missing_column", ["'c'"]),
    ],
)
def test_evaluate_refuses_data_that_does_not_fit_the_model(client, name, changes, code, words):
    train(client, name, data=data())
    response = post(client, name, "evaluate", data=data() | changes)
    assert refusal(response) == (422, code)
    assert all(word in response.json()["detail"] for word in words)


def test_compare_lists_the_predictions_that_change_and_both_versions_metrics(client, name):
    train(client, name, data=data())
    train(client, name, data=data(seed=2))
    fresh = data(seed=1)
    found = post(client, name, "compare", versions=[1, "latest"], data=fresh).json()
    old, new = (
        np.array(predictions(client, name, fresh["rows"], version=v)["predictions"]) for v in (1, 2)
    )
    assert (found["versions"], found["breaks"]) == ([1, 2], [])
    assert found["changes"]["changed"] == np.sum(old != new) > 0
    assert [row["row"] for row in found["changes"]["examples"]] == np.flatnonzero(old != new)[
        :100
    ].tolist()
    assert [m["accuracy"] for m in found["metrics"]] == [
        np.mean(each == fresh["labels"]) for each in (old, new)
    ]


def test_compare_names_the_requests_that_would_break(client, name):
    train(client, name, data=data())
    train(client, name, data=data(columns=["b", "a", "z"]), algorithm="fisher")
    found = post(client, name, "compare", versions=[1, 2], data=data()).json()
    assert {(each["code"], each["feature"]) for each in found["breaks"]} == {
        ("feature_added", "z"),
        ("feature_removed", "c"),
        ("feature_order_changed", None),
        ("probabilities_lost", None),
    }
    assert (found["changes"], found["warnings"][0]["code"]) == (None, "data_unsuitable")
    assert refusal(post(client, name, "compare", versions=[1, 3]))[0] == 404


def test_compare_notices_that_a_threshold_would_mean_another_class(client, name):
    train(client, name, positive_class="Y")
    train(client, name, positive_class="N")
    found = post(client, name, "compare", versions=[1, 2]).json()
    assert [each["code"] for each in found["breaks"]] == ["positive_class_changed"]


@pytest.mark.parametrize("usual", [0, 1])
def test_a_flag_that_flips_has_drifted_whichever_way_it_is_coded(client, name, usual):
    labels, rows = [0, 1] * 50, [[usual]] * 93 + [[1 - usual]] * 7
    train(client, name, data={"rows": rows, "labels": labels})
    found = post(client, name, "evaluate", data={"rows": [[1 - usual]] * 100, "labels": labels})
    expected = (1 - 0.07) * np.log(1 / 0.07) + (1e-4 - 0.93) * np.log(1e-4 / 0.93)
    assert found.json()["drift"][0]["psi"] == pytest.approx(expected)


def test_a_dataset_read_without_the_training_files_option_is_refused(client, name):
    file = {"file": b"x,y\n" + b"1.100,a\n2.100,a\n7.100,b\n8.100,b\n" * 2}
    form = {"target": "y", "algorithm": "lda", "decimal": ","}
    client.post(f"/models/{name}/train/file?wait=120", files=file, data=form).raise_for_status()
    stored = {"dataset": client.post("/datasets?wait=120", files=file).json()["id"]}
    assert refusal(post(client, name, "evaluate", data=stored)) == (422, "missing_option")
    assert refusal(post(client, name, "compare", versions=[1, 1], data=stored))[0] == 422


def test_evaluate_names_training_rows_and_measures_the_others_apart(client, name):
    old, new = data(), data(seed=1)
    train(client, name, algorithm="knn", params={"k": 1}, data=old)
    alone, fresh = (post(client, name, "evaluate", data=each).json() for each in (old, new))
    assert [warning["code"] for warning in alone["warnings"]] == ["training_rows"]
    assert (alone["metrics"]["accuracy"], alone["metrics_without_training_rows"]) == (1, None)
    assert (fresh["warnings"], fresh["metrics_without_training_rows"]) == ([], None)
    both = new | {key: old[key][:400] + new[key] for key in ("rows", "labels")}
    mixed = post(client, name, "evaluate", data=both).json()
    assert mixed["warnings"][0]["message"].startswith("400 of the 1,400 labelled rows")
    assert mixed["metrics"]["rows"] == 1_400
    assert mixed["metrics_without_training_rows"]["confusion"] == fresh["metrics"]["confusion"]


def test_evaluate_takes_rows_that_are_equal_by_chance_as_new(client, name):
    def coarse(seed):
        cells = np.random.default_rng(seed).integers(0, 3, (600, 3))
        return {"rows": cells[:, :2].tolist(), "labels": (cells.sum(axis=1) > 3).tolist()}

    train(client, name, data=coarse(0))
    assert post(client, name, "evaluate", data=coarse(1)).json()["warnings"] == []


def test_the_same_features_keep_the_order_of_the_serving_version(client, name):
    first = data()
    train(client, name, data=first)
    before = predictions(client, name, first["rows"])["predictions"]
    turned = first | {"columns": COLUMNS[::-1], "rows": [row[::-1] for row in first["rows"]]}
    version = train(client, name, data=turned)
    assert ([f["name"] for f in version["features"]], version["warnings"]) == (COLUMNS, [])
    assert predictions(client, name, first["rows"])["predictions"] == before
    renamed = train(client, name, data=turned | {"columns": ["c", "b", "z"]})
    assert [feature["name"] for feature in renamed["features"]] == ["z", "b", "c"]
    shouted = train(client, name, data=turned | {"columns": ["C", "B", "Z"]})
    assert [feature["name"] for feature in shouted["features"]] == ["Z", "B", "C"]


def test_evaluate_does_not_take_one_rare_level_for_another(client, name):
    def rare(prefix):
        rows = [[f"{prefix}{at % 700}", f"k{at % 300}"] for at in range(2_100)]
        return {"rows": rows, "labels": [at % 7 > 2 for at in range(2_100)]}

    train(client, name, algorithm="lda", data=rare("old"), types={"x1": "categorical"})
    found = post(client, name, "evaluate", data=rare("new")).json()
    assert "training_rows" not in [warning["code"] for warning in found["warnings"]]
