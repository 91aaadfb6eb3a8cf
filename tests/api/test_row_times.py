"""The same customers every month, with labels that come late: ids, times, batches and alerts."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss, roc_auc_score

from tests.api.routes.test_prediction_log import log_on, logged, post
from tests.servers import eventually
from tests.service import ROOT, ROWS, refusal, train
from tests.uploads import created, records, train_file, upload

CUSTOMERS = 600
ROW = {"customer": "c1", "month": "2024-03-01", "usage": 0.5, "calls": 1.0}
YEAR = {"since": "2024-01-01", "until": "2025-01-01", "by": "month"}


def month(number, slope=2.0, intercept=-1.0):
    rng = np.random.default_rng(number)
    usage, calls = rng.normal(size=(2, CUSTOMERS)).round(3)
    leaves = rng.logistic(size=CUSTOMERS) < slope * usage + intercept
    return pd.DataFrame(
        {
            "customer": [f"c{n}" for n in range(CUSTOMERS)],
            "month": f"2024-{number:02}-01",
            "usage": usage,
            "calls": calls,
            "churn": np.where(leaves, "Yes", "No"),
        }
    )


def as_csv(table):
    return table.to_csv(index=False)


@pytest.fixture(scope="module")
def export(client):
    history = as_csv(pd.concat([month(1), month(2)]))
    fields = {"id_column": "customer", "time_column": "month", "algorithm": "logistic"}
    upload(client, "/models/panel/train/file", history, target="churn", **fields).raise_for_status()
    return client.get("/models/panel/export").content


class Panel:
    def __init__(self, client, name, export):
        self.client, self.path, self._export = client, f"/models/{name}", export
        self.add_version()
        log_on(client, name)

    def add_version(self):
        self.client.post(f"{self.path}/import?wait=120", content=self._export).raise_for_status()

    def score(self, table, **fields):
        response = upload(self.client, f"{self.path}/predict/file", as_csv(table), **fields)
        return response.raise_for_status()

    def label(self, table, **fields):
        response = upload(self.client, f"{self.path}/outcomes", as_csv(table), **fields)
        return response.raise_for_status().json()

    def serve_and_label(self, table):
        post(self.client, f"{self.path}/predict", rows=table.to_dict("records"))
        ids, times, labels = (table[name].tolist() for name in ("customer", "month", "churn"))
        post(self.client, f"{self.path}/outcomes", ids=ids, times=times, labels=labels)

    def get(self, route, **query):
        return self.client.get(f"{self.path}/{route}", params=query).raise_for_status().json()

    def configure(self, **settings):
        return self.client.put(f"{self.path}/monitoring", json=settings)

    def alerts(self, **query):
        report = self.get("monitor", **query)
        return {alert["code"] for alert in report["alerts"] + report["recent_alerts"]}


@pytest.fixture
def panel(client, name, export):
    return Panel(client, name, export)


def keys(items):
    return [(item["id"], item["time"][:10]) for item in items]


def test_a_rows_own_id_and_time_come_first_and_then_the_requests(client, panel):
    bare, today = {"usage": 0, "calls": 0}, datetime.now(UTC).date().isoformat()
    body = {"rows": [ROW, bare, bare], "ids": ["x", "y", "z"], "times": ["2023-01-01"] * 2 + [None]}
    answer = post(client, f"{panel.path}/predict", **body)
    assert (answer["ids"], answer["warnings"][0]["code"]) == (["c1", "y", "z"], "ids_replaced")
    items = panel.get("predictions")["items"]
    assert keys(items) == [("z", today), ("c1", "2024-03-01"), ("y", "2023-01-01")]
    assert {item["served_at"] for item in items} == {items[0]["time"]}
    panel.configure(log=False)
    assert post(client, f"{panel.path}/predict", rows=[ROW])["ids"] == ["c1"]
    assert [each["rows"] for each in panel.get("monitor", **YEAR)["periods"][:4]] == [0, 0, 2, 0]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"rows": [ROW], "times": ["March"]}, "invalid_request"),
        ({"rows": [ROW], "times": [1_700_000_000]}, "invalid_request"),
        ({"rows": [ROW], "times": []}, "invalid_request"),
        ({"rows": [ROW | {"month": "soon"}]}, "invalid_rows"),
        ({"rows": [ROW | {"customer": "c" * 257}]}, "invalid_rows"),
        ({"rows": [ROW | {"customer": True}]}, "invalid_rows"),
    ],
)
def test_a_bad_id_or_time_is_refused(client, panel, body, code):
    assert refusal(client.post(f"{panel.path}/predict", json=body)) == (422, code)


def test_kserve_takes_ids_and_times_both_ways(client, panel, name):
    def tensors(row):
        kinds = {key: "BYTES" if isinstance(cell, str) else "FP64" for key, cell in row.items()}
        return [{"name": k, "datatype": kinds[k], "shape": [1], "data": [row[k]]} for k in row]

    infer, given = f"{ROOT}/v2/models/{name}/infer", {"ids": '["p"]', "times": '["2024-02-01"]'}
    assert post(client, infer, id="r", inputs=tensors(ROW))["parameters"]["ids"] == '["c1"]'
    post(client, infer, inputs=tensors({"usage": 0.0, "calls": 0.0}), parameters=given)
    instances = [{"usage": 0, "calls": 0}]
    post(
        client, f"{ROOT}/v1/models/{name}:predict", instances=instances, ids=[7], times=["2024-01"]
    )
    expected = [("c1", "2024-03-01"), ("p", "2024-02-01"), (7, "2024-01-01")]
    assert keys(panel.get("predictions")["items"]) == expected


@pytest.mark.parametrize("rows", [1, 300])
def test_a_long_numeric_id_keeps_its_digits(client, name, rows):
    content = "account,x,y\n" + "".join(f"{n % 20},{n},{n % 3 == 0}\n" for n in range(60))
    train_file(client, name, content, "y", id_column="account")
    ids = [2**60 + n for n in range(rows)]
    for sent in [[n, 1.5] for n in ids], [{"account": n, "x": 1.5} for n in ids], [[7, 1.5]]:
        answered = post(client, f"/models/{name}/predict", rows=sent)["ids"]
        assert json.dumps(answered) == json.dumps(ids if sent != [[7, 1.5]] else [7])


def test_scoring_last_years_files_fills_in_last_year(client, panel):
    rows = pd.concat([month(3)[:5], month(4)[:7]])
    assert list(records(panel.score(rows, keep="usage"))[0])[:3] == [
        "customer",
        "usage",
        "prediction",
    ]
    panel.score(month(5)[:3].assign(month="01/05/2024"), date_format="%d/%m/%Y")
    panel.score(month(6)[:2].drop(columns="month"), time="2024-06-01")
    panel.score(month(7)[:4].rename(columns={"month": "when"}), time_column="when")
    dataset = created(upload(client, "/datasets", as_csv(month(8)[:6])))["id"]
    client.post(f"{panel.path}/predict/file", json={"dataset": dataset}).raise_for_status()
    bad = records(panel.score(month(9)[:2].assign(month=["2024-09-01", "soon"])))
    assert "'soon' is not a date" in bad[1]["error"]
    periods = panel.get("monitor", **YEAR)["periods"]
    assert [each["rows"] for each in periods] == [0, 0, 5, 7, 3, 2, 4, 6, 1, 0, 0, 0]
    assert panel.get("monitor")["rows"] == 0
    spring = {"since": "2024-04-01", "until": "2024-06-01"}
    assert post(client, f"{panel.path}/drift", data={"log": spring})["rows"] == 10


def test_a_label_joins_the_row_of_its_own_month_or_none(client, panel):
    march, april = month(3)[:40], month(4)[:30]
    panel.score(pd.concat([march, april]))
    receipt = panel.label(march.drop(columns="month"))
    assert (receipt["matched"], receipt["ambiguous"]) == (10, 30)
    assert [each["code"] for each in receipt["warnings"]] == ["ambiguous_outcomes"]
    assert panel.label(march.assign(month="1 Mar 2024"))["changed"] == 30
    assert panel.label(april.drop(columns="month"), match="latest")["changed"] == 30
    outcomes = {
        key: item["outcome"] for item in panel.get("predictions")["items"] for key in keys([item])
    }
    both = pd.concat([march, april])
    assert outcomes == dict(
        zip(zip(both.customer, both.month, strict=True), both.churn, strict=True)
    )

    early = post(client, f"{panel.path}/outcomes", ids=["c1"], times=["2024-05-01"], labels=["Yes"])
    assert (early["unmatched"], early["warnings"][0]["code"]) == (1, "other_times")
    panel.score(month(5)[:2])
    assert [logged(client, panel.path, x).json()["outcome"] for x in ("c0", "c1")] == [None, "Yes"]
    unreadable = as_csv(month(5)[:2].assign(month=["2024-05-01", "soon"]))
    assert refusal(upload(client, f"{panel.path}/outcomes", unreadable)) == (422, "invalid_data")
    assert logged(client, panel.path, "c0").json()["outcome"] is None


def test_a_month_that_is_scored_again_supersedes_itself_until_that_batch_is_deleted(client, panel):
    march = month(3)
    first = panel.score(march, threshold=0.3)
    panel.label(march)
    sound = panel.get("monitor", **YEAR)
    second = panel.score(march.assign(usage=-100 * march.usage))
    faulty = panel.get("monitor", **YEAR)
    assert (faulty["rows"], faulty["outcomes"]) == (2 * CUSTOMERS, CUSTOMERS)
    assert faulty["metrics"]["roc_auc"] < 0.3 < 0.8 < sound["metrics"]["roc_auc"]
    assert post(client, f"{panel.path}/evaluate", data={"log": {}})["metrics"]["rows"] == CUSTOMERS
    jobs = [response.headers["x-job-id"] for response in (first, second)]
    assert [
        (each["job"], each["threshold"], each["superseded"], each["outcome"])
        for each in panel.get("predictions", id="c1")["items"]
    ] == [(jobs[1], None, False, march.churn[1]), (jobs[0], 0.3, True, None)]

    client.delete(f"/jobs/{jobs[1]}").raise_for_status()
    assert client.delete(f"{panel.path}/batches/{jobs[1]}").status_code == 204
    restored = panel.get("monitor", **YEAR)
    assert (restored["rows"], restored["drift"]) == (CUSTOMERS, sound["drift"])
    for metric in "accuracy", "roc_auc", "log_loss":
        assert restored["metrics"][metric] == pytest.approx(sound["metrics"][metric])
    assert panel.alerts() == set()
    assert refusal(client.delete(f"{panel.path}/batches/{jobs[1]}")) == (404, "batch_not_found")


def test_the_log_is_listed_newest_first_in_pages(panel):
    panel.score(pd.concat([month(number)[:3] for number in (4, 3, 5)]))
    pages = [panel.get("predictions", limit=4)]
    while cursor := pages[-1]["next"]:
        pages.append(panel.get("predictions", limit=4, cursor=cursor))
    expected = [(f"c{n}", f"2024-0{m}-01") for m in (5, 4, 3) for n in (2, 1, 0)]
    assert [keys(page["items"]) for page in pages] == [expected[:4], expected[4:8], expected[8:]]
    found = panel.get("predictions", id="c1", since="2024-04-01", until="2024-05-01")
    assert keys(found["items"]) == [("c1", "2024-04-01")]


def test_the_log_gives_training_its_ids_and_times_under_the_models_names(client, panel):
    for table in month(3), month(4):
        ids, times = table.customer.tolist(), table.month.tolist()
        rows = table[["usage", "calls"]].to_dict("records")
        post(client, f"{panel.path}/predict", rows=rows, ids=ids, times=times)
        panel.label(table)
    version = post(client, f"{panel.path}/train", like="latest", data={"log": {}})
    assert (version["id_column"], version["time_column"]) == ("customer", "month")
    features = {feature["name"]: feature for feature in version["features"]}
    assert (features["customer"]["missing"], features["month"]["missing"]) == (0, 0)
    assert version["metrics"]["method"]["order_by"] == "month"


def test_all_versions_are_what_callers_got_and_alerts_follow_the_model(client, panel):
    useless, sound = month(3, slope=0), month(4)
    scored = records(panel.score(useless))
    panel.add_version()
    panel.label(useless)
    (alert,) = (x for x in panel.get("monitor")["alerts"] if x["code"] == "measured_drop")
    assert alert["message"].startswith("Version 1: ")
    assert panel.alerts(version=2) == set()

    scored += records(panel.score(sound))
    panel.label(sound[:20])
    assert "measured_drop" in panel.alerts()
    panel.label(sound)
    assert panel.alerts() == set()
    client.delete(f"{panel.path}/versions/1?force=true").raise_for_status()
    truth, report = [*useless.churn, *sound.churn], panel.get("monitor", version="all", **YEAR)
    scores = [float(row["probability_Yes"]) for row in scored]
    assert report["metrics"]["roc_auc"] == pytest.approx(roc_auc_score(truth, scores))
    assert [each["outcomes"] for each in report["periods"][2:4]] == [CUSTOMERS] * 2


def test_all_versions_may_have_different_classes(client, name):
    labels = {1: ["N"] * 6 + ["Y"] * 6, 2: ["N"] * 4 + ["Maybe"] * 4 + ["Y"] * 4}
    given, truth = [], []
    for number, own in labels.items():
        rows = [[20 + i, 1000 * (7 * i % 11)] for i in range(12)]
        train(client, name, data={"columns": ["age", "loan"], "rows": rows, "labels": own})
        log_on(client, name)
        answer = post(client, f"/models/{name}/predict?version={number}", rows=rows)
        post(client, f"/models/{name}/outcomes", ids=answer["ids"], labels=own[3:] + own[:3])
        given, truth = given + answer["predictions"], truth + own[3:] + own[:3]
    report = client.get(f"/models/{name}/monitor?version=all").json()
    assert (report["rows"], report["all_versions"]) == (24, True)
    assert report["metrics"]["accuracy"] == pytest.approx(accuracy_score(truth, given))
    shares = {each["label"]: each["share"] for each in report["predicted"]["classes"]}
    assert shares == pytest.approx({label: given.count(label) / 24 for label in shares})
    support = {each["label"]: each["support"] for each in report["metrics"]["per_class"]}
    assert support == {"N": 10, "Maybe": 4, "Y": 10}


def test_late_labels_of_an_old_month_are_checked_when_they_come(panel):
    panel.serve_and_label(month(9))
    assert panel.alerts() == set()
    panel.serve_and_label(month(3, intercept=0.5))
    assert "calibration_drift" in panel.alerts()
    panel.serve_and_label(month(10))
    assert panel.alerts() == set()


def test_where_one_class_is_reported_the_others_can_be_the_default(client, panel):
    march, fresh = month(3), month(4).assign(month=datetime.now(UTC).date() - timedelta(days=5))
    scored = records(panel.score(march))
    panel.score(fresh)
    panel.label(pd.concat([march, fresh]).query("churn == 'Yes'"))
    assert panel.alerts() == panel.alerts(**YEAR) == {"outcomes_incomplete"}

    panel.configure(default_outcome="No", outcome_delay_days=30).raise_for_status()
    assert panel.alerts() == panel.alerts(**YEAR) == set()
    scores = [float(row["probability_Yes"]) for row in scored]
    expected = {
        "rows": CUSTOMERS,
        "accuracy": accuracy_score(march.churn, [row["prediction"] for row in scored]),
        "roc_auc": roc_auc_score(march.churn, scores),
        "log_loss": log_loss(march.churn, scores),
        "brier": brier_score_loss(march.churn == "Yes", scores),
    }
    evaluation = post(client, f"{panel.path}/evaluate", data={"log": {}})
    for found in panel.get("monitor", since="2024-01-01", by="month"), evaluation:
        assert {name: found["metrics"][name] for name in expected} == pytest.approx(expected)
    stayer = march.customer[(march.churn == "No") & (fresh.churn == "No")].iloc[0]
    assert [each["outcome"] for each in panel.get("predictions", id=stayer)["items"]] == [
        None,
        "No",
    ]


@pytest.mark.parametrize("many_left", [False, True])
def test_a_month_of_leavers_alone_does_not_spoil_the_figures_of_the_month_before(panel, many_left):
    def rarely_leaving(number):
        """The scores hardly tell these rows apart, so both months together seem complete."""
        rows = pd.concat(month(seed) for seed in range(100 * number, 100 * number + 40))
        rows = rows.query("-1 < usage < -0.7").assign(month=f"2024-{number:02}-01")
        return rows.assign(customer=[f"c{n}" for n in range(len(rows))])

    may, june = rarely_leaving(5), rarely_leaving(6)
    expected = sum(float(row["probability_Yes"]) for row in records(panel.score(may)))
    may["churn"] = np.where(np.arange(len(may)) < expected * (2 if many_left else 1), "Yes", "No")
    panel.score(june)
    panel.label(may)
    panel.label(june.query("churn == 'Yes'"))
    for found in panel.alerts(), panel.alerts(**YEAR):
        assert "outcomes_incomplete" in found
        assert ("calibration_drift" in found) == many_left


def test_a_default_outcome_of_the_second_class_is_measured_too(panel):
    march = month(3)
    scores = [float(row["probability_Yes"]) for row in records(panel.score(march))]
    panel.label(march.query("churn == 'No'"))
    panel.configure(default_outcome="Yes", outcome_delay_days=0).raise_for_status()
    metrics = panel.get("monitor", **YEAR)["metrics"]
    truth = march.churn == "Yes"
    expected = [score(truth, scores) for score in (roc_auc_score, log_loss, brier_score_loss)]
    assert [metrics[name] for name in ("roc_auc", "log_loss", "brier")] == pytest.approx(expected)


def test_rows_are_kept_from_their_serving_and_until_after_they_are_due(client, panel):
    panel.configure(retention_days=1e-9, outcome_delay_days=60)
    post(client, f"{panel.path}/predict", rows=[ROW])
    assert logged(client, panel.path, "c1").status_code == 200
    panel.configure(outcome_delay_days=None)
    assert logged(client, panel.path, "c1").status_code == 404


def test_a_file_of_an_earlier_month_raises_alerts_unless_its_feature_is_ignored(panel):
    panel.score(pd.concat([month(2).assign(customer=None)] * 25))
    panel.score(month(3).eval("calls = 100 * calls"))
    assert panel.alerts() >= {"data_quality", "feature_drift"}
    panel.configure(ignore=["calls"]).raise_for_status()
    assert {"data_quality", "feature_drift"}.isdisjoint(
        panel.alerts(since="2024-01-01", by="month")
    )


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"default_outcome": "Perhaps"}, "unknown_class"),
        ({"ignore": ["cals"]}, "invalid_request"),
        ({"expect_rows_every_days": 1, "counts": False}, "invalid_request"),
        ({"expect_rows_every_days": 0}, "invalid_request"),
        ({"outcome_delay_days": -1}, "invalid_request"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(panel, settings, code):
    assert refusal(panel.configure(**settings)) == (422, code)


def test_no_traffic_starts_when_rows_are_overdue_and_ends_when_they_come(client, name):
    train(client, name)
    path, second = f"/models/{name}", 1 / 86_400

    def codes():
        return [alert["code"] for alert in client.get(f"{path}/monitor").json()["alerts"]]

    client.put(f"{path}/monitoring", json={"expect_rows_every_days": second})
    eventually(lambda: codes() == ["no_traffic"])
    post(client, f"{path}/predict", **ROWS, times=["2020-01-01"] * 2)
    assert codes() == []


def test_a_date_that_only_counts_up_raises_no_alert(client, name):
    """As a feature, which it is in a version that was stored before such dates were left out."""
    days = pd.date_range("2024-01-01", periods=200).strftime("%F")
    table = month(1)[:200].drop(columns="customer").assign(month=days)
    train_file(
        client, name, as_csv(table), "churn", types='{"month": "date"}', features="month,calls"
    )

    def alerted(day):
        rows = table.assign(month=day).to_dict("records")
        found = post(client, f"/models/{name}/drift", data={"rows": rows})["alerts"]
        return any(alert["feature"] == "month" for alert in found)

    assert [alerted(day) for day in ("2024-08-01", "2030-01-01", "1970-01-01")] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize("write", [lambda n: 202_400 + n, lambda n: 20_240_001 + 100 * n])
@pytest.mark.parametrize("fields", [{}, {"features": ["usage"], "time_column": "month"}])
def test_a_date_in_digits_is_a_rows_time(client, name, write, fields):
    def months(*numbers):
        return pd.concat([month(n).assign(month=write(n)) for n in numbers])

    fields = fields | {"id_column": "customer", "algorithm": "logistic", "window_days": 35}
    path, spec = f"/models/{name}", json.dumps(fields | {"target": "churn", "keep_dataset": True})
    trained = upload(client, f"{path}/train/file", as_csv(months(1, 2, 3)), spec=spec)
    assert created(trained)["rows"] == 2 * CUSTOMERS
    log_on(client, name)
    upload(client, f"{path}/predict/file", as_csv(months(4))).raise_for_status()
    post(client, f"{path}/predict", rows=months(5).to_dict("records"))
    receipt = upload(client, f"{path}/outcomes", as_csv(months(4, 5))).json()
    assert (receipt["matched"], receipt["ambiguous"]) == (2 * CUSTOMERS, 0)
    periods = client.get(f"{path}/monitor", params=YEAR).json()["periods"]
    assert [each["outcomes"] for each in periods[2:6]] == [0, CUSTOMERS, CUSTOMERS, 0]
    again = {"like": 1, "append": True, "data": {"log": {}}, "window_days": 62}
    assert post(client, f"{path}/train?wait=120", **again)["rows"] == 3 * CUSTOMERS
    bad = client.post(f"{path}/predict", json={"rows": [ROW | {"month": 202_413}]})
    assert "in digits" in bad.json()["detail"]


def test_a_time_that_only_counts_is_named_as_the_cause_of_ambiguous_labels(client, name):
    history = pd.concat([month(n).assign(month=n) for n in (1, 2)])
    train_file(client, name, as_csv(history), target="churn", algorithm="lda")
    log_on(client, name)
    upload(client, f"/models/{name}/predict/file", as_csv(history)).raise_for_status()
    receipt = upload(client, f"/models/{name}/outcomes", as_csv(history)).json()
    assert [each["code"] for each in receipt["warnings"]] == ["ambiguous_outcomes", "undated_rows"]


def test_a_sorted_date_in_digits_is_no_feature(client, name):
    history = pd.concat([month(n).assign(month=202_400 + n) for n in (1, 2, 3)])
    text = as_csv(history.drop(columns="customer"))
    version = train_file(client, name, text, target="churn", algorithm="lda")
    assert [each["name"] for each in version["features"] if each["used"]] == ["usage", "calls"]


def test_an_appended_row_supersedes_those_with_its_id_and_time(client, name):
    def append(*tables, **fields):
        fields |= {"like": "latest", "append": True, "target": "churn"}
        form = as_csv(pd.concat(tables))
        return created(upload(client, f"/models/{name}/train/file", form, spec=json.dumps(fields)))

    first = {"target": "churn", "algorithm": "logistic", "keep_dataset": True, "validation": "{}"}
    warnings = train_file(client, name, as_csv(month(1)), **first)["warnings"]
    assert "panel_inferred" in {each["code"] for each in warnings}
    cumulative = append(month(1), month(2, slope=-2), month(3))
    assert (cumulative["rows"], cumulative["time_column"]) == (3 * CUSTOMERS, "month")
    assert "superseded_rows" in {each["code"] for each in cumulative["warnings"]}

    log_on(client, name)
    for route in "predict/file", "outcomes":
        upload(client, f"/models/{name}/{route}", as_csv(month(3, slope=-2))).raise_for_status()
    corrected = append(month(2), month(3).assign(churn=None), log={})
    whole = pd.concat([month(1), month(3), month(2)])
    expected = train_file(client, f"{name}-whole", as_csv(whole), **first)
    assert corrected["rows"] == 3 * CUSTOMERS
    assert corrected["metrics"]["log_loss"] == pytest.approx(expected["metrics"]["log_loss"])


@pytest.mark.parametrize("column", ["joined", "year"])
def test_a_time_that_stays_the_same_from_month_to_month_supersedes_nothing(client, name, column):
    def table(number):
        joined = [f"2019-{1 + n % 12:02}-01" for n in range(CUSTOMERS)]
        cells = {"joined": joined, "year": 2024}[column]
        return as_csv(month(number).drop(columns="month").assign(**{column: cells}))

    train_file(client, name, table(1), target="churn", algorithm="lda", keep_dataset=True)
    both = train_file(client, name, table(2), "churn", like=1, append=True)
    assert (both["rows"], both["time_column"]) == (2 * CUSTOMERS, None)


def test_rows_that_repeat_an_id_and_a_time_within_a_dataset_supersede_none(client, name):
    morning, evening = (pd.concat([month(1, slope), month(1)]) for slope in (1, 3))
    keys = {"id_column": "customer", "time_column": "month", "keep_dataset": True}
    train_file(client, name, as_csv(morning), target="churn", algorithm="lda", **keys)
    both = train_file(client, name, as_csv(evening), "churn", like=1, append=True)
    assert both["rows"] == 4 * CUSTOMERS


def test_append_leaves_out_a_suspect_month_of_the_log_until_it_changes(client, name):
    path = f"/models/{name}"

    def retrain_after(*tables, **gate):
        for table in tables:
            for route in "predict/file", "outcomes":
                upload(client, f"{path}/{route}", as_csv(table)).raise_for_status()
        gate |= {"if": "not_worse", "margin": 9}
        fields = {"like": "production", "append": True, "data": {"log": {}}, "promote": gate}
        version = post(client, f"{path}/train?wait=120", **fields)
        is_warned = "suspect_data_left_out" in [each["code"] for each in version["warnings"]]
        return version["rows"] / CUSTOMERS, version["promotion"]["moved"], is_warned

    history = as_csv(pd.concat([month(1), month(2)]))
    train_file(client, name, history, "churn", algorithm="lda", keep_dataset=True, validation="{}")
    log_on(client, name)
    in_cents = month(4).assign(usage=lambda table: 100 * table.usage)
    assert retrain_after(month(3), in_cents) == (4, False, False)
    assert retrain_after(month(5)) == (4, True, True)
    assert retrain_after(month(6, slope=-2)) == (5, False, True)
    assert retrain_after(accept_data=True)[0] == 5  # April is still left out.
    rows, _, is_warned = retrain_after(month(4), accept_data=True)
    assert (rows, is_warned) == (6, False)


def test_a_model_of_one_month_joins_late_labels_with_nothing_declared(client, name):
    def table(number):
        rows = month(number)
        return as_csv(rows.rename(columns={rows.columns[0]: "ref"}))

    version = train_file(client, name, table(1), "churn", algorithm="lda")
    assert version["id_column"] == "ref"
    log_on(client, name)
    for number in 2, 3:
        upload(client, f"/models/{name}/predict/file", table(number)).raise_for_status()
    receipt = upload(client, f"/models/{name}/outcomes", table(2)).json()
    assert (receipt["matched"], receipt["ambiguous"]) == (CUSTOMERS, 0)


def test_a_leading_number_is_the_id_of_a_panel_whatever_its_name(client, name):
    rows = pd.concat([month(1), month(2), month(3)])
    numbers = 7 * pd.factorize(rows.pop(rows.columns[0]))[0] + 100_003
    rows.insert(0, "Kunde", numbers)
    assert train_file(client, name, as_csv(rows), "churn", algorithm="lda")["id_column"] == "Kunde"


def test_another_column_can_settle_the_order_of_the_labels_dates(panel):
    panel.score(month(5)[:3])
    labels = month(5)[:3].assign(month="01/05/2024")
    assert panel.label(labels.assign(left="05/25/2024"))["matched"] == 0
    assert panel.label(labels.assign(left="25/05/2024"))["matched"] == 3
