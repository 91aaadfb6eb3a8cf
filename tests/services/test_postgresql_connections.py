"""What is particular to a user's PostgreSQL: its types, its read-only mode, and its failures."""

import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID, uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.backends import PgBouncer, Postgres, free_ports
from tests.servers import Server, eventually
from tests.service import predict, refusal, running, train
from tests.uploads import created, upload
from tests.warehouses import Warehouse, month, ok, output, query, train_on

SLEEPERS = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"


@pytest.fixture(scope="module")
def warehouse(postgres):
    warehouse = Warehouse(postgres.new_database())
    warehouse.load("churn", month(1))
    name = warehouse.url.rpartition("/")[2]
    for setting in "timezone = 'Asia/Tokyo'", "datestyle = 'German'", "extra_float_digits = -5":
        warehouse.run(f"alter database {name} set {setting}")
    warehouse.run("create schema marts")
    return warehouse


@pytest.fixture(scope="module")
def service(warehouse, tmp_path_factory):
    setting = warehouse.setting("scores", "marts.Scores")
    with running(tmp_path_factory.mktemp("service"), connections=setting, job_slots=2) as client:
        train_on(client, "churn", "select * from churn")
        yield client


def register(service, text, wait=120, **more):
    return service.post(f"/datasets?wait={wait}", json=query(text, **more))


def test_every_declared_type_is_read_as_parquet_holds_it(service, warehouse):
    uuid = UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
    columns = {
        "numeric(8, 2)": ("12.10", pa.array([Decimal("12.10"), None])),
        "numeric": (f"{10**24 + 1}", pa.array([Decimal(10**24 + 1), None])),
        "bigint": (f"{2**53 + 1}", pa.array([2**53 + 1, None])),
        "real": ("0.1", pa.array([0.1, None], pa.float32())),
        "float8": ("0.30000000000000004", pa.array([0.1 + 0.2, None])),
        "boolean": ("true", pa.array([True, None])),
        "date": ("2025-04-03", pa.array([date(2025, 4, 3), None])),
        "timestamp": (
            "2025-04-03 10:00:00.5",
            pa.array([datetime(2025, 4, 3, 10, 0, 0, 500_000), None]),
        ),
        "timestamptz": (
            "2025-04-03 01:00+02",
            pa.array([datetime(2025, 4, 2, 23, tzinfo=UTC), None]),
        ),
        "interval": ("1 day 2 s", pa.array([timedelta(days=1, seconds=2), None])),
        "uuid": (uuid, pa.array([uuid.bytes, None], pa.uuid())),
        "grade": ("1", pa.array(["1", None]).dictionary_encode()),
        "text": ('é, "a"\nb', pa.array(['é, "a"\nb', None])),
    }
    warehouse.run("create type grade as enum ('1', '2')")
    cells = ", ".join(f"'{text}'::{kind} as \"{kind}\"" for kind, (text, _) in columns.items())
    text = f"select {cells} union all select {', '.join(['null'] * len(columns))}"
    pq.write_table(pa.table({x: cells for x, (_, cells) in columns.items()}), file := io.BytesIO())
    read, sent = (
        created(register(service, text)),
        created(upload(service, "/datasets", file.getvalue())),
    )
    assert (read["columns"], read["checksum"]) == (sent["columns"], sent["checksum"])
    by_name = {column["name"]: column for column in read["columns"]}
    assert by_name["timestamptz"]["minimum"].startswith("2025-04-02T23:00")
    assert by_name["grade"]["type"] == "categorical"


def test_odd_results_are_read_or_refused_by_name(service):
    nulls = created(register(service, "select * from (values (1), (null), (3)) v (n)"))
    assert (nulls["rows"], nulls["columns"][0]["missing"]) == (3, 1)
    assert (
        created(
            register(service, "select 'infinity'::date, :as_of::date + 1 as d", as_of="2025-01-31")
        )["columns"][1]["minimum"]
        == "2025-02-01"
    )
    assert "'a'" in register(service, "select 1 a, 2 a").json()["detail"]
    assert refusal(register(service, "select date '0044-03-15 BC'")) == (422, "query_failed")
    late = register(service, "select 1 / (900000 - i) from generate_series(1, 900000) i")
    assert "division by zero" in late.json()["detail"]


def test_the_database_itself_refuses_a_write_inside_a_selection(service, warehouse):
    warehouse.run(
        "create function wipe() returns int as 'delete from churn returning 1' language sql"
    )
    assert "read-only transaction" in register(service, "select wipe()").json()["detail"]
    assert warehouse.run("select count(*) from churn") == [(300,)]


