"""Queries as data, and scores written back: on SQLite, and with services on PostgreSQL too."""

import io
import json
from datetime import date

import pandas as pd
import pytest

from app.settings import Settings
from tests.conftest import WITH_SERVICES
from tests.service import refusal, running
from tests.uploads import created, records, upload
from tests.warehouses import PANEL, Warehouse, month, ok, output, query, train_on

ODD = 'Odd "name"; 100% --'
JANUARY, FEBRUARY = (f"select * from churn where month = '2025-0{n}-01'" for n in (1, 2))
KEYS = "admin:a-secret,train:t-secret,predict:p-secret"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"] if WITH_SERVICES else ["sqlite"])
def warehouse(request, tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('warehouse')}/a b#.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    warehouse = Warehouse(url)
    warehouse.load("churn", pd.concat([month(1), month(2), month(3, cents=True)]))
    return warehouse


@pytest.fixture(scope="module")
def service(warehouse, tmp_path_factory):
    setting, folder = warehouse.setting("scores", ODD), tmp_path_factory.mktemp("service")
    with running(folder, connections=setting, api_keys=KEYS) as client:
        client.headers["authorization"] = "Bearer a-secret"
        train_on(client, "churn", "select * from churn where month < '2025-03-01'")
        yield client


@pytest.fixture(autouse=True)
def _no_scores(warehouse):
    warehouse.run("drop table if exists scores")


def register(service, text, **more):
    return service.post("/datasets?wait=120", json=query(text, **more))


def write(service, text, table="scores", model="churn", **fields):
    body = {"data": query(text), "output": output(table)} | fields
    return service.post(f"/models/{model}/predict/file?wait=120", json=body)


def test_connections_are_listed_without_their_urls(service, warehouse, client):
    kind = "sqlite" if warehouse.is_sqlite else "postgresql"
    listed = [{"name": "warehouse", "kind": kind, "write": ["scores", ODD]}]
    assert ok(service.get("/connections"))["items"] == listed
    assert ok(client.get("/connections"))["items"] == []
    assert refusal(register(client, "select 1")) == (404, "connection_not_found")


def test_a_url_is_never_taken_or_repeated(service):
    response = register(service, "select 1", connection="postgresql://u:hunter2@127.0.0.1:1/x")
    assert refusal(response) == (404, "connection_not_found")
    assert "hunter2" not in response.text
    with pytest.raises(ValueError, match="Give JSON such as") as caught:
        Settings(connections=json.dumps({"w": "postgresql://u:hunter2@127.0.0.1:1/x"}))
    assert "hunter2" not in str(caught.value)


def test_a_query_gives_the_model_that_its_parquet_file_gives(service, name):
    parquet = pd.concat([month(1), month(2)]).to_parquet(index=False)
    from_file = created(upload(service, f"/models/{name}/train/file", parquet, **PANEL))
    from_query = ok(service.get("/models/churn/versions/1"))
    for field in "checksum", "features", "metrics":
        assert from_query[field] == from_file[field]


def test_a_dataset_is_kept_only_if_asked_for(service, name):
    before = ok(service.get("/datasets"))["items"]
    train_on(service, name, JANUARY)
    assert ok(service.get("/datasets"))["items"] == before
    train_on(service, name, JANUARY, keep_dataset=True)
    appended = train_on(service, name, FEBRUARY, like="latest", append=True)
    assert [each["rows"] for each in appended["data"]["datasets"]] == [300, 300]


def test_evaluate_compare_drift_and_outcomes_take_a_query(service, name):
    for _ in range(2):
        train_on(service, name, JANUARY)
    service.put(f"/models/{name}/monitoring", json={"log": True})

    def post(route, **fields):
        return service.post(f"/models/{name}/{route}", json={"data": query(FEBRUARY), **fields})

    scored = records(post("predict/file"))
    right = sum(a["prediction"] == b for a, b in zip(scored, month(2).gone, strict=True))
    assert ok(post("evaluate"))["metrics"]["accuracy"] == pytest.approx(right / 300)
    assert ok(post("drift"))["rows"] == 300
    assert ok(post("compare", versions=[1, 2]))["verdict"] == "equivalent"
    assert ok(post("outcomes"))["matched"] == 300


def test_as_of_is_a_date_and_only_where_it_is_no_text(service):
    text = "select ' :as_of 5%' as a, count(*) as n from churn where month = :as_of; -- :other"
    text_column, count = created(register(service, text, as_of="2025-02-01"))["columns"]
    assert (text_column["levels"], count["maximum"]) == ({":as_of 5%": 1}, 300)
    assert "as_of" in register(service, text).json()["detail"]


