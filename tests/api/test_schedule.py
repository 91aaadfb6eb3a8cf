"""A schedule, on two replicas: its steps, its runs' order, its checks and its alert."""

import time
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import pytest
from sqlalchemy import update

from app.monitoring import alert_checks
from app.storage.schema import schedules
from app.tasks import worker
from app.tasks.schedule import cron
from tests.conftest import WITH_SERVICES
from tests.receivers import receiving
from tests.servers import eventually
from tests.service import ROOT, refusal, running, services
from tests.warehouses import Warehouse, month, ok, output, query, train_on

NEVER = "0 6 29 2 *"
SLOW = """select * from churn where (with recursive n (i) as (select 1 union all select i + 1
    from n where i < 2000000000) select count(*) from n) > 0"""
UNTIL = query("select * from churn where month < :as_of")
CURRENT = query("select customer, month, fee, plan from churn where month = :as_of")
ALL_STEPS = {
    "outcomes": {"data": query("select customer, month, gone from churn where month < :as_of")},
    "retrain": {"data": UNTIL},
    "score": {"data": CURRENT, "output": output()},
}


@pytest.fixture(scope="module")
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return tmp_path_factory.mktemp("lake")


@pytest.fixture(scope="module")
def warehouse(request, tmp_path_factory):
    if WITH_SERVICES:
        return Warehouse(request.getfixturevalue("postgres").new_database())
    return Warehouse(f"sqlite:///{tmp_path_factory.mktemp('warehouse')}/warehouse.db")


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, new_backend, receiver, warehouse, lake):
    folder = tmp_path_factory.mktemp("replicas")
    settings = new_backend() | {
        "connections": warehouse.setting("scores"),
        "webhook_prefixes": receiver.url,
        "dataset_prefixes": str(lake),
        "api_keys": "ada=admin:a-secret,bob=train:b-secret,predict:p-secret",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker, "POLL_SECONDS", 0.05)
        patch.setattr(alert_checks, "POLL_SECONDS", 0.05)
        with running(folder, **settings) as one, running(folder, job_slots=0, **settings) as other:
            for client in one, other:
                client.headers["authorization"] = "Bearer a-secret"
            yield one, other


class Scheduled:
    def __init__(self, client, name):
        self.client, self.name, self.path = client, name, f"/models/{name}"

    def put(self, steps, **fields):
        return self.client.put(f"{self.path}/schedule", json={"cron": NEVER} | steps | fields)

    def start(self, number, wait=0, **request):
        path, body = f"{self.path}/schedule/run?wait={wait}", {"as_of": f"2025-{number:02d}-01"}
        return self.client.post(path, json=body, **request)

    def run(self, number, **request):
        return ok(self.start(number, 120, **request))

    def get(self, route):
        return ok(self.client.get(f"{self.path}/{route}"))

    def ended_runs(self):
        runs = self.get("schedule/runs?limit=100")["items"][::-1]
        return [run for run in runs if run["finished_at"]]


@pytest.fixture
def model(replicas, receiver, warehouse, name):
    """Trained on January. February and March are sound, and April is in cents."""
    for table in "churn", "scores":
        warehouse.run(f"drop table if exists {table}")
    for number in 1, 2, 3, 4:
        warehouse.load("churn", month(number, cents=number == 4))
    client = replicas[0]
    train_on(client, name, "select * from churn where month < '2025-02-01'", keep_dataset=True)
    ok(client.put(f"/models/{name}/monitoring", json={"webhook": receiver.url}))
    receiver.received.clear()
    yield Scheduled(client, name)
    client.delete(f"/models/{name}")


def states(run):
    return [run[step] and run[step]["state"] for step in ALL_STEPS]


def told(receiver):
    return [
        (body["event"], alert["message"])
        for _, body in receiver.received
        for alert in body["alerts"]
        if alert["code"] == "schedule_failed"
    ]


