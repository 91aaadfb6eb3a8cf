"""Tokens, from a stand-in issuer that can misbehave. `tests/services` has a real one."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from pydantic import ValidationError

from app.api.auth import tokens
from app.settings import Settings
from tests.service import LOANS, ROOT, ROWS, refusal, running, train
from tests.stand_ins import KEYS, NEW_KEY, SECRET, Issuer, published, serving

ROLES = json.dumps({"apps": "predict", "ml": "train", "ops": "admin", "team": "admin/abs*"})
PREDICT = "/models/loans/predict"
BROWSER = {"accept": "text/html"}


@pytest.fixture(scope="module")
def shared_issuer():
    with serving(Issuer()) as issuer:
        yield issuer


def settings_for(issuer):
    return {"oidc_issuer": issuer.url, "oidc_audience": "console, classifyd", "oidc_roles": ROLES}


@pytest.fixture(scope="module")
def service(tmp_path_factory, shared_issuer):
    folder, settings = tmp_path_factory.mktemp("tokens"), settings_for(shared_issuer)
    with running(folder, api_keys="train:a.dotted.key", **settings) as client:
        client.headers["authorization"] = "Bearer a.dotted.key"
        train(client, "loans")
        del client.headers["authorization"]
        yield client


@pytest.fixture
def issuer(shared_issuer, service, monkeypatch):
    monkeypatch.setattr(tokens, "SECONDS_BETWEEN_FETCHES", 0)
    shared_issuer.reset()
    refresh(service)
    return shared_issuer


def refresh(client):
    client.app.state.lifecycle.tokens.fetch_keys()


def status(client, headers):
    return client.post(PREDICT, json=ROWS, headers=headers).status_code


@pytest.mark.parametrize("algorithm", KEYS)
def test_a_signed_token_predicts(service, issuer, algorithm):
    answer = service.post(PREDICT, json=ROWS, headers=issuer.bearer(algorithm))
    assert answer.json()["predictions"] == ["N", "Y"]


def test_the_subject_is_the_actor_and_a_renewed_token_keeps_its_idempotency_keys(service, issuer):
    def version(**claims):
        headers = issuer.bearer(**claims) | {"idempotency-key": "once"}
        answer = service.post("/models/own/train?wait=120", json=LOANS, headers=headers).json()
        return answer["version"], answer["created_by"]

    trained = [version(), version(jti="renewed"), version(sub="auth0|ben")]
    assert trained == [(1, "ana"), (1, "ana"), (2, "auth0|ben")]


@pytest.mark.parametrize(
    ("claims", "statuses"),
    [
        ({"groups": ["apps"]}, [200, 403, 403]),
        ({"groups": "ml"}, [200, 200, 403]),
        ({"groups": ["apps"], "roles": ["ops", {"odd": 1}]}, [200, 200, 404]),
        ({"groups": ["apps", "team"]}, [200, 200, 404]),
        ({"groups": "html", "roles": ["admin"]}, [403, 403, 403]),
        ({"groups": None, "scope": "ops"}, [403, 403, 403]),
    ],
)
def test_the_role_is_the_highest_that_the_claims_map_to(service, issuer, claims, statuses):
    calls = [("GET", "/models"), ("GET", "/datasets"), ("DELETE", "/models/absent")]
    headers = issuer.bearer(**claims)
    assert [service.request(*call, headers=headers).status_code for call in calls] == statuses


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"exp": 1_700_000_000}, "expired"),
        ({"exp": None}, "exp"),
        ({"exp": "never"}, "expired"),
        ({"exp": float("nan")}, "expired"),
        ({"nbf": 4_000_000_000}, "not yet valid"),
        ({"aud": "another-service"}, "audience"),
        ({"aud": None}, "aud"),
        ({"iss": "https://other.example"}, "issuer"),
        ({"iss": None}, "issuer"),
        ({"sub": None}, "sub"),
        ({"sub": 7}, "Subject"),
        ({"sub": "a\0b"}, "subject"),
        ({"algorithm": "none"}, "algorithm"),
        ({"algorithm": "HS256", "key": SECRET}, "algorithm"),
        ({"algorithm": "ES256", "key": NEW_KEY}, "signed"),
        ({"algorithm": "ES256", "key": NEW_KEY, "kid": "enc"}, "signed"),
        ({"algorithm": "ES256", "kid": "RS256"}, "signed"),
    ],
)
@pytest.mark.parametrize("path", [PREDICT, "/models/loans/train"])
def test_a_bad_token_is_refused_with_the_cause(service, issuer, path, changes, cause):
    response = service.post(path, json=ROWS, headers=issuer.bearer(**changes))
    assert refusal(response) == (401, "invalid_token")
    assert cause in response.json()["detail"]


@pytest.mark.parametrize("text", [b"..", b"a.b.c", b"\xff.\xff.\xff", b"W10.W10.", b"e30.e30."])
def test_text_that_is_no_token_is_refused(service, text):
    response = service.get("/models", headers={b"authorization": b"Bearer " + text})
    assert refusal(response) == (401, "invalid_token")


def test_a_token_for_some_models_is_kept_to_them_when_it_is_remembered_too(service, issuer):
    headers = issuer.bearer(groups=["team"])
    for _ in range(2):
        assert refusal(service.post(PREDICT, json=ROWS, headers=headers)) == (403, "role_too_low")
    assert service.get("/models", headers=headers).json()["items"] == []


def test_the_issuers_clock_may_be_a_little_ahead(service, issuer):
    soon = int(time.time()) + 20
    assert status(service, issuer.bearer(iat=soon, nbf=soon, aud=["other", "console"])) == 200


def test_a_token_is_verified_once_and_still_expires(service, issuer, monkeypatch):
    headers = issuer.bearer()
    assert status(service, headers) == 200
    with monkeypatch.context() as patch:
        patch.delattr(jwt, "decode_complete")
        assert status(service, headers) == 200
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    assert status(service, headers) == 401


@pytest.mark.parametrize("kid", ["new", "ES256"])
def test_a_new_key_works_at_once_and_a_withdrawn_one_ends_its_tokens(service, issuer, kid):
    old = issuer.bearer("ES256")
    assert status(service, old) == 200
    issuer.keys = [published("ES256", NEW_KEY, kid=kid)]
    assert status(service, issuer.bearer("ES256", NEW_KEY, kid)) == 200
    assert status(service, old) == 401


@pytest.mark.parametrize(
    "fault",
    [{"is_up": False}, {"keys": []}, {"keys": "text"}, {"keys": None}, {"metadata": []}],
)
def test_the_keys_outlast_an_outage_of_the_issuer(service, issuer, fault, caplog):
    vars(issuer).update(fault)
    refresh(service)
    assert "cannot be fetched" in caplog.text
    assert status(service, issuer.bearer(jti="not seen before")) == 200
    assert status(service, issuer.bearer("ES256", NEW_KEY, "new")) == 401


def test_made_up_tokens_share_their_fetches(service, issuer, monkeypatch):
    monkeypatch.setattr(tokens, "SECONDS_BETWEEN_FETCHES", 0.5)
    made_up = [issuer.bearer(kid=f"made-up-{number}") for number in range(30)]
    with ThreadPoolExecutor(30) as pool:
        assert set(pool.map(lambda headers: status(service, headers), made_up)) == {401}
    assert issuer.fetches < 10


def test_a_server_starts_while_its_issuer_is_down(tmp_path, issuer, caplog):
    issuer.metadata["issuer"] = "https://its.real.name"
    with running(tmp_path, job_slots=0, **settings_for(issuer)) as client:
        assert refusal(client.get("/models")) == (401, "key_required")
        response = client.get("/models", headers=issuer.bearer())
        assert refusal(response) == (503, "issuer_unavailable")
        assert "calls itself 'https://its.real.name'" in caplog.text
        issuer.reset()
        assert client.get("/models", headers=issuer.bearer()).status_code == 200
        assert "Your API key" not in client.get(f"{ROOT}/", headers=BROWSER).text


def test_a_page_names_the_subject_or_says_what_is_wrong_with_the_token(service, issuer):
    def page(**claims):
        response = service.get(f"{ROOT}/", headers=issuer.bearer(**claims) | BROWSER)
        return response.status_code, response.text

    code, text = page(sub="<ana>")
    assert (code, "&lt;ana&gt;: train" in text, "Log out" in text) == (200, True, False)
    code, text = page(exp=1)
    assert (code, "It has expired" in text) == (401, True)
    code, text = page(groups=[])
    assert (code, "CLASSIFYD_OIDC_ROLES" in text) == (403, True)


@pytest.mark.parametrize(
    "changes",
    [
        {"oidc_issuer": "http://login.example"},
        {"oidc_issuer": "login.example"},
        {"oidc_issuer": ""},
        {"oidc_audience": ""},
        {"oidc_roles": ""},
        {"oidc_roles": "ml=admin"},
        {"oidc_roles": '{"ml": "root"}'},
    ],
)
def test_unsafe_or_incomplete_settings_are_refused(changes):
    whole = {"oidc_issuer": "https://login.example", "oidc_audience": "a", "oidc_roles": ROLES}
    Settings(**whole)
    with pytest.raises(ValidationError):
        Settings(**{name: value for name, value in (whole | changes).items() if value})
