import logging
import re
import time

import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from app.api.auth import keys
from app.api.auth.permissions import ROLES
from app.main import create_app
from app.settings import Settings
from tests.service import LOANS, ROOT, ROWS, refusal, running, train

KEYS = {"predict": "key-of-p", "train": "key-of-t", "admin": "key:of:a"}
API_KEYS = ",".join(f"{role}:{key}" for role, key in KEYS.items()) + ", train:key-of-u"
LADDER = [None, *KEYS]
OPEN = r"/|/console(/|/models)?|(/v2)?/health/.*|/docs|/openapi.json|/log(in|out)"
OPEN += "|/static/.*"
TABLE = {"file": ("loans.csv", b"age,loan\n21,2000\n30,18000\n")}
BROWSER = {"accept": "text/html"}

ROUTES = [
    (method, route.path)
    for route in iter_route_contexts(create_app(Settings()).routes)
    for method in sorted(route.methods or ["GET"])
]


def bearer(role):
    return {"authorization": f"Bearer {KEYS.get(role, role)}"} if role else {}


def least_role(method, path):
    """The manual's rules, told by method and path and not by the service's own table."""
    if re.fullmatch(OPEN, path):
        return None
    if method == "DELETE":
        return "predict" if "/jobs/" in path else "admin"
    if method != "GET" and path.endswith(("/monitoring", "/monitoring/test", "/schedule")):
        return "admin"
    if path.endswith(("/export", "/parameters", "/consequences")):
        return "train"
    if re.search(r"/(datasets|connections|monitor|predictions|schedule)", path):
        return "train"
    predicts = re.search(r"([/:]predict|/predict/file|/project|/infer|/cancel)$", path)
    return "predict" if method == "GET" or predicts else "train"


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with running(tmp_path_factory.mktemp("keyed"), api_keys=API_KEYS) as client:
        client.headers.update(bearer("train"))
        train(client, "loans", algorithm="knn", params={"k": 1})
        del client.headers["authorization"]
        yield client


@pytest.fixture
def browser(keyed):
    return TestClient(keyed.app, base_url=ROOT, follow_redirects=False)


def test_every_route_has_a_role(keyed):
    assert {route.name for route in iter_route_contexts(keyed.app.routes)} - ROLES.keys() == set()


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_a_route_admits_its_role_and_those_above_only(browser, method, path):
    address = re.sub(r"\{\w+\}", "absent", path)
    if path.startswith("/static/"):
        address += "/favicon.png"
    rung = LADDER.index(least_role(method, path))
    for position, role in enumerate(LADDER):
        form = {"key": KEYS["predict"]}
        status = browser.request(method, address, headers=bearer(role), data=form).status_code
        if position < rung:
            assert status == (403 if role else 401), role
        else:
            assert status not in (401, 403, 500), role


@pytest.mark.parametrize("api_keys", ["", API_KEYS])
def test_a_route_with_no_role_is_closed_to_all(tmp_path, api_keys):
    app = create_app(Settings(data_dir=tmp_path, api_keys=api_keys))
    app.add_api_route("/new", lambda: "secret", name="new")
    app.mount("/mounted", create_app(Settings(data_dir=tmp_path)))
    for path in ("/new", "/mounted/docs"):
        assert refusal(TestClient(app).get(path, headers=bearer("admin"))) == (403, "route_closed")


@pytest.mark.parametrize(
    ("header", "code"),
    [
        (b"Bearer wrong", "unknown_key"),
        (b"Bearer", "unknown_key"),
        (b"Bearer \xff", "unknown_key"),
        (b"Bearer admin:key:of:a", "unknown_key"),
        (b"Basic key:of:a", "key_required"),
    ],
)
def test_a_wrong_key_is_refused(keyed, header, code):
    response = keyed.post("/models/loans/predict", json=ROWS, headers={b"authorization": header})
    assert refusal(response) == (401, code)
    assert response.headers["www-authenticate"] == "Bearer"


def test_with_a_key_any_machine_is_answered(keyed):
    remote = TestClient(keyed.app, base_url="http://ml.example", client=("192.0.2.7", 1))
    assert remote.get("/api/v1/models", headers=bearer("predict")).status_code == 200


def test_keys_hold_even_if_a_gateway_is_declared(tmp_path):
    app = create_app(Settings(data_dir=tmp_path, api_keys=API_KEYS, no_auth=True))
    assert refusal(TestClient(app).get("/api/v1/models")) == (401, "key_required")


@pytest.mark.parametrize(
    ("path", "key"),
    [("/api/v1/models/loans/predict", "rows"), ("/v1/models/loans:predict", "instances")],
)
@pytest.mark.parametrize("row", [[21, 2000], {"age": 21, "loan": 2000}])
def test_neighbours_need_the_train_role(browser, path, key, row):
    body = {key: [row], "include": ["neighbors"]}
    assert browser.post(path, json=body, headers=bearer("train")).json()["neighbors"]
    assert browser.post(path, json=body, headers=bearer("predict")).status_code == 403


def test_an_idempotency_key_belongs_to_its_caller(keyed):
    def job(key):
        headers = bearer(key) | {"idempotency-key": "same"}
        version = keyed.post("/models/twice/train?wait=120", json=LOANS, headers=headers).json()
        return version["version"]

    assert [job("key-of-t"), job("key-of-u"), job("key-of-t")] == [1, 2, 1]