@pytest.mark.parametrize(
    "text",
    [
        "delete from churn",
        "delete from churn returning *",
        "select 1; delete from churn",
        "with gone as (delete from churn returning *) select * from gone",
        "drop table churn",
        "selct * from churn",
        "select * from chrun",
        'select "fe" from churn',
        """select * from churn where "mnth" > '2025-01-01'""",
        "select a.fee, b.fee from churn a join churn b using (customer, month)",
        "select 'open",
        ";",
    ],
)
def test_only_one_sound_selection_runs(service, warehouse, text):
    assert refusal(register(service, text)) == (422, "query_failed")
    assert warehouse.run("select count(*) from churn") == [(900,)]


def test_quoted_names_are_read_as_they_are_written(service):
    text = """select "c"."fee" as "a""`:b", '"x"' as "d:1" from "churn" "c" where "plan" = 'plus'"""
    fee, constant = created(register(service, text))["columns"]
    assert (fee["name"], fee["type"]) == ('a"`:b', "numeric")
    assert (constant["name"], list(constant["levels"])) == ("d:1", ['"x"'])


def test_a_query_without_rows_says_so(service):
    assert refusal(register(service, "select * from churn where 1 = 0")) == (422, "no_rows")


def test_a_column_whose_type_shows_late_is_read_whole(service):
    text = """with recursive n (i) as (select 1 union all select i + 1 from n where i < 200000)
        select case when i > 190000 then 'late' end as a, case when i > 190000 then 0.5 else 1 end
        as b, 1234567890123456789 as c from n"""
    a, b, c = created(register(service, text))["columns"]
    assert (a["levels"], a["missing"]) == ({"late": 10_000}, 190_000)
    assert (b["minimum"], b["maximum"]) == (0.5, 1)
    assert c["levels"] == {"1234567890123456789": 200_000} or c["minimum"] == 1234567890123456789


def test_declared_booleans_and_dates_are_kept(service, warehouse):
    warehouse.run("create table typed (flag boolean, day date, zip text, n integer)")
    warehouse.run(
        "insert into typed values (true, '2025-01-02', '10115', 1), (false, null, '80331', 0)"
    )
    flag, day, code, n = created(register(service, "select * from typed"))["columns"]
    assert flag["levels"] == {"true": 1, "false": 1}
    assert (day["type"], day["minimum"], day["missing"]) == ("date", "2025-01-02", 1)
    assert (code["type"], n["type"]) == ("categorical", "numeric")


def test_sqlite_cells_that_belie_their_declared_type_are_kept(service, warehouse):
    if not warehouse.is_sqlite:
        pytest.skip("only SQLite stores them")
    warehouse.run("create table loose (flag boolean, moment timestamp)")
    warehouse.run("insert into loose values (1, '2025-01-02T03:04:05Z'), ('maybe', null)")
    flag, moment = created(register(service, "select * from loose"))["columns"]
    assert flag["levels"] == {"true": 1, "maybe": 1}
    assert moment["minimum"].startswith("2025-01-02T03:04:05")


def test_an_error_after_many_rows_leaves_no_dataset(service):
    text = """with recursive n (i) as (select 1 union all select i + 1 from n where i < 150000)
        select abs(-9223372036854775807 - i / 150000) as a from n"""
    before = ok(service.get("/datasets"))
    assert refusal(register(service, text)) == (422, "query_failed")
    assert ok(service.get("/datasets")) == before


def test_written_scores_are_the_files_and_replace_their_own_month(service, warehouse):
    first = ok(write(service, JANUARY))
    assert first["output"] == output(key=["customer", "month"], rows=300, replaced=0)
    ok(write(service, FEBRUARY))
    again = write(service, f"{JANUARY} and customer < 'C0100'")
    assert ok(again)["output"]["replaced"] == 100
    assert ok(service.get(f"/jobs/{again.headers['x-job-id']}"))["summary"] == again.json()
    assert service.delete(f"/jobs/{again.headers['x-job-id']}").status_code == 204

    file = upload(service, "/models/churn/predict/file", month(1).to_csv(index=False))
    expected = [
        (x["customer"], x["prediction"], float(x["probability_yes"])) for x in records(file)
    ]
    stored = "select customer, prediction, probability_yes from scores where month = '2025-01-01'"
    assert sorted(warehouse.run(stored)) == [(*row[:2], pytest.approx(row[2])) for row in expected]
    assert warehouse.run("select count(*) from scores") == [(600,)]


