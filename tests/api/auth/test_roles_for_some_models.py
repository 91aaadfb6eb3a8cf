"""Two teams share a service. Whatever belongs to the fraud team has `secret` in its name."""

import json
import re
from types import SimpleNamespace

import pytest
from fastapi.routing import iter_route_contexts
from pydantic import ValidationError

from app.config.roles import Role, Roles
from app.main import create_app
from app.settings import Settings
from tests.service import LOANS, ROOT, ROWS, refusal, running, train
from tests.uploads import QUICK, created, upload
from tests.warehouses import Warehouse, ok

KEYS = {
    "root": "admin",
    "ana": "admin/churn-*",
    "ben": "train/churn-*",
    "app": "predict/churn-*",
    "reader": "predict",
    "mixed": "predict+admin/churn-*",
    "lead": "train+admin/churn-*",
    "fay": "train/secret-*",
}
OWN, OTHER = "churn-eu", "secret-fraud"
TABLE = "age,loan,y\n" + "".join(f"{20 + n},{n * 7 % 11}000,{'NY'[n // 10]}\n" for n in range(20))
SELECT = {"query": "select * from loans"}
ROUTES = sorted(
    {
        (method, route.path)
        for route in iter_route_contexts(create_app(Settings()).routes)
        for method in route.methods or ()
    }
)
OF_A_MODEL = [(method, path) for method, path in ROUTES if "{name}" in path]


def bearer(name):
    return {"authorization": f"Bearer key-of-{name}"}


class Caller:
    """A client that sends one key."""

    def __init__(self, client, name):
        self._client, self._headers = client, bearer(name)

    def request(self, method, path, accept="*/*", **keywords):
        headers = self._headers | {"accept": accept}
        return self._client.request(method, path, headers=headers, **keywords)

    def __getattr__(self, method):
        return lambda path, **keywords: self.request(method, path, **keywords)

    def upload(self, name, table=TABLE, **fields):
        sent = {"files": {"file": (name, table)}, "data": fields}
        return created(self.post("/datasets?wait=120", **sent))["id"]

    def listed(self, path, field="id"):
        return {item[field] for item in ok(self.get(path))["items"]}


def train_on(caller, model, data, **fields):
    body = {"data": data, "target": "y", "algorithm": "lda", "validation": None} | fields
    return caller.post(f"/models/{model}/train?wait=120", json=body)


@pytest.fixture(scope="module")
def world(tmp_path_factory, new_backend):
    lake = tmp_path_factory.mktemp("lake")
    for team in "churn", "secret", "unassigned":
        (lake / team).mkdir()
        (lake / team / "loans.csv").write_text(TABLE)
    (lake / "churn/link.csv").symlink_to(lake / "secret/loans.csv")
    warehouse = Warehouse(f"sqlite:///{lake}/warehouse.db")
    warehouse.run("create table loans (age real, loan real, y text)")
    rows = [tuple(line.split(",")) for line in TABLE.split()[1:]]
    warehouse.run(f"insert into loans values {str(rows)[1:-1]}")
    database = {"url": warehouse.url, "write": ["scores"]}
    connections = {
        "sales": database | {"models": ["churn-*"]},
        "secret-cards": database | {"models": ["secret-*"]},
        "secret-unassigned": database,
    }
    with running(
        tmp_path_factory.mktemp("teams"),
        api_keys=",".join(f"{name}={roles}:key-of-{name}" for name, roles in KEYS.items()),
        connections=json.dumps(connections),
        dataset_prefixes=f"churn-*={lake}/churn,secret-*={lake}/secret,{lake}/unassigned",
        **new_backend(),
    ) as client:
        client.follow_redirects = False
        world = SimpleNamespace(lake=lake, **{name: Caller(client, name) for name in KEYS})
        world.secret = world.fay.upload("secret.csv", keep_file=True)
        world.own = world.ana.upload("churn.csv", TABLE + "44,1000,Y\n")
        for model, dataset, connection in (
            (OTHER, world.secret, "secret-cards"),
            (OWN, world.own, "sales"),
        ):
            path, score = f"/models/{model}", {"data": SELECT | {"connection": connection}}
            created(train_on(world.root, model, {"dataset": dataset}))
            ok(world.root.put(f"{path}/monitoring", json={"log": True}))
            ok(world.root.put(f"{path}/schedule", json={"cron": "0 0 1 1 *", "score": score}))
            ok(world.root.post(f"{path}/schedule/run?wait=120"))
            ok(world.root.post(f"{path}/predict", json=ROWS))
        own_jobs = world.ana.listed("/jobs")
        world.secret_ids = [world.secret, *(world.root.listed("/jobs") - own_jobs)]
        assert (len(own_jobs), len(world.secret_ids)) == (4, 5)
        yield world