def test_a_job_is_visible_to_the_role_that_could_create_it(keyed):
    low, high, score = bearer("predict"), bearer("train"), "/models/loans/predict/file"
    stored = {"dataset": keyed.post("/datasets", files=TABLE, headers=high).json()["id"]}
    assert refusal(keyed.post(score, data=stored, headers=low)) == (403, "role_too_low")
    assert keyed.post(score, data=stored, headers=high).status_code == 200
    assert keyed.post(score, files=TABLE, headers=low).status_code == 200
    keyed.delete(f"/datasets/{stored['dataset']}", headers=bearer("admin")).raise_for_status()

    own, *others = keyed.get("/jobs", headers=high).json()["items"]
    assert {job["kind"] for job in others} >= {"train", "ingest", "score"}
    assert keyed.get("/jobs", headers=low).json()["items"] == [own]
    assert keyed.get("/jobs?state=failed", headers=low).json()["items"] == []
    assert keyed.get(f"/jobs/{own['id']}/result", headers=low).status_code == 200
    for job in others:
        for method, tail in (("GET", ""), ("GET", "/result"), ("POST", "/cancel")):
            response = keyed.request(method, f"/jobs/{job['id']}{tail}", headers=low)
            assert refusal(response) == (403, "role_too_low")


def test_the_document_says_which_role_each_operation_needs(browser):
    paths = browser.get("/openapi.json").json()["paths"]
    assert paths["/api/v1/models/{name}"]["delete"]["security"] == [{"key": ["admin"]}]
    assert "security" not in paths["/health/live"]["get"]


@pytest.mark.parametrize("probe", ["/health/live", "/health/ready"])
def test_a_probe_may_ask_for_the_head_alone(browser, probe):
    assert browser.head(probe).status_code == 200


def test_a_browser_exchanges_its_key_for_a_cookie(browser):
    page = "/api/v1/models/loans/docs?version=1"
    form = browser.get(page, headers=BROWSER)
    assert (form.status_code, f'value="{page}"' in form.text) == (401, True)
    entered = browser.post("/login", data={"key": KEYS["predict"], "next": page})
    assert (entered.status_code, entered.headers["location"]) == (303, page)
    cookie = entered.headers["set-cookie"]
    assert {"httponly", "samesite=strict"} <= set(cookie.lower().split("; "))
    assert KEYS["predict"] not in cookie
    assert browser.get(page, headers=BROWSER).status_code == 200
    assert refusal(browser.delete("/api/v1/models/loans")) == (403, "role_too_low")
    elsewhere = browser.post("/api/v1/models/loans/predict", headers={"origin": "http://a.example"})
    assert refusal(elsewhere) == (403, "cross_site_request")
    browser.post("/logout")
    assert browser.get(page).status_code == 401


def test_a_session_holds_on_any_replica_until_it_expires_or_its_key_goes(monkeypatch):
    keyring = keys.Keyring(API_KEYS)
    caller = keyring.authenticate(b"key-of-t")
    session = keyring.create_session(caller)
    assert keys.Keyring("train:key-of-t").read_session(session).caller == caller
    assert keys.Keyring("train:key-of-u").read_session(session) is None
    assert [keyring.read_session(text) for text in (f"9{session}", session[:-1], "é.é.é", "")] == [
        None
    ] * 4
    later = time.time() + keys.SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert keyring.read_session(session) is None


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookie_is_secure_under_https(browser, scheme):
    response = browser.post(f"{scheme}://testserver/login", data={"key": KEYS["train"]})
    assert ("; Secure" in response.headers["set-cookie"]) == (scheme == "https")


def test_the_cookie_is_secure_behind_a_proxy_that_hides_its_tls(browser):
    form, headers = {"key": KEYS["train"]}, {"origin": "https://testserver"}
    assert "; Secure" in browser.post("/login", data=form, headers=headers).headers["set-cookie"]


@pytest.mark.parametrize("target", ["//a.example", "/\\a.example", "http://a.example", "/\t/a"])
def test_logging_in_leads_to_no_other_site(browser, target):
    response = browser.post("/login", data={"key": KEYS["train"], "next": target})
    assert response.headers["location"] == "/"


def test_a_failed_login_shows_the_form_again_with_its_text_escaped(browser):
    response = browser.post("/login", data={"key": "wrong", "next": '/"><script>'})
    assert (response.status_code, "set-cookie" in response.headers) == (401, False)
    assert "<script>" not in response.text
    assert 'role="alert">That key is not known' in response.text
    assert 'role="alert"' not in browser.get("/login").text
    assert refusal(browser.post("/login", content=b"k" * 20_000)) == (413, "limit_exceeded")


def test_the_log_holds_no_key_and_no_value(browser, caplog):
    caplog.set_level(logging.DEBUG, "app")
    for row in ([21, 987654], [21, "987654"]):
        for key in ("key-of-p", "key-of-nobody"):
            browser.post("/api/v1/models/loans/predict", json={"rows": [row]}, headers=bearer(key))
    browser.get("/key-of-p?loan=987654", headers=bearer("predict"))
    browser.post("/login", data={"key": "key-of-p"})
    records = [record for record in caplog.records if record.name.startswith("app")]
    assert [record.fields["status"] for record in records] == [200, 401, 422, 401, 404, 303]
    assert not re.search("key-of|987654", str([(r.getMessage(), r.fields) for r in records]))