def test_a_file_a_dataset_and_a_query_replace_each_others_rows(service, warehouse):
    table, path = json.dumps(output()), "/models/churn/predict/file"
    spelt = month(1).assign(month="1 Jan 2025").to_csv(index=False)
    dataset = created(register(service, JANUARY))["id"]
    answers = [
        upload(service, path, spelt, output=table),
        write(service, JANUARY),
        service.post(path, json={"dataset": dataset, "output": output()}),
        upload(service, path, month(1).to_parquet(), output=table),
        write(
            service,
            "select customer, fee, plan from churn where fee < 0 or month = '2025-01-01'",
            time="2025-01-01",
        ),
    ]
    assert [ok(each)["output"]["replaced"] for each in answers] == [0, 300, 300, 300, 300]


def test_names_and_cells_stay_text(service, warehouse):
    cells, column = ["a'); drop table churn; --", 'x,"y"\nz\\.', "\\N"], 'n%s "o"t:e'
    content = month(1, rows=3).assign(**{column: cells}).to_parquet()
    form = {"output": json.dumps(output(ODD)), "keep": json.dumps([column])}
    for _ in range(2):
        ok(upload(service, "/models/churn/predict/file", content, **form))
    stored = warehouse.run('select "n%s ""o""t:e" from "Odd ""name""; 100% --" order by customer')
    assert stored == [(cell,) for cell in cells]


def test_only_a_listed_table_is_written_and_only_by_a_trainer(service, warehouse):
    assert refusal(write(service, JANUARY, "churn")) == (403, "table_forbidden")
    as_predictor = {"headers": {"authorization": "Bearer p-secret"}}
    file = {"file": io.BytesIO(month(1).to_parquet())}
    for request in (
        {"json": {"data": query(JANUARY)}},
        {"files": file, "data": {"output": json.dumps(output())}},
    ):
        response = service.post("/models/churn/predict/file", **request, **as_predictor)
        assert refusal(response)[0] == 403
    assert "2025-03-01'" not in service.get("/models/churn/versions/1", **as_predictor).text
    assert "2025-03-01'" in service.get("/models/churn/versions/1").text


COLUMNS = {
    **dict.fromkeys(["customer", "prediction", "warnings", "error"], "text"),
    **dict.fromkeys(["probability_no", "probability_yes"], "double precision"),
    "month": "date",
}


def make_scores(warehouse, **changes):
    columns = ", ".join(f"{x} {kind}" for x, kind in (COLUMNS | changes).items() if kind)
    warehouse.run(f"create table scores ({columns})")


def test_an_existing_table_may_have_other_columns_in_another_order(service, warehouse):
    make_scores(warehouse, note="text default 'new'", month="timestamp")
    for _ in range(2):
        ok(write(service, JANUARY))
    assert warehouse.run("select note, count(*) from scores group by note") == [("new", 300)]


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"probability_no": None}, "table_mismatch"),
        ({"probability_yes": "integer"}, "table_mismatch"),
        ({"prediction": "double precision"}, "table_mismatch"),
        ({"month": "integer"}, "table_mismatch"),
        ({"customer": "text check (customer <> 'C0299')"}, "write_failed"),
    ],
)
def test_a_table_that_does_not_fit_is_left_as_it_was(service, warehouse, changes, code):
    make_scores(warehouse, **changes)
    day = "20250101" if "month" in changes else "'2025-01-01'"
    warehouse.run(f"insert into scores (customer, month) values ('C0001', {day})")
    before = warehouse.run("select * from scores")
    assert refusal(write(service, JANUARY)) == (422, code)
    assert warehouse.run("select * from scores") == before


@pytest.mark.parametrize(
    ("kind", "first", "fits"),
    [
        ("numeric", "'007'", False),
        ("numeric", "'7'", True),
        ("numeric", 2**53 + 1, True),
        ("double precision", 2**53 + 1, False),
        ("double precision", 2**24 + 1, True),
        ("real", 2**24 + 1, None),  # SQLite's is a double.
    ],
)
def test_an_id_is_not_rounded_to_fit(service, warehouse, kind, first, fits):
    make_scores(warehouse, customer=kind)
    response = write(service, f"select {first} as customer, month, fee, plan from churn limit 1")
    if fits or (fits is None and warehouse.is_sqlite):
        ok(response)
        assert warehouse.run("select customer from scores") == [(int(str(first).strip("'")),)]
    else:
        assert refusal(response) == (422, "table_mismatch")


def test_a_time_that_another_program_spelt_out_is_replaced(service, warehouse):
    make_scores(warehouse, month="timestamp")
    for number, time in enumerate([" 00:00:00", " 00:00:00.000000", "T00:00:00Z", " 00:00:01"]):
        row = f"'C000{number}', '2025-01-01{time}'"
        warehouse.run(f"insert into scores (customer, month) values ({row})")
    assert ok(write(service, JANUARY))["output"]["replaced"] == 3
    assert warehouse.run("select customer from scores where prediction is null") == [("C0003",)]