def test_a_run_joins_outcomes_retrains_and_writes_and_can_be_repeated(model, warehouse):
    schedule = ok(model.put(ALL_STEPS))
    assert [each["code"] for each in schedule["warnings"]] == ["log_turned_on"]
    assert (schedule["score"], schedule["next_run_at"][5:]) == (
        ALL_STEPS["score"],
        "02-29T06:00:00Z",
    )
    assert states(model.run(2)) == ["succeeded", "skipped", "succeeded"]

    run = model.run(3, headers={"authorization": "Bearer b-secret"})
    assert (run["state"], states(run)) == ("succeeded", ["succeeded"] * 3)
    assert (run["outcomes"]["answer"]["matched"], run["retrain"]["answer"]["rows"]) == (300, 600)
    assert (run["actor"], run["requested_by"]) == ("ada", "bob")
    version = model.get("versions/2")
    assert (version["created_by"], version["promotion"]["compared_with"]) == ("ada", 1)

    again = model.run(3)
    assert (again["retrain"]["code"], again["score"]["answer"]["output"]["replaced"]) == (
        "unchanged_data",
        300,
    )
    assert warehouse.run("select count(*) from scores") == [(600,)]
    assert model.ended_runs()[-2:] == [run, again]
    assert (model.get("schedule")["last_run"], model.get("schedule")["alerts"]) == (again, [])


def test_rows_in_another_order_are_unchanged_and_one_new_label_or_setting_is_not(model, warehouse):
    def retrain(order, **fields):
        ok(model.put({"retrain": {"data": query(f"{UNTIL['query']} order by {order}"), **fields}}))
        return model.run(3)["retrain"]["state"]

    assert [retrain("fee"), retrain("fee desc")] == ["succeeded", "skipped"]
    warehouse.run("update churn set gone = 'yes' where month = '2025-02-01' and customer < 'C0005'")
    assert retrain("fee") == "succeeded"
    assert [retrain("fee", algorithm="lda") for _ in range(2)] == ["succeeded", "skipped"]


def test_suspect_rows_are_held_with_an_alert_until_they_are_mended(model, warehouse, receiver):
    ok(model.put(ALL_STEPS))
    assert states(model.run(4))[2] == "held"
    assert model.get("predictions")["items"] == []
    assert states(run := model.run(5))[1:] == ["held", "skipped"]
    assert not run["retrain"]["answer"]["promotion"]["moved"]
    alerts = [
        x["message"] for x in model.get("monitor")["alerts"] if x["code"] == "schedule_failed"
    ]
    assert ["'fee'" in message for message in alerts] == [True, True]
    gauge = f'classifyd_alerts{{code="schedule_failed",model="{model.name}",version='
    assert [x[-3:] for x in model.client.get(f"{ROOT}/metrics").text.split("\n") if gauge in x] == [
        "2.0"
    ]

    warehouse.run("update churn set fee = fee / 100 where month = '2025-04-01'")
    assert [model.run(4)["score"]["state"], model.run(5)["retrain"]["state"]] == ["succeeded"] * 2
    assert warehouse.run("select count(*) from scores") == [(300,)]
    eventually(lambda: len(told(receiver)) == 4)
    assert told(receiver) == [
        *(("alert_started", message) for message in alerts),
        ("alert_ended", "The step `score` of the run for 2025-04-01 succeeded."),
        ("alert_ended", "The step `retrain` of the run for 2025-05-01 succeeded."),
    ]


def test_an_alert_outlasts_an_older_date_and_ends_by_naming_what_is_undone(
    model, warehouse, receiver
):
    for number in 5, 6:
        warehouse.load("churn", month(number, cents=number == 5))
    ok(model.put({"score": ALL_STEPS["score"]}))
    assert [model.run(number)["state"] for number in (4, 5)] == ["held", "held"]
    warehouse.run("update churn set fee = fee / 100 where month = '2025-04-01'")
    assert model.run(4)["state"] == "succeeded"
    (alert,) = model.get("schedule")["alerts"]
    assert "2025-05-01 was held" in alert["message"]
    assert model.run(6)["state"] == "succeeded"
    eventually(lambda: len(told(receiver)) == 2)
    event, message = told(receiver)[1]
    assert event == "alert_ended"
    assert "2025-06-01 succeeded. It has not succeeded for '2025-05-01'." in message


