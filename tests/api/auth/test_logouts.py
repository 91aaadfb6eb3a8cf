import hashlib
import hmac
import time

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select

from app.api.auth import logouts
from app.api.auth.keys import COOKIE, Caller, Session
from app.config.roles import Role, Roles
from app.core.errors import Unavailable
from app.storage import schema
from app.storage.database import Database
from tests.servers import eventually
from tests.service import ROOT, ROWS, refusal, running, services, train

PREDICT = "/api/v1/models/loans/predict"
KEY = {"authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, new_backend):
    folder, settings = tmp_path_factory.mktemp("replicas"), new_backend()
    with (
        running(folder, api_keys="admin:secret", **settings) as first,
        running(folder, api_keys="admin:secret", job_slots=0, **settings) as second,
    ):
        first.headers.update(KEY)
        train(first, "loans")
        yield first, second


def send(replica, path, cookie, **request):
    browser = TestClient(replica.app, base_url=ROOT, follow_redirects=False)
    return browser.post(path, headers={"cookie": f"{COOKIE}={cookie}"}, **request)


def log_in(replica, cookie=""):
    return send(replica, "/login", cookie, data={"key": "secret"}).cookies[COOKIE]


def status(replica, cookie):
    return send(replica, PREDICT, cookie, json=ROWS).status_code


@pytest.mark.slow
def test_logging_out_ends_that_session_alone_on_every_replica(replicas):
    first, second = replicas
    cookie, other = log_in(first), log_in(first)
    assert status(second, cookie) == 200
    assert [send(first, "/logout", cookie).status_code for _ in range(2)] == [303, 303]
    assert refusal(send(first, PREDICT, cookie, json=ROWS)) == (401, "key_required")
    eventually(lambda: status(second, cookie) == 401)
    assert (status(first, other), status(second, other)) == (200, 200)


def test_logging_in_again_ends_the_session_that_it_replaces(replicas):
    first = replicas[0]
    new = log_in(first, old := log_in(first))
    assert (status(first, old), status(first, new)) == (401, 200)


def test_a_cookie_of_the_first_release_is_refused(replicas):
    expiry, secret = str(int(time.time()) + 60), hashlib.sha256(b"secret").hexdigest()
    signature = hmac.digest(secret.encode(), expiry.encode(), "sha256").hex()
    assert status(replicas[0], f"{expiry}.{signature}") == 401


def test_in_an_outage_a_key_predicts_and_a_cookie_waits(replicas, monkeypatch):
    def down(*_):
        raise Unavailable("database_unavailable", "Down.")

    first = replicas[0]
    cookie = log_in(first)
    assert status(first, cookie) == 200
    with monkeypatch.context() as patch:
        patch.setattr(Database, "read", down)
        patch.setattr(Database, "write", down)
        patch.setattr(logouts, "STALE_SECONDS", 0)
        assert refusal(send(first, PREDICT, cookie, json=ROWS)) == (503, "database_unavailable")
        assert first.post("/models/loans/predict", json=ROWS).status_code == 200
        left = send(first, "/logout", log_in(first))
        assert (left.status_code, "a copy of its cookie" in left.text) == (503, True)
        assert "Max-Age=0" in left.headers["set-cookie"]
    eventually(lambda: status(first, cookie) == 200)


def test_a_replica_knows_earlier_logouts_from_its_first_request(replicas):
    first = replicas[0]
    send(first, "/logout", ended := log_in(first))
    settings = services(first).settings
    shared = {"database_url": settings.database_url, "storage_url": settings.storage_url}
    with running(settings.data_dir, api_keys="admin:secret", job_slots=0, **shared) as late:
        assert (status(late, ended), status(late, log_in(first))) == (401, 200)


def test_the_list_is_bounded_and_revives_no_session(database, monkeypatch):
    def session(actor, seconds_left):
        return Session(
            Caller(Role.ADMIN, Roles(Role.ADMIN), actor=actor),
            f"{actor}{seconds_left}",
            now + seconds_left,
        )

    monkeypatch.setattr(logouts, "MAX_PER_ACTOR", 3)
    now, ended = int(time.time()), logouts.Logouts(database)
    for each in [session("bo", -7_200), *(session("ana", left) for left in (10, 50, 20, 30, 60))]:
        ended.add(each)
    with database.read() as connection:
        kept = set(connection.scalars(select(schema.logouts.c.session)))
    assert kept == {"ana30", "ana50", "ana60"}
    lefts = range(10, 80, 10)
    assert [left for left in lefts if not ended.has_ended(session("ana", left))] == [40, 70]
    assert not ended.has_ended(session("bo", 10))
