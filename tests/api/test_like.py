"""`like`: retraining from a version's request, appending to its data, and a new decision."""

import shutil
from pathlib import Path

import pytest

from tests.replacing import (
    WAIT,
    answer,
    as_csv,
    compare,
    month,
    post_file,
    post_train,
    train,
    upload,
    warnings,
)
from tests.service import refusal, running
from tests.training.data.test_panel import stacked

OCTOBER, NOVEMBER, DECEMBER = month(10), month(11), month(12)


def test_a_version_holds_its_request_with_defaults_and_without_rows(client, name):
    version = train(client, name, OCTOBER, algorithm="knn", decision={"optimize": "f1"})
    request = version["request"]
    assert (request["params"]["k"], request["decision"]["optimize"]) == ("auto", "f1")
    assert request["validation"]["seed"] == 0
    assert "data" not in request
    assert (version["data"], version["parent"]) == ({"datasets": [], "log": None}, None)


def test_like_trains_what_the_whole_request_would_and_chooses_again(client, name):
    request = {
        "algorithm": "knn",
        "exclude": ["noise"],
        "preprocess": {"scale": "minmax"},
        "validation": {"folds": 3, "seed": 4},
        "decision": {"optimize": "f1"},
        "tags": ["monthly"],
    }
    first = train(client, name, OCTOBER, **request)
    retyped, inherited = (
        train(client, name, NOVEMBER, **request),
        train(client, name, NOVEMBER, like=1),
    )
    for field in "params", "features", "decision", "metrics", "tags":
        assert inherited[field] == retyped[field]
    assert inherited["decision"] != first["decision"]
    assert inherited["parent"] == 1


def test_given_fields_override_and_drop_what_they_contradict(client, name):
    train(client, name, OCTOBER, algorithm="knn", search={"k": [3, 9]}, exclude=["noise"])
    fixed = train(client, name, NOVEMBER, like=1, params={"k": 4}, features=["usage", "noise"])
    assert (fixed["params"]["k"], fixed["leaderboard"]) == (4, None)
    assert [feature["name"] for feature in fixed["features"]] == ["usage", "noise"]
    assert train(client, name, NOVEMBER, like=2, algorithm="qda")["algorithm"] == "qda"
    wrong = post_train(client, name, NOVEMBER, like=1, params={"pooling": 1})
    assert refusal(wrong) == (422, "invalid_request")
    assert wrong.json()["errors"][0]["loc"] == ["params", "pooling"]


def test_a_default_param_does_not_become_a_given_one(client, name):
    train(client, name, OCTOBER, algorithm="qda", params={"priors": "uniform"})
    assert train(client, name, NOVEMBER, like=1)["given_params"] == ["priors"]


def test_requests_that_cannot_be_completed_are_refused(client, name):
    assert refusal(post_train(client, name, OCTOBER, like=1)) == (404, "model_not_found")
    assert post_train(client, name).json()["errors"][0]["loc"] == ["data"]
    rows = [[row["usage"]] for row in OCTOBER]
    data = {"rows": rows, "labels": [row["churn"] for row in OCTOBER]}
    train(client, name, data=data, target=None)
    assert train(client, name, like=1, data=data)["target"] is None
    assert refusal(post_train(client, name, OCTOBER, like=7)) == (404, "version_not_found")
    for response, field in [
        (post_train(client, name, OCTOBER, like=1), "target"),
        (post_train(client, name, OCTOBER, append=True), "append"),
        (post_train(client, name, OCTOBER, like=1, append=True), "data"),
        (post_train(client, name, like=1, algorithm="qda"), "algorithm"),
    ]:
        assert (response.status_code, response.json()["errors"][0]["loc"]) == (422, [field])


def european(rows):
    text = as_csv([row | {"plan": row["plan"] + "é"} for row in rows], ";").replace(".", ",")
    return text.encode("cp1252")


def test_files_are_appended_month_by_month_with_the_first_ones_read_options(client, name):
    options = {"encoding": "cp1252", "decimal": ",", "keep_dataset": True}
    answer(post_file(client, name, european(OCTOBER), "october.csv", **options))
    train(client, name, like=1, decision={"threshold": 0.3})
    answer(post_file(client, name, european(NOVEMBER), "november.csv", like=2, append=True))
    last = answer(post_file(client, name, european(DECEMBER), "december.csv", like=3, append=True))
    whole = answer(post_file(client, name, european(OCTOBER + NOVEMBER + DECEMBER), like=2))
    assert (last["rows"], last["metrics"]["confusion"]) == (1200, whole["metrics"]["confusion"])
    assert last["decision"]["threshold"] == 0.3
    datasets = last["data"]["datasets"]
    assert [each["name"] for each in datasets] == ["october.csv", "november.csv", "december.csv"]
    for each in datasets:
        assert client.get(f"/datasets/{each['id']}").json()["checksum"] == each["checksum"]


