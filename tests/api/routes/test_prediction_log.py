"""The prediction log as a client sees it: ids, lookups, outcomes, erasure, and the log as data."""

import io
import json
import os
import subprocess
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sqlalchemy import select, update

from app.serving.typed_rows import MANY_ROWS
from app.storage.schema import blobs, predictions
from tests.servers import eventually
from tests.service import LOANS, ROOT, ROWS, refusal, running, services, train
from tests.uploads import created, records, train_file, upload

CUSTOMERS = "customer,age,plan,joined,note,site,churn\n" + "".join(
    f"c-{i},{20 + i},{['basic', 'gold', '3'][i % 3]},2024-01-{1 + i % 28:02},"
    f"{['late', 'paid'][i % 2]} bill number {i} of this year,{i % 5},{int(i * 7 % 10 < i / 5)}\n"
    for i in range(40)
)
ROW = {"age": 33, "plan": "gold", "joined": "2024-02-01", "note": "paid"}


def log_on(client, name, **settings):
    response = client.put(f"/models/{name}/monitoring", json={"log": True, **settings})
    assert response.status_code == 200, response.text


@pytest.fixture
def loans(client, name):
    train(client, name)
    log_on(client, name)
    return f"/models/{name}"


@pytest.fixture
def customers(client, name):
    train_file(client, name, CUSTOMERS, "churn", exclude="site", types='{"note": "text"}')
    log_on(client, name)
    return f"/models/{name}"


def post(client, path, **body):
    response = client.post(path, json=body)
    assert response.status_code in (200, 201), response.text
    return response.json()


def logged(client, model, row_id):
    return client.get(f"{model}/predictions/{quote(str(row_id), safe='')}")


def stored_bytes(client):
    """The blobs, and SQLite's files with their free pages and write-ahead logs."""
    service, content = services(client), io.BytesIO()
    with service.database.read() as connection:
        for key in connection.scalars(select(blobs.c.key)):
            content.write(service.blobs.bucket.open(key).read())
    # Closing a file in this process would release its connections' locks on it.
    files = subprocess.check_output(["cat", os.devnull, *service.settings.data_dir.glob("*.db*")])
    return content.getvalue() + files


def test_ids_are_answered_back_but_not_kept_while_the_log_is_off(client, name):
    train(client, name)
    model = f"/models/{name}"
    assert "ids" not in post(client, f"{model}/predict", **ROWS)
    assert post(client, f"{model}/predict", rows=[[1, 2], [3, 4]], ids=[7, "x"])["ids"] == [7, "x"]
    assert refusal(response := logged(client, model, "x")) == (404, "prediction_not_found")
    assert "The log is off" in response.json()["detail"]
    for ids in (
        [1],
        [1, 2, 3],
        [1, 1.5],
        [1, True],
        [1, None],
        [1, ""],
        [1, "x" * 257],
        [1, 2**64],
    ):
        response = client.post(f"{model}/predict", json={"rows": [[1, 2], [3, 4]], "ids": ids})
        assert refusal(response) == (422, "invalid_request")


def test_a_row_is_found_under_any_id_with_its_answer(server, name):
    """On a real server, since the in-process client decodes a path twice."""
    client, loans = server.client, f"/models/{name}"
    train(client, name)
    log_on(client, name)
    ids = [7, "007", "a/b//c/", "größe 😀", "a?b#c%20", "x\ny", "x", "x\n", "nul\0", -(2**63)]
    rows = [[20 + i, 1000.5 * i] for i in range(len(ids))]
    answer = post(client, f"{loans}/predict", rows=rows, ids=ids)
    for i, row_id in enumerate(ids):
        found = logged(client, loans, row_id).json()
        assert found.pop("served_at") == found["time"]
        assert abs(datetime.fromisoformat(found.pop("time")) - datetime.now(UTC)).seconds < 60
        assert found == {
            "id": row_id,
            "version": 1,
            "row": {"age": rows[i][0], "loan": rows[i][1]},
            "classes": ["N", "Y"],
            "prediction": answer["predictions"][i],
            "probabilities": answer["probabilities"][i],
            "outcome": None,
            "superseded": False,
            **dict.fromkeys(["actor", "job", "threshold"]),
        }