@pytest.mark.parametrize("columns", ["*", "fee, plan, gone"])
def test_repeating_an_old_date_does_not_bring_back_the_old_world(model, warehouse, columns):
    later = month(5, rows=600)
    later.loc[(later.plan == "basic") & (later.index % 4 > 0), "gone"] = "yes"
    warehouse.load("churn", later)
    if columns != "*":
        january = f"select {columns} from churn where month = '2025-01-01'"
        train_on(model.client, model.name, january, id_column=None, time_column=None)
    step = {"data": query(f"select {columns} from churn where month = :as_of")}
    ok(model.put({"retrain": step | {"promote": {"if": "better", "accept_data": True}}}))
    new, old = (model.run(number)["retrain"] for number in (5, 2))
    assert new["answer"]["promotion"]["moved"], new["reason"]
    promotion = old["answer"]["promotion"]
    assert (promotion["verdict"], promotion["moved"]) == ("better", False)
    assert "learnt from older rows" in old["reason"]


def test_a_failed_step_stops_no_other_and_is_announced_once(model, warehouse, receiver):
    warehouse.run("create table labels as select * from churn")
    ok(model.put(ALL_STEPS | {"outcomes": {"data": query("select * from labels")}}))
    warehouse.run("drop table labels")
    for _ in range(2):
        run = model.run(2)
        assert (run["state"], states(run)) == ("failed", ["failed", "skipped", "succeeded"])
    ok(model.put({"score": ALL_STEPS["score"]}))
    eventually(lambda: len(told(receiver)) == 2)
    assert [event for event, _ in told(receiver)] == ["alert_started", "alert_ended"]
    assert "labels" in told(receiver)[0][1]


def test_a_date_without_rows_is_skipped_and_raises_nothing(model):
    ok(model.put({"outcomes": ALL_STEPS["outcomes"], "score": ALL_STEPS["score"]}))
    ok(model.put({"retrain": {"data": {"log": {}}}, "score": ALL_STEPS["score"]}))
    run = model.run(9)
    assert (run["state"], model.get("schedule")["alerts"]) == ("skipped", [])
    assert ok(model.client.post(f"{model.path}/schedule/run"))["as_of"] == str(
        datetime.now(UTC).date()
    )


def test_the_log_can_be_what_is_retrained_on(model):
    ok(model.put(ALL_STEPS | {"retrain": {"data": {"log": {}}}}))
    found = [model.run(number)["retrain"] for number in (2, 3, 3)]
    assert [each["state"] for each in found] == ["skipped", "succeeded", "skipped"]
    assert found[1]["answer"]["rows"] == 300


def test_a_location_may_name_the_date_and_rows_without_a_time_take_it(model, lake, warehouse):
    (folder := lake / model.name).mkdir()
    steps = {
        "score": {
            "data": {"location": f"{folder}/:as_of.csv"},
            "output": output(),
            "delimiter": "|",
        }
    }
    assert [each["code"] for each in ok(model.put(steps))["warnings"]] == ["no_files"]
    month(2).drop(columns="month").to_csv(folder / "2025-02-01.csv", index=False, sep="|")
    assert [model.run(number)["state"] for number in (2, 3)] == ["succeeded", "skipped"]
    assert warehouse.run("select count(*) from scores where month = '2025-02-01'") == [(300,)]
    missing = {"score": {"data": {"location": f"{lake}/typo/:as_of.csv"}}}
    assert refusal(model.put(missing)) == (422, "invalid_location")


def test_a_runs_dataset_lasts_as_long_as_a_version_that_needs_it(model):
    def datasets():
        services(model.client).registry.datasets.delete_unneeded()
        return len(ok(model.client.get("/datasets?limit=100"))["items"]) - before

    before = 0
    before = datasets()
    ok(model.put({"retrain": {"data": UNTIL}}))
    assert (model.run(3)["state"], datasets()) == ("succeeded", 0)
    appending = {
        "data": query("select * from churn where month = :as_of"),
        "append": True,
        "like": 1,
    }
    ok(model.put({"retrain": appending}))
    assert [model.run(3)["state"] for _ in range(2)] == ["succeeded", "skipped"]
    assert datasets() == 1
    ok(model.client.put(f"{model.path}/aliases/production", json={"version": 1}))
    assert model.client.delete(f"{model.path}/versions/3").status_code == 204
    assert datasets() == 0