def address(path, **values):
    return ROOT + re.sub(r"\{(\w+)[^}]*\}", lambda found: values.get(found[1], "1"), path)


def secrets_in(world, response):
    text = response.text + str(response.headers)
    return [mark for mark in ["secret-", "secret.csv", *world.secret_ids] if mark in text]


@pytest.mark.parametrize(("method", "path"), OF_A_MODEL)
def test_a_route_of_a_model_takes_the_role_for_that_model(world, method, path):
    def status(caller, model):
        return caller.request(method, address(path, name=model)).status_code

    for model in OTHER, "secret-absent", "churn", "my-churn-eu":
        assert status(world.ana, model) == 403
    for limited, unlimited in (world.ana, world.root), (world.app, world.reader):
        assert status(limited, "churn-absent") == status(unlimited, "churn-absent")
    assert status(world.mixed, "secret-absent") == status(world.reader, "secret-absent")


@pytest.mark.parametrize("path", [path for method, path in OF_A_MODEL if method == "GET"])
def test_a_page_of_a_model_shows_what_the_role_for_that_model_may_see(world, path):
    assert secrets_in(world, world.ana.get(address(path, name=OWN))) == []
    mixed, reader = (one.get(address(path, name=OTHER)) for one in (world.mixed, world.reader))
    assert mixed.status_code == reader.status_code
    if reader.is_success:
        assert mixed.text == reader.text


@pytest.mark.parametrize(("method", "path"), sorted(set(ROUTES) - set(OF_A_MODEL)))
def test_any_other_route_shows_and_changes_nothing_of_another_team(world, method, path):
    assert set(re.findall(r"\{(\w+)", path)) <= {"id"}, "Teach this test the new parameter."
    for caller in world.ana, world.app:
        for accept in ("*/*", "text/html") if method == "GET" else ():
            assert secrets_in(world, caller.get(address(path, id=world.own), accept=accept)) == []
        for secret_id in world.secret_ids if "{id}" in path else ():
            assert caller.request(method, address(path, id=secret_id)).status_code in (403, 404)


@pytest.mark.parametrize(
    "path",
    [
        *("/api/v1/models", "/api/v1/jobs", "/api/v1/datasets", "/api/v1/connections"),
        *("/metrics", "/v1/models", "/", "/console/jobs", "/console/datasets"),
    ],
)
def test_a_list_holds_the_teams_own_and_for_an_admin_all(world, path):
    assert secrets_in(world, world.root.get(ROOT + path, accept="text/html"))
    assert re.search("churn|sales", world.ben.get(ROOT + path, accept="text/html").text)


def test_a_route_that_names_no_model_needs_its_role_for_all(world, monkeypatch):
    monkeypatch.setattr("app.api.auth.access.FILTERED", frozenset())
    assert refusal(world.ana.get("/models")) == (403, "role_too_low")
    ok(world.mixed.get("/models"))