def test_requests_of_every_form_are_logged_together_under_the_right_names(client, name):
    train_file(client, name, CUSTOMERS, "churn", exclude=["site", "note"])
    log_on(client, name)
    model = f"/models/{name}"
    rows = [{"age": 30 + i, "plan": f"plan {i}", "joined": f"2024-02-0{1 + i}"} for i in range(8)]
    rows[1]["site"], rows[3]["customer"] = 4, "c-3"

    def array(at, *columns):
        return [rows[at].get(column) for column in columns]

    reordered, wider = ["joined", "plan", "age"], ["plan", "customer", "age", "joined"]
    bodies = [
        {"rows": [rows[0], rows[1]]},
        {"rows": [array(2, *reordered)], "columns": reordered},
        {"rows": [array(3, *wider)], "columns": wider},
        {"rows": [array(4, "customer", "age", "plan", "joined")]},
        {"rows": [rows[5], array(6, *reordered)], "columns": reordered},
        {"rows": [array(7, *reordered)], "columns": reordered},
    ]
    ids = [each for body in bodies for each in post(client, f"{model}/predict", **body)["ids"]]
    found = [logged(client, model, each).json()["row"] for each in ids]
    assert [{key: cell for key, cell in row.items() if cell is not None} for row in found] == rows


def test_large_requests_with_different_levels_keep_their_own_cells(client, name):
    train_file(client, name, CUSTOMERS, "churn", exclude=["site", "note"])
    log_on(client, name)
    model, sent = f"/models/{name}", {}
    for plans in (["gold", " basic", 3], ["new", "?", "gold", None], ["basic"]):
        rows = [
            {"age": i, "plan": plans[i % len(plans)], "joined": f"2024-02-0{1 + i % 7}", "site": i}
            for i in range(MANY_ROWS)
        ]
        ids = post(client, f"{model}/predict", rows=rows)["ids"]
        sent |= dict(zip(ids[-4:], rows[-4:], strict=True))
    assert [logged(client, model, each).json()["row"] for each in sent] == list(sent.values())


def test_the_latest_row_with_an_id_wins_and_takes_the_outcome(client, loans):
    post(client, f"{loans}/predict", rows=[[1, 1]], ids=[7])
    post(client, f"{loans}/outcomes", ids=["7"], labels=["N"])
    post(client, f"{loans}/predict", rows=[[2, 2], [3, None]], ids=["7", "7"])
    found = logged(client, loans, 7).json()
    assert (found["id"], found["row"], found["outcome"]) == ("7", {"age": 3, "loan": None}, None)
    post(client, f"{loans}/outcomes", ids=[7], labels=["Y"], match="latest")
    metrics = post(client, f"{loans}/evaluate", data={"log": {}})["metrics"]
    assert [each["support"] for each in metrics["per_class"]] == [1, 1]
    assert client.delete(f"{loans}/predictions/7").json()["erased"] == 3