def test_missed_dates_run_once_each_in_order_and_never_together(model):
    today = datetime.now(UTC).date()
    dates = [str(today - timedelta(days)) for days in (3, 2, 1, 0)]
    for _ in range(2):
        ok(model.put({"score": ALL_STEPS["score"]}, cron="0 0 * * *", start=dates[0]))
    model.start(2)
    eventually(lambda: len(model.ended_runs()) >= 5)
    runs = model.ended_runs()
    assert [run["as_of"] for run in runs if run["due_at"]][:4] == dates
    assert all(a["finished_at"] <= b["started_at"] for a, b in pairwise(runs))
    changed = ok(model.put(ALL_STEPS, cron="0 0 */1 * *", start=dates[0]))
    assert changed["next_run_at"][:10] > dates[-1]


def test_runs_past_the_bound_are_left_out_with_an_alert(model, receiver, monkeypatch):
    monkeypatch.setattr(cron, "MAX_MISSED", 2)
    ok(model.put({"score": ALL_STEPS["score"]}, cron="0 0 1 1 *"))
    with services(model.client).database.write() as connection:
        long_ago = datetime(2020, 1, 1, tzinfo=UTC).timestamp()
        connection.execute(update(schedules).filter_by(model=model.name).values(due_at=long_ago))
    eventually(lambda: len(model.ended_runs()) == 2 and told(receiver))
    year = time.gmtime().tm_year
    assert [run["as_of"] for run in model.ended_runs()] == [
        str(date(year - n, 1, 1)) for n in (1, 0)
    ]
    assert "2020-01-01" in told(receiver)[0][1]


@pytest.mark.slow
@pytest.mark.parametrize("route", ["jobs/{job}/cancel", "models/{name}/schedule", "models/{name}"])
def test_a_run_ends_with_its_job_its_schedule_or_its_model(model, route):
    ok(model.put({"retrain": {"data": query(SLOW)}, "score": ALL_STEPS["score"]}))
    job, client = model.start(2).json()["id"], model.client

    def unfinished():
        jobs = ok(client.get(f"/jobs?model={model.name}"))["items"]
        return sorted((x["kind"], x["stage"]) for x in jobs if not x["finished_at"])

    eventually(lambda: unfinished() == [("run", "retrain"), ("train", "querying")])
    method = "POST" if "cancel" in route else "DELETE"
    assert client.request(method, f"/{route}".format(job=job, name=model.name)).is_success
    assert unfinished() == []
    if route == "models/{name}":
        train_on(client, model.name, "select * from churn where month < '2025-02-01'")
        assert refusal(client.get(f"{model.path}/schedule")) == (404, "schedule_not_found")
        assert model.get("schedule/runs")["items"] == []
    else:
        (run,) = eventually(model.ended_runs)
        assert (run["state"], states(run)) == ("cancelled", [None] * 3)


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"cron": "0 25 * * *"}, "invalid_request", "hour"),
        ({"cron": "0 0 31 2 *"}, "invalid_request", "cron"),
        ({"cron": "0 6 1 * * *"}, "invalid_request", "five fields"),
        ({"timezone": "Mars/Olympus"}, "invalid_request", "Mars"),
        ({"cron": "0 0 * * *", "start": "2020-01-01"}, "invalid_request", "100 runs"),
        ({"start": "9999-12-31"}, "invalid_request", "year"),
        ({"start": "0001-01-01"}, "invalid_request", "year"),
        (dict.fromkeys(ALL_STEPS), "invalid_request", "at least one"),
        ({"retrain": {"data": query("select * from chrun")}}, "query_failed", "chrun"),
        (
            {"retrain": {"data": query("select * from churn where month = :asof")}},
            "query_failed",
            "`retrain`",
        ),
        ({"retrain": {"data": query("select *, fee from churn")}}, "query_failed", "'fee'"),
        ({"retrain": {"data": UNTIL, "exclude": ["fe"]}}, "missing_column", "'fe'"),
        ({"score": {"data": CURRENT, "top_by": "fe"}}, "missing_column", "'fe'"),
        ({"score": {"data": CURRENT, "top": 5, "top_class": "ys"}}, "unknown_class", "'ys'"),
        ({"retrain": {"data": CURRENT}}, "missing_column", "'gone'"),
        ({"retrain": {"data": UNTIL, "promote": None}}, "invalid_request", "promote"),
        ({"retrain": {"data": UNTIL, "like": 7}}, "version_not_found", "7"),
        ({"retrain": {"data": UNTIL, "params": {"k": 3}}}, "invalid_request", "params"),
        ({"outcomes": {"data": CURRENT}}, "missing_column", "`outcomes`"),
        ({"score": {"data": query("select fee from churn")}}, "missing_column", "'plan'"),
        ({"score": {"data": CURRENT, "output": output("churn")}}, "table_forbidden", "churn"),
        ({"score": {"data": CURRENT, "output": output()}}, "table_mismatch", "'prediction'"),
        (
            {"score": {"data": query("select 1", connection="x")}},
            "connection_not_found",
            "warehouse",
        ),
        ({"score": {"data": {"location": "/elsewhere"}}}, "location_forbidden", "elsewhere"),
    ],
)
def test_a_mistake_is_refused_as_the_schedule_is_set(model, warehouse, changes, code, words):
    warehouse.run("create table scores (customer text, month date)")
    response = model.put({"retrain": {"data": UNTIL}} | changes)
    assert (refusal(response)[1], words in response.json()["detail"]) == (code, True), response.text
    assert refusal(model.client.get(f"{model.path}/schedule")) == (404, "schedule_not_found")