def test_the_fast_path_checks_the_model(world):
    tensor = {"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [21, 2000]}
    for path, body in {
        "/api/v1/models/{name}/predict": ROWS,
        "/v1/models/{name}:predict": {"instances": ROWS["rows"]},
        "/v2/models/{name}/infer": {"inputs": [tensor]},
    }.items():
        ok(world.app.post(address(path, name=OWN), json=body))
        for name in OTHER, OTHER.replace("s", "%73"):
            assert world.app.post(address(path, name=name), json=body).status_code == 403


def test_a_page_is_filled_with_what_the_role_may_see(world):
    first = ok(world.fay.get("/models?limit=1"))
    assert ([model["name"] for model in first["items"]], first["next"]) == ([OTHER], None)
    assert world.ana.listed(f"/jobs?model={OTHER}") == set()


def test_another_teams_dataset_cannot_be_used(world):
    path, data, missing = f"/models/{OWN}", {"dataset": world.secret}, (404, "dataset_not_found")
    for one in data, {"datasets": [world.own, world.secret]}:
        assert refusal(train_on(world.ana, "churn-new", one)) == missing
        for route in "evaluate", "drift":
            assert refusal(world.ana.post(f"{path}/{route}", json={"data": one})) == missing
    assert refusal(world.ana.post(f"{path}/predict/file", json=data)) == missing
    assert refusal(world.ana.post("/datasets", json=data)) == missing
    schedule = {"cron": "0 0 1 1 *", "retrain": {"data": data}}
    assert refusal(world.ana.put(f"{path}/schedule", json=schedule)) == missing


def test_an_import_gains_no_dataset_by_naming_it(world):
    export = world.root.get(f"/models/{OTHER}/export").content
    created(world.ben.post("/models/churn-copy/import?wait=120", content=export))
    appended = train_on(world.ben, "churn-copy", {"dataset": world.own}, like=1, append=True)
    assert refusal(appended) == (422, "nothing_to_append")
    assert world.secret not in world.ben.listed("/datasets")
    assert world.ana.delete("/models/churn-copy").status_code == 204


def test_a_dataset_is_its_makers_until_it_trains_a_model_and_then_the_teams(world):
    dataset = world.ben.upload("june.csv", TABLE + "45,1000,Y\n")
    path = f"/datasets/{dataset}"
    assert [one.get(path).status_code for one in (world.ben, world.ana)] == [200, 404]
    assert refusal(world.lead.delete(path)) == (403, "role_too_low")
    created(train_on(world.ben, "churn-june", {"dataset": dataset}))
    assert [one.get(path).status_code for one in (world.ana, world.fay)] == [200, 404]
    created(train_on(world.root, "shared", {"dataset": dataset}))
    assert refusal(world.ana.delete(path)) == (403, "role_too_low")
    world.root.delete("/models/shared").raise_for_status()
    assert [one.delete(path).status_code for one in (world.ben, world.ana)] == [403, 204]


def test_a_team_appends_to_a_file_that_a_colleague_kept(world):
    path = "/models/churn-kept/train/file"
    created(upload(world.ana, path, TABLE, target="y", keep_dataset=True, **QUICK))
    later = TABLE.replace("000,", "500,")
    assert created(upload(world.ben, path, later, like=1, append=True))["rows"] == 40


def sources(world, team, connection):
    return [SELECT | {"connection": connection}, {"location": f"{world.lake}/{team}/loans.csv"}]


def test_a_team_uses_the_connections_and_locations_that_are_opened_to_it(world):
    assert world.ben.listed("/connections", "name") == {"sales"}
    for data in sources(world, "churn", "sales"):
        assert created(world.ben.post("/datasets?wait=120", json=data))["rows"] == 20
        assert created(train_on(world.ben, "churn-read", data))["rows"] == 20
    link = {"location": f"{world.lake}/churn/link.csv"}
    assert refusal(train_on(world.ben, "churn-read", link)) == (403, "location_forbidden")
    created(train_on(world.root, "churn-read", link))


@pytest.mark.parametrize(
    ("team", "connection"), [("secret", "secret-cards"), ("unassigned", "secret-unassigned")]
)
def test_no_other_connection_or_location_can_be_used(world, team, connection):
    path, codes = f"/models/{OWN}", ["connection_forbidden", "location_forbidden"]
    for data, code in zip(sources(world, team, connection), codes, strict=True):
        schedule = {"cron": "0 0 1 1 *", "score": {"data": data}}
        answers = [
            world.mixed.post("/datasets", json=data),
            train_on(world.mixed, OWN, data),
            world.mixed.put(f"{path}/schedule", json=schedule),
            *(
                world.mixed.post(f"{path}/{route}?wait=120", json={"data": data})
                for route in ("evaluate", "drift", "predict/file", "outcomes")
            ),
        ]
        assert set(map(refusal, answers)) == {(403, code)}
    scoring = {"dataset": world.own, "output": {"connection": connection, "table": "scores"}}
    assert refusal(world.ana.post(f"{path}/predict/file", json=scoring)) == (403, codes[0])


def test_a_schedule_reads_with_the_roles_of_whoever_set_it(world):
    path, file = "/models/churn-scheduled/schedule", world.lake / "churn/monthly.csv"
    file.write_text(TABLE)
    train(world.ana, "churn-scheduled")
    schedule = {"cron": "0 0 1 1 *", "score": {"data": {"location": str(file)}}}
    ok(world.ana.put(path, json=schedule))
    assert ok(world.root.post(f"{path}/run?wait=120"))["score"]["state"] == "succeeded"
    file.unlink()
    file.symlink_to(world.lake / "secret/loans.csv")
    assert ok(world.root.post(f"{path}/run?wait=120"))["score"]["code"] == "location_forbidden"
    ok(world.root.put(path, json=schedule))
    assert ok(world.ben.post(f"{path}/run?wait=120"))["score"]["state"] == "succeeded"


def test_a_job_is_seen_and_deleted_by_the_role_for_its_model(world):
    path = f"/models/{OWN}/predict/file"
    own, others = (upload(one, path, TABLE).headers["x-job-id"] for one in (world.app, world.ben))
    assert world.app.listed("/jobs") == {own}
    assert {own, others} <= world.ben.listed("/jobs")
    assert refusal(world.app.get(f"/jobs/{others}/result")) == (404, "job_not_found")
    deletions = [one.delete(f"/jobs/{own}").status_code for one in (world.ben, world.ana)]
    assert deletions == [403, 204]


def test_the_console_proposes_a_name_that_the_role_covers(world):
    page = world.ana.get(f"{ROOT}/console/datasets/{world.own}").text
    assert 'value="churn-churn"' in page


def test_an_underscore_in_a_pattern_is_no_wildcard(tmp_path, new_backend):
    with running(tmp_path, api_keys="admin:key-of-a,predict/a_*:key-of-b", **new_backend()) as api:
        for name in "a_1", "ab1":
            created(Caller(api, "a").post(f"/models/{name}/train?wait=120", json=LOANS))
        assert Caller(api, "b").listed("/models", "name") == {"a_1"}


def test_the_highest_role_that_matches_counts():
    roles = Roles.parse("admin/churn-eu+predict+train/churn-*+predict/x")
    found = [roles.for_model(name) for name in ("churn-eu", "churn-", "churn", "x")]
    assert found == [Role.ADMIN, Role.TRAIN, Role.PREDICT, Role.PREDICT]
    assert Roles.parse(str(roles)) == roles
    assert Roles.parse("train/*") == Roles(Role.TRAIN)


@pytest.mark.parametrize("roles", ["train/", "train/Churn", "train/a?", "owner/a", "train+", "/a"])
def test_a_role_that_could_be_misread_stops_the_start(roles):
    with pytest.raises(ValidationError, match="as in predict/churn-"):
        Settings(api_keys=f"{roles}:secret")