def test_every_protocol_is_logged(client, loans, name):
    tensor = {"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [5, 6]}
    infer = f"{ROOT}/v2/models/{name}/infer"
    answers = [
        post(client, f"{loans}/predict", rows=[[6, 5]], columns=["loan", "age"])["ids"],
        post(client, f"{ROOT}/v1/models/{name}:predict", instances=[[5, 6]], ids=["one"])["ids"],
        *(
            json.loads(post(client, infer, inputs=[tensor], **more)["parameters"]["ids"])
            for more in ({}, {"id": "two"}, {"parameters": {"ids": "[3]"}})
        ),
    ]
    assert [answers[1], *answers[3:]] == [["one"], ["two"], [3]]
    for (row_id,) in answers:
        assert logged(client, loans, row_id).json()["row"] == {"age": 5, "loan": 6}


def test_cells_are_kept_as_they_were_sent(client, customers):
    rows = [
        ROW | {"plan": " platinum", "note": "Unheard-of words\0", "customer": "c-9", "site": 4},
        ROW | {"plan": 3.0, "joined": "NA"},
        ROW | {"plan": True, "site": ["a"], "age": None},
        ROW | {"plan": "\0true"},
    ]
    ids = post(client, f"{customers}/predict", rows=[r | {"churn": 1} for r in rows])["ids"]
    assert [logged(client, customers, each).json()["row"] for each in ids] == rows


def test_outcomes_are_matched_repeated_and_replaced(client, customers):
    post(client, f"{customers}/predict", rows=[ROW] * 3, ids=["a", "b", 3])

    def send(ids, labels, **more):
        receipt = post(client, f"{customers}/outcomes", ids=ids, labels=labels, **more)
        return [receipt[k] for k in ("matched", "unmatched_ids", "skipped", "changed")]

    assert send(["a", "b", "3", 4], [1.0, " 0", "NA", "1"]) == [2, [4], 1, 2]
    assert send(["a", "b", "3", 4], [1, 0, None, 1]) == [2, [4], 1, 0]
    assert send(["a", "a"], [1, "stayed"], label_map={"stayed": 0}) == [2, [], 0, 1]
    response = client.post(f"{customers}/outcomes", json={"ids": ["a", "b"], "labels": [1, "?!"]})
    assert refusal(response) == (422, "unknown_class")
    assert [logged(client, customers, x).json()["outcome"] for x in "ab3"] == [0, 0, None]


def test_outcomes_come_from_a_file_as_people_save_it(client, customers):
    post(client, f"{customers}/predict", rows=[ROW] * 3, ids=["007", 7, "ü"])
    content = "\ufeffRef;Churn\r\n007;1.0\r\n7; 0\r\nü;\r\n8;1\r\n;1\r\n"
    receipt = upload(client, f"{customers}/outcomes", content, id_column="ref").json()
    assert (receipt["matched"], receipt["unmatched_ids"], receipt["skipped"]) == (2, ["8"], 2)
    assert [logged(client, customers, x).json()["outcome"] for x in ("007", 7)] == [1, 0]
    assert refusal(upload(client, f"{customers}/outcomes", content)) == (422, "missing_column")
    wrong = upload(client, f"{customers}/outcomes", "id,churn\n7,1\n007,maybe\n")
    assert refusal(wrong) == (422, "unknown_class")
    assert logged(client, customers, 7).json()["outcome"] == 0


def test_a_whole_number_is_one_id_however_it_is_written(client, loans):
    ids = [1, "2", "3.0", 4.0, 100_000, "1.1", 123457 * 10**6]
    assert post(client, f"{loans}/predict", rows=[[30, 900]] * 7, ids=ids)["ids"] == ids
    content = "ref,age,loan\n5.0,30,900\n6.000,30,900\n1.0,55,900\n"
    assert len(records(upload(client, f"{loans}/predict/file", content, id_column="ref"))) == 3
    matched = ["1", "1.0", "2.00", "3", "4.0", "5", "6", "1e+05"]
    unmatched = ["1.10", "01", "1.23457E+11"]
    content = "id,y\n" + "".join(f"{row_id},yes\n" for row_id in matched + unmatched)
    receipt = upload(client, f"{loans}/outcomes", content, target="y", match="latest").json()
    assert (receipt["matched"], receipt["changed"], receipt["unmatched_ids"]) == (8, 7, unmatched)
    latest = logged(client, loans, "1.0").json()
    assert (latest["row"]["age"], latest["outcome"]) == (55, "Y")
    erased = [
        client.delete(f"{loans}/predictions/{x}").json()["erased"] for x in ("1.0", 3, "6.000")
    ]
    assert erased == [2, 1, 1]


def test_the_monitor_and_evaluate_measure_the_rows_that_have_outcomes(client, loans):
    random = np.random.default_rng(0)
    rows = random.normal([25.5, 9_500], [1, 1_500], (300, 2)).tolist()
    answer = post(client, f"{loans}/predict", rows=rows, ids=list(range(300)))
    scores = np.array(answer["probabilities"])[1:200, 1]
    labels = np.where(random.random(199) < scores, "Y", "N").tolist()
    post(client, f"{loans}/outcomes", ids=list(range(200)), labels=["Y"] * 200)
    post(client, f"{loans}/outcomes", ids=list(range(1, 200)), labels=labels)
    client.delete(f"{loans}/predictions/0")
    expected = {
        "rows": 199,
        "accuracy": accuracy_score(labels, answer["predictions"][1:200]),
        "roc_auc": roc_auc_score(labels, scores),
        "log_loss": log_loss(labels, scores),
    }
    monitor = client.get(f"{loans}/monitor").json()
    evaluation = post(client, f"{loans}/evaluate", data={"log": {"version": 1}})
    assert (monitor["outcomes"], evaluation["warnings"]) == (199, [])
    for metrics in (monitor["metrics"], evaluation["metrics"]):
        assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_compare_is_a_shadow_test_on_the_selected_rows(client, loans, name):
    post(client, f"{loans}/predict", rows=[[20, 0]] * 3, ids=[1, 2, 3])
    train(client, name, algorithm="nearest_centroid")
    post(client, f"{loans}/predict", rows=[[30, 20_000]] * 2, ids=[4, 5])
    middle = logged(client, loans, 4).json()["time"]
    for selection, rows in [
        ({}, 5),
        ({"version": 1}, 3),
        ({"since": middle}, 2),
        ({"until": middle}, 3),
    ]:
        found = post(client, f"{loans}/compare", versions=[1, 2], data={"log": selection})
        assert found["changes"]["rows"] == rows
    later = {"since": (datetime.now(UTC) + timedelta(days=1)).date().isoformat()}
    response = client.post(f"{loans}/compare", json={"versions": [1, 2], "data": {"log": later}})
    assert refusal(response) == (422, "empty_log")
    assert refusal(client.post(f"{loans}/evaluate", json={"data": {"log": {}}})) == (
        422,
        "empty_log",
    )


@pytest.mark.parametrize("time", ["20260301", "2026", 20260301])
def test_a_date_of_bare_digits_is_not_taken_for_seconds_since_1970(client, loans, time):
    response = client.post(f"{loans}/drift", json={"data": {"log": {"since": time}}})
    assert refusal(response) == (422, "invalid_request")
    response = client.get(f"{loans}/monitor", params={"until": time})
    assert refusal(response) == (422, "invalid_request")
    assert "2026-03-01" in response.json()["detail"]


def test_a_selection_starts_and_ends_at_the_time_that_a_lookup_shows(client, loans):
    post(client, f"{loans}/predict", rows=LOANS["data"]["rows"], ids=list(range(12)))
    shown = logged(client, loans, 0).json()["time"]
    assert post(client, f"{loans}/drift", data={"log": {"since": shown}})["rows"] == 12
    response = client.post(f"{loans}/drift", json={"data": {"log": {"until": shown}}})
    assert refusal(response) == (422, "empty_log")


def test_evaluate_warns_of_logged_rows_that_the_version_was_trained_on(client, loans, name):
    def serve(ids):
        post(client, f"{loans}/predict", rows=LOANS["data"]["rows"], ids=ids)
        post(client, f"{loans}/outcomes", ids=ids, labels=LOANS["data"]["labels"])

    serve(list(range(12)))
    train(client, name, data={"log": {}})
    serve(list(range(12, 24)))
    later = logged(client, loans, 12).json()["time"]
    for selection, warned in [({}, True), ({"version": 2}, False), ({"since": later}, False)]:
        warnings = post(client, f"{loans}/evaluate", data={"log": selection})["warnings"]
        assert ("trained_on_log" in [each["code"] for each in warnings]) == warned


def test_retraining_learns_what_the_old_version_had_not_seen(client, customers):
    plans = ["platinum ", 3.0, "NA", "gold"]
    rows = [ROW | {"age": i, "plan": plans[i % 4], "customer": "c-1"} for i in range(30)]
    post(client, f"{customers}/predict", rows=rows, ids=list(range(30)))
    post(client, f"{customers}/outcomes", ids=list(range(24)), labels=[0, 0, 1] * 8)
    dataset = created(upload(client, "/datasets", CUSTOMERS, types='{"note": "text"}'))["id"]
    quick = {"algorithm": "naive_bayes", "validation": None, "exclude": ["site"]}
    alone = post(client, f"{customers}/train", data={"log": {}}, **quick)
    both = post(
        client,
        f"{customers}/train",
        data={"datasets": [dataset], "log": {}},
        target="churn",
        **quick,
    )
    assert [(v["rows"], v["classes"]) for v in (alone, both)] == [(24, [0, 1]), (64, [0, 1])]
    assert (alone["target"], alone["data"]["log"]["rows"]) == ("churn", 24)
    features = {feature["name"]: feature for feature in both["features"]}
    assert features["plan"]["categories"] == ["3", "basic", "gold", "platinum"]
    assert (features["plan"]["missing"], features["customer"]["used"]) == (6, False)
    assert features["joined"]["range"] == ["2024-01-01", "2024-02-01"]
    assert client.delete(f"{customers}/predictions/3").json()["trained_versions"] == [2, 3]


def test_a_label_map_does_not_rename_outcomes_a_second_time(client, name):
    content, renamed = "x,y\n" + "".join(f"{i},{1 + i // 5}\n" for i in range(10)), {"1": 0, "2": 1}
    train_file(client, name, content, "y", label_map=json.dumps(renamed))
    log_on(client, name)
    model = f"/models/{name}"
    post(client, f"{model}/predict", rows=[[i] for i in range(7)], ids=list(range(7)))
    post(client, f"{model}/outcomes", ids=list(range(7)), labels=[0] * 5 + [1] * 2)
    found = post(client, f"{model}/evaluate", data={"log": {}}, label_map=renamed)
    assert found["metrics"]["confusion"] == [[5, 0], [0, 2]]


def test_a_scored_files_rows_are_logged_under_its_ids(client, customers):
    content = CUSTOMERS.replace("c-2,22", "c-2,old")
    scored = records(upload(client, f"{customers}/predict/file", content, keep="age"))
    assert list(scored[1])[:2] == ["age", "prediction"]
    found = logged(client, customers, "c-1").json()
    assert found["probabilities"][1] == pytest.approx(float(scored[1]["probability_1"]))
    assert found["row"] == {
        "customer": "c-1",
        "age": 21,
        "plan": "gold",
        "joined": "2024-01-02",
        "note": "paid bill number 1 of this year",
        "site": "1",
    }
    assert logged(client, customers, "c-2").status_code == 404
    dataset = created(upload(client, "/datasets", CUSTOMERS))["id"]
    client.post(f"{customers}/predict/file", json={"dataset": dataset, "id_column": "age"})
    assert logged(client, customers, 22).json()["row"]["customer"] == "c-2"


def test_a_file_without_ids_gets_them_in_its_result(client, loans):
    scored = records(upload(client, f"{loans}/predict/file", "age,loan\n1,2\n3,4\n"))
    assert logged(client, loans, scored[1]["prediction_id"]).json()["row"] == {"age": 3, "loan": 4}


def test_a_model_of_inline_labels_retrains_on_its_log_with_their_type(client, name):
    train(client, name, data=LOANS["data"] | {"labels": [False] * 6 + [True] * 6})
    log_on(client, name)
    model, rows = f"/models/{name}", LOANS["data"]["rows"]
    for version in (2, 3):
        ids = post(client, f"{model}/predict", rows=rows)["ids"]
        post(client, f"{model}/outcomes", ids=ids, labels=["TRUE", False] * 6)
        new = post(client, f"{model}/train", like="latest", data={"log": {}})
        assert (new["rows"], repr(new["classes"])) == (12 * (version - 1), "[False, True]")


def test_reading_the_log_needs_the_train_role_and_erasing_admin(tmp_path, new_backend):
    keys = {role: f"{role}-{'k' * 32}" for role in ("predict", "train", "admin")}
    listed = ",".join(f"{role}:{key}" for role, key in keys.items())
    with running(tmp_path, api_keys=listed, **new_backend()) as client:
        allowed = [
            client.request(method, path, headers={"Authorization": f"Bearer {key}"}).status_code
            != 403
            for method, path in [
                ("GET", "/models/m/predictions/a/b"),
                ("GET", "/models/m/predictions"),
                ("POST", "/models/m/outcomes"),
                ("DELETE", "/models/m/batches/a"),
                ("DELETE", "/models/m/predictions/a/b"),
            ]
            for key in keys.values()
        ]
    assert allowed == [False, True, True] * 3 + [False, False, True] * 2


def test_an_id_that_is_too_long_matches_nothing(client, loans):
    post(client, f"{loans}/predict", rows=[[1, 2]], ids=["x" * 256])
    content = f"id,y\n{'x' * 256},Y\n{'x' * 257},N\n"
    receipt = upload(client, f"{loans}/outcomes", content, target="y").json()
    assert (receipt["matched"], receipt["unmatched"]) == (1, 1)
    assert logged(client, loans, "x" * 256).json()["outcome"] == "Y"


def test_a_version_of_thousands_of_digits_is_not_found(client, loans):
    response = client.post(f"{loans}/drift", json={"data": {"log": {"version": "1" * 4_301}}})
    assert refusal(response) == (404, "version_not_found")


def test_a_prediction_that_is_sent_again_with_its_key_is_logged_once(client, loans):
    def send(key, age):
        headers, body = {"Idempotency-Key": key}, {"rows": [[age, 1], [age, 2]]}
        return client.post(f"{loans}/predict", json=body, headers=headers).json()["ids"]

    first = send("a", 20)
    assert send("a", 20) == first
    assert logged(client, loans, first[1]).json()["row"] == {"age": 20, "loan": 2}
    assert send("a", 20) == first
    assert len({*first, *send("b", 20), *send("a", 21)}) == 6
    logged(client, loans, "any")
    assert post(client, f"{loans}/drift", data={"log": {}})["rows"] == 6


def test_the_last_rows_of_a_deleted_version_are_logged(client, loans, name):
    train(client, name)
    post(client, f"{loans}/predict?version=1", rows=[[1, 2]], ids=["last"])
    client.delete(f"{loans}/versions/1?force=true").raise_for_status()
    assert logged(client, loans, "last").json()["version"] == 1


@pytest.mark.slow
def test_erasure_and_deletion_leave_no_byte_behind(tmp_path, new_backend, caplog):
    with running(tmp_path, blob_grace_seconds=0, **new_backend()) as client:
        train(client, "m")
        log_on(client, "m")
        content = "ref,age,loan\nforget-me,1,987654.25\nkeep-me,1,2\n"
        scored = upload(client, "/models/m/predict/file", content, id_column="ref", keep="ref,loan")
        upload(client, "/models/m/outcomes", "id,y\nforget-me,Y\nnever-seen,N\n", target="y")
        post(client, "/models/m/predict", rows=[[1, 987654.25]], ids=["forget-me"])
        assert client.delete("/models/m/predictions/forget-me").json() == {
            "id": "forget-me",
            "erased": 2,
            "deleted_jobs": [scored.headers["x-job-id"]],
            "trained_versions": [],
        }
        assert client.delete("/models/m/predictions/never-seen").json()["erased"] == 0
        assert [logged(client, "/models/m", x).status_code for x in ("forget-me", "keep-me")] == [
            404,
            200,
        ]
        services(client).blobs.sweep()
        written = (
            stored_bytes(client)
            + repr([vars(each) for each in caplog.records if each.name.startswith("app")]).encode()
        )
        assert [x for x in (b"forget-me", b"never-seen", b"987654.25") if x in written] == []
        assert b"/models/m/predictions/{id}" in written

        post(client, "/models/m/predict", rows=[[1, 2]], ids=["late"])
        client.delete("/models/m")
        train(client, "m")
        assert [logged(client, "/models/m", x).status_code for x in ("late", "keep-me")] == [
            404
        ] * 2
        eventually(lambda: b"keep-me" not in stored_bytes(client))


def test_a_logged_decision_is_replayed_under_its_threshold_and_not_logged_again(client, customers):
    post(client, f"{customers}/predict", rows=[ROW, ROW | {"age": None}], threshold=0.01)
    scored = client.post(f"{customers}/predict/file", files={"file": CUSTOMERS})
    assert scored.status_code == 200, scored.text
    found = client.get(f"{customers}/predictions?replay=true").json()["items"]
    assert [each["replay"]["matches"] for each in found] == [True] * 42
    flagged = next(each for each in found if each["threshold"] == 0.01)
    assert (flagged["replay"]["prediction"], flagged["probabilities"][1] < 0.5) == (1, True)
    with services(client).log.database.write() as connection:
        connection.execute(update(predictions).filter_by(threshold=0.01).values(choice=0))
    changed = client.get(f"{customers}/predictions/{flagged['id']}?replay=true").json()
    assert not changed["replay"]["matches"]
    assert len(client.get(f"{customers}/predictions").json()["items"]) == 42


def test_a_version_that_the_log_cites_is_deleted_only_by_force(client, name, loans):
    post(client, f"{loans}/predict", rows=ROWS["rows"][:1], ids=["a"])
    train(client, name)
    post(client, f"{loans}/predict", rows=ROWS["rows"][:1], ids=["b"])
    train(client, name)
    assert refusal(client.delete(f"{loans}/versions/1")) == (409, "version_in_use")
    assert client.delete(f"{loans}/versions/1?force=true").status_code == 204
    assert client.delete(f"{loans}/versions/1").status_code == 404
    assert "replay" not in client.get(f"{loans}/predictions/a?replay=true").json()
    client.delete(f"{loans}/predictions/b").raise_for_status()
    assert client.delete(f"{loans}/versions/2").status_code == 204