def test_a_month_sent_twice_counts_once_and_a_skipped_one_is_named(client, name):
    train(client, name, data={"dataset": upload(client, OCTOBER)["id"]})
    again = answer(post_file(client, name, as_csv(OCTOBER), like=1, append=True))
    assert (again["rows"], "already_included" in warnings(again)) == (400, True)
    november = {"dataset": upload(client, NOVEMBER, "november.csv")["id"]}
    assert train(client, name, like=1, append=True, data=november)["rows"] == 800
    december = answer(post_file(client, name, as_csv(DECEMBER), like=1, append=True))
    assert "november.csv" in warnings(december)["datasets_left_out"]


def test_append_never_trains_on_the_new_month_alone(client, name):
    first = month(77)
    answer(post_file(client, name, as_csv(first)))
    before = client.get("/datasets").json()
    refused = post_file(client, name, as_csv(NOVEMBER), like=1, append=True)
    assert refusal(refused) == (422, "nothing_to_append")
    assert client.get("/datasets").json() == before

    dataset = upload(client, first)
    assert answer(post_file(client, name, as_csv(NOVEMBER), like=1, append=True))["rows"] == 800
    client.delete(f"/datasets/{dataset['id']}").raise_for_status()
    refused = post_file(client, name, as_csv(DECEMBER), like=2, append=True)
    assert refusal(refused) == (422, "nothing_to_append")
    assert dataset["id"] in refused.json()["detail"]


@pytest.mark.parametrize(
    ("fit", "decision"),
    [
        ({}, {"threshold": 0.2}),
        ({}, {"optimize": "f1"}),
        ({"validation": {"holdout": 0.4}}, {"min_recall": 0.9}),
        ({"algorithm": "fisher", "calibration": "isotonic"}, {"optimize": "balanced_accuracy"}),
        ({"params": {"priors": "uniform"}}, {"costs": {"yes": {"no": 5}}}),
    ],
)
def test_a_new_decision_equals_a_fit_with_that_decision(client, name, fit, decision):
    train(client, name, OCTOBER, **fit)
    changed = train(client, name, like=1, decision=decision)
    refitted = train(client, name, OCTOBER, **fit, decision=decision)
    assert (changed["decision"], changed["metrics"]) == (refitted["decision"], refitted["metrics"])
    assert compare(client, name, NOVEMBER, versions=[2, 3])["changes"]["changed"] == 0


def test_new_notes_change_nothing_else_and_the_rows_stay_known(client, name):
    first = train(client, name, OCTOBER, decision={"optimize": "f1"})
    second = train(client, name, like=1, description="Approved")
    assert (second["description"], second["metrics"]) == ("Approved", first["metrics"])
    assert train(client, name, like=2, decision=None)["decision"] is None
    assert "400" in warnings(compare(client, name, OCTOBER[::-1], versions=[2, 3]))["training_rows"]


def test_an_import_keeps_the_request_and_the_rows_but_not_the_parent(client, name):
    train(client, name, OCTOBER, exclude=["noise"])
    train(client, name, NOVEMBER, like=1)
    export = client.get(f"/models/{name}/export").content
    copy = f"{name}-copy"
    assert (
        answer(client.post(f"/models/{copy}/import", params=WAIT, content=export))["parent"] is None
    )
    assert train(client, copy, DECEMBER, like=1)["request"]["exclude"] == ["noise"]
    assert compare(client, copy, NOVEMBER + month(1))["difference"]["rows"] == 400


@pytest.mark.slow
def test_a_first_release_version_is_rebuilt_and_never_replaced_on_a_guess(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "releases/0.1.0/data.zip", tmp_path)
    with running(tmp_path) as client:
        data = {"dataset": client.get("/datasets").json()["items"][0]["id"]}
        for name in "lda", "knn", "logistic", "splines", "auto":
            old = client.get(f"/models/{name}/versions/1").json()
            new = train(client, name, like=1, data=data, promote={"if": "not_worse", "margin": 99})
            assert (old["request"], new["classes"]) == (None, old["classes"])
            assert new["request"]["algorithm"] == ("auto" if name == "auto" else old["algorithm"])
            assert {"request_rebuilt", "overlap_unknown"} <= warnings(new).keys()
            assert (new["promotion"]["verdict"], new["serving"]) == ("inconclusive", False)
        costly = train(client, "lda", like=1, decision={"costs": {"ash": {"oak": 9}}})
        assert (costly["metrics"], "not_validated" in warnings(costly)) == (None, True)


def test_like_keeps_the_id_and_the_time_and_leaves_out_a_new_column(client, name):
    rows, labels = stacked(3)
    first = client.post(
        f"/models/{name}/train?wait=120",
        json={"algorithm": "lda", "data": {"rows": rows, "labels": labels.tolist()}},
    ).json()
    newer = [row | {"calls": at % 3} for at, row in enumerate(rows[-500:])]
    body = {"like": "latest", "data": {"rows": newer, "labels": labels[-500:].tolist()}}
    for _ in range(2):
        version = client.post(f"/models/{name}/train?wait=120", json=body).json()
        assert (version["id_column"], version["time_column"]) == ("ref", "seen")
        assert [f["name"] for f in version["features"]] == [f["name"] for f in first["features"]]
        assert "'calls'" in warnings(version)["new_column"]
    named = client.post(
        f"/models/{name}/train?wait=120", json=body | {"features": ["fee", "calls"]}
    )
    assert [feature["name"] for feature in named.json()["features"]] == ["fee", "calls"]