def test_cancelling_the_job_ends_its_query(service, warehouse):
    job = register(service, "select pg_sleep(600)", wait=0).json()
    eventually(lambda: warehouse.run(SLEEPERS) == [(1,)])
    ok(service.post(f"/jobs/{job['id']}/cancel"))
    eventually(lambda: warehouse.run(SLEEPERS) == [(0,)])


def test_a_query_ends_at_the_jobs_deadline(warehouse, tmp_path):
    with running(tmp_path, connections=warehouse.setting(), job_timeout_seconds=5) as client:
        assert refusal(register(client, "select pg_sleep(600)")) == (413, "deadline_exceeded")
    eventually(lambda: warehouse.run(SLEEPERS) == [(0,)])


def test_writers_that_race_leave_each_row_once_in_the_sources_types(service, warehouse):
    text = "select substr(customer, 2)::int as customer, month::timestamptz, fee, plan from churn"
    body = {"data": query(text), "output": output("marts.Scores")}
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(
            lambda _: service.post("/models/churn/predict/file", json=body), range(4)
        )
        assert sorted(ok(each)["output"]["replaced"] for each in answers) == [0, 300, 300, 300]
    joined = f'select count(*) from marts."Scores" join ({text}) q using (customer, month)'
    assert warehouse.run(joined) == [(300,)]


def test_a_table_of_uuids_takes_scores_through_a_pooler(postgres, warehouse, tmp_path):
    warehouse.run(
        "create table scores (customer uuid, month date, prediction text, probability_no real, "
        "probability_yes numeric(5, 4), warnings text, error text, primary key (customer, month))"
    )
    text = "select md5(customer)::uuid as customer, month, fee, plan from churn"
    with PgBouncer(postgres) as pooler:
        pooled = Warehouse(warehouse.url.replace(str(postgres.port), str(pooler.port)))
        with running(tmp_path, connections=pooled.setting("scores")) as client:
            train_on(client, "churn", "select * from churn")
            body = {"data": query(text), "output": output()}
            answers = [client.post("/models/churn/predict/file", json=body) for _ in range(5)]
    assert [ok(each)["output"]["replaced"] for each in answers] == [0, 300, 300, 300, 300]


def test_a_schedule_is_refused_until_its_account_has_the_rights_to_write(postgres, tmp_path):
    owner = Warehouse(postgres.new_database())
    owner.load("churn", month(1))
    owner.run(f"create role {(role := f'r{uuid4().hex}')} login")
    owner.run(f"grant select on churn to {role}; revoke create on schema public from public")
    setting = Warehouse(owner.url.replace("//postgres@", f"//{role}@")).setting("scores")
    step = {"data": query("select * from churn"), "output": output()}
    with running(tmp_path, connections=setting) as client:
        train_on(client, "churn", "select * from churn")

        def put():
            return client.put("/models/churn/schedule", json={"cron": "0 6 1 1 *", "score": step})

        assert "permission denied for schema public" in put().json()["detail"]
        owner.run(f"grant create on schema public to {role}")
        ok(put())
        assert owner.run("select to_regclass('scores')") == [(None,)]
        assert ok(client.post("/models/churn/schedule/run"))["state"] == "succeeded"
        for right in "insert", "delete":
            owner.run(f"grant all on scores to {role}; revoke {right} on scores from {role}")
            assert refusal(put()) == (422, "write_failed")
        owner.run(f"grant all on scores to {role}")
        ok(put())
    assert owner.run("select count(*) from scores") == [(300,)]


def test_a_failing_database_is_named_without_its_url_and_predictions_go_on(tmp_path):
    with Postgres() as strict, socket.create_server(("127.0.0.1", 0)) as silent:
        (strict.folder / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")
        with strict.stopped():
            strict.answers = lambda: "ready to accept" in strict.running.log.read_text()
        ports = {
            "refuses the login": strict.port,
            "cannot be reached": free_ports(1)[0],
            "does not answer in time": silent.getsockname()[1],
        }
        urls = {
            cause: f"postgresql://ada:hunter2@127.0.0.1:{port}/x" for cause, port in ports.items()
        }
        urls["is not installed"] = f"mysql+pymysql://ada:hunter2@127.0.0.1:{free_ports(1)[0]}/x"
        urls["cannot be opened"] = f"sqlite:///{tmp_path}/hunter2.db"
        setting = {cause.replace(" ", "-"): {"url": url} for cause, url in urls.items()}
        with Server(tmp_path, connections=json.dumps(setting)) as server:
            train(server.client, "loans")
            for cause in urls:
                job = register(server.client, "select 1", 0, connection=cause.replace(" ", "-"))
                predict(server.client, "loans")
                response = server.client.get(f"/jobs/{job.json()['id']}/result?wait=60")
                assert refusal(response) == (503, "connection_failed")
                assert cause in response.json()["detail"]
            assert "hunter2" not in server.client.get("/jobs").text + server.log.read_text()
