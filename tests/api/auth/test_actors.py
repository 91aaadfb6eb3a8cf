import hashlib
import hmac
import time

import pytest

from app.api.auth.keys import Keyring
from app.config.roles import Role, Roles, parse_keys
from tests.service import ROOT, refusal, running, train


@pytest.mark.parametrize(
    ("entry", "key", "role", "name"),
    [
        ("admin:secret", "secret", Role.ADMIN, None),
        ("ana@example.com=train:secret", "secret", Role.TRAIN, "ana@example.com"),
        ("predict:c2VjcmV0==", "c2VjcmV0==", Role.PREDICT, None),
        ("predict:a=admin:b", "a=admin:b", Role.PREDICT, None),
        ("admin=predict:a=admin:b", "a=admin:b", Role.PREDICT, "admin"),
    ],
)
def test_a_key_may_have_a_name_and_may_hold_any_separator(entry, key, role, name):
    assert parse_keys(entry) == {key: (Roles(role), name)}


@pytest.mark.parametrize(
    "text",
    ["=admin:hush", "a b=admin:hush", "ana=hush", "hush=admin:hush", "hush=train:b,admin:hush"],
)
def test_a_bad_entry_is_refused_without_showing_the_key(text):
    with pytest.raises(ValueError, match="entry 1") as refused:
        parse_keys(text)
    assert "hush" not in str(refused.value)


def test_an_actor_cannot_sign_a_session():
    keyring = Keyring("admin:secret")
    caller, expiry = keyring.authenticate(b"secret"), str(int(time.time()) + 60)

    def signed_with(text):
        signature = hmac.digest(text.encode(), f"{expiry}.id".encode(), "sha256").hex()
        return keyring.read_session(f"{expiry}.id.{signature}")

    fingerprint = caller.actor.removeprefix("key:")
    assert signed_with(caller.id).caller == caller
    for guess in (caller.actor, fingerprint, hashlib.sha256(fingerprint.encode()).hexdigest()):
        assert signed_with(guess) is None
    assert fingerprint not in caller.id
    assert "secret" not in caller.actor


@pytest.mark.slow
def test_the_history_names_the_key_that_made_each_move(tmp_path):
    with running(tmp_path, api_keys="ana=train:first,admin:second") as client:
        alias = "/models/m/aliases/production"
        client.headers["authorization"] = "Bearer first"
        train(client, "m")
        client.put(alias, json={"version": 1})
        client.delete(alias, headers={"authorization": "Bearer second"})
        client.post(f"{alias}/rollback")
        actors = [move["actor"] for move in client.get(f"{alias}/history").json()["items"]]
    assert actors == ["ana", Keyring("admin:second").authenticate(b"second").actor, "ana"]


@pytest.mark.slow
def test_a_predict_key_reaches_only_its_own_jobs(tmp_path):
    keys = "train:trainer,ana=predict:owner,ana=predict:rotated,predict:other"
    with running(tmp_path, api_keys=keys) as client:
        client.headers["authorization"] = "Bearer trainer"
        train(client, "m")
        client.headers["authorization"] = "Bearer owner"
        files = {"file": ("layoffs.csv", "age,loan\n30,1\n")}
        job = client.post("/models/m/predict/file?wait=120", files=files).headers["x-job-id"]
        client.headers["authorization"] = "Bearer other"
        for method, tail in [("GET", ""), ("GET", "/result"), ("POST", "/cancel"), ("DELETE", "")]:
            assert refusal(client.request(method, f"/jobs/{job}{tail}")) == (404, "job_not_found")
        for key in "other", "owner", "rotated", "trainer":
            client.headers["authorization"] = f"Bearer {key}"
            for path in "/jobs", f"{ROOT}/console/jobs", f"{ROOT}/console/jobs/{job}":
                assert ("layoffs" in client.get(path).text) == (key != "other"), (key, path)
            assert client.get(f"/jobs/{job}/result").is_success == (key != "other")