@pytest.mark.parametrize(
    "option", [{"add_version": True}, {"top": 5}, {"top_by": "fee"}, {"reasons": 1}]
)
def test_an_option_is_refused_if_the_table_lacks_its_column(model, option):
    ok(model.put({"score": ALL_STEPS["score"]}))
    assert model.run(2)["state"] == "succeeded"
    assert refusal(model.put({"score": ALL_STEPS["score"] | option})) == (422, "table_mismatch")


def test_only_an_admin_changes_a_schedule_and_a_predictor_sees_none_of_it(model):
    ok(model.put(ALL_STEPS))
    path = f"{model.path}/schedule"
    for key, method in ("b", "PUT"), ("b", "DELETE"), ("p", "GET"):
        response = model.client.request(
            method, path, headers={"authorization": f"Bearer {key}-secret"}
        )
        assert refusal(response)[0] == 403


@pytest.mark.slow
def test_a_second_approver_binds_a_schedule_that_was_set_before(tmp_path, new_backend):
    warehouse = Warehouse(f"sqlite:///{tmp_path}/warehouse.db")
    for number in 1, 2:
        warehouse.load("churn", month(number, 2000))
    keys = "ada=admin:a-secret,bob=train:b-secret"
    settings = {"connections": warehouse.setting(), "api_keys": keys, **new_backend()}
    with running(tmp_path, **settings) as client:
        client.headers["authorization"] = "Bearer a-secret"
        train_on(client, "m", "select * from churn where month < '2025-02-01' limit 20")
        ok(Scheduled(client, "m").put({"retrain": {"data": UNTIL}}))
    with running(tmp_path, second_approver=True, **settings) as client:
        client.headers["authorization"] = "Bearer a-secret"
        model, path = Scheduled(client, "m"), "/models/m/aliases/production"
        assert model.run(3)["retrain"]["code"] == "awaits_approval"
        assert (model.run(3)["state"], len(model.get("schedule")["alerts"])) == ("skipped", 1)
        assert refusal(client.put(path, json={"version": 2})) == (403, "second_approver_required")
        for version, alerts in (1, 1), (2, 0):
            bob = {"authorization": "Bearer b-secret"}
            ok(client.put(path, json={"version": version}, headers=bob))
            assert len(model.get("schedule")["alerts"]) == alerts