def test_a_row_that_leaves_the_top_leaves_the_table(service, warehouse):
    ok(write(service, FEBRUARY, top=5))
    ok(write(service, JANUARY, top=5))
    mended = JANUARY.replace("*", "customer, month, 100 - fee as fee, 'plus' as plan")
    assert ok(write(service, mended, top=5))["output"]["replaced"] == 5
    listed = warehouse.run("select customer from scores where month = '2025-01-01' order by rank")
    assert [customer for (customer,) in listed] == list(month(1).nsmallest(5, "fee").customer)
    assert warehouse.run("select count(*) from scores") == [(10,)]


def test_a_join_that_doubles_rows_is_refused_unless_the_key_is_given(service, warehouse):
    doubled = f"{JANUARY} union all {JANUARY} and customer < 'C0002'"
    for _ in "a new table", "one that exists":
        assert refusal(response := write(service, doubled)) == (422, "repeated_key")
        assert "for 2 of" in response.json()["detail"]
        ok(write(service, JANUARY))
        assert warehouse.run("select count(*) from scores") == [(300,)]
    written = ok(write(service, doubled, output=output(key=["month"])))["output"]
    assert (written["rows"], written["replaced"]) == (302, 300)


def test_a_time_of_day_is_not_cut_off_to_fit(service, warehouse):
    make_scores(warehouse)
    text = "select customer, fee, plan from churn where month = '2025-01-01'"
    assert refusal(write(service, text, time="2025-01-01T10:00:00")) == (422, "table_mismatch")


def test_rows_that_could_not_be_replaced_are_not_written(service, warehouse, name):
    no_id = "select nullif(customer, 'C0007') as customer, month, fee, plan from churn"
    assert refusal(write(service, f"{no_id} where fee < 99")) == (422, "missing_key")
    no_time = "select customer, fee, plan from churn where fee < 99"
    assert refusal(write(service, no_time)) == (422, "missing_column")
    timeless = "select customer, fee, plan, gone from churn where month = '2025-01-01'"
    train_on(service, name, timeless, time_column=None)
    assert "time_column" in write(service, JANUARY, model=name, keep=["month"]).json()["detail"]
    make_scores(warehouse)  # No refusal left a table behind.
    assert ok(write(service, JANUARY, model=name))["output"]["key"] == ["customer"]


def test_suspect_rows_are_written_only_if_accepted(service, warehouse):
    march = f"select * from churn where month = '{date(2025, 3, 1)}'"
    assert refusal(response := write(service, march)) == (409, "suspect_data")
    assert "'fee'" in response.json()["detail"]
    written = ok(write(service, march, accept_data=True))
    assert (written["output"]["replaced"], written["checks"][0]["feature"]) == (0, "fee")


@pytest.mark.parametrize(("first_months", "named"), [(1, False), (2, False), (2, True)])
def test_what_only_tells_who_or_when_stays_unused_as_months_are_added(
    service, warehouse, name, first_months, named
):
    rows = pd.concat(month(n).assign(labelled_on=date(2025, n + 2, 1)) for n in (1, 2, 3))
    if not named:
        rows["email"] = rows.customer + "@example.com"
    warehouse.load(name, rows.sample(frac=1, random_state=0))
    every, keys = (
        f'select * from "{name}"',
        {} if named else {"id_column": None, "time_column": None},
    )
    first = train_on(service, name, f"{every} where month <= '2025-0{first_months}-01'", **keys)
    body = {"data": query(every), "like": 1, "promote": {}}
    second = created(service.post(f"/models/{name}/train?wait=120", json=body))
    for version in first, second:
        assert [each["name"] for each in version["features"] if each["used"]] == ["fee", "plan"]
    assert (second["time_column"], second["promotion"]["breaks"]) == ("month", [])


@pytest.mark.parametrize("before", ["null", "0"])
def test_a_column_that_older_rows_lacked_is_new_once_it_has_values(service, name, before):
    calls = f"case when month > '2025-01-01' then round(fee) else {before} end as calls"
    train_on(service, name, JANUARY.replace("*", f"{calls}, *"))
    both = f"select {calls}, * from churn where month < '2025-03-01'"
    for _ in range(2):
        version = train_on(service, name, both, like="latest", promote={})
        assert version["promotion"]["breaks"] == []
        assert "new_column" in [each["code"] for each in version["warnings"]]
    asked = train_on(service, name, both, like="latest", features=["calls", "fee"])
    assert [each["used"] for each in asked["features"][:2]] == [True, True]
