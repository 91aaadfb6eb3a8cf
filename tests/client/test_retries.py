"""Faults are put between the client and a real server."""

import time
from types import SimpleNamespace

import httpx
import pytest

from classifyd import Problem, session
from tests.uploads import PENGUINS


@pytest.fixture
def link(monkeypatch):
    """Each of its `faults` takes the place of one POST. Pauses are noted, and cut short."""
    link = SimpleNamespace(faults=[], posts=[], pauses=[])
    forward = httpx.HTTPTransport.handle_request

    def handle(transport, request):
        if request.method == "POST":
            link.posts.append(request)
            if link.faults:
                return link.faults.pop(0)(lambda: forward(transport, request))
        return forward(transport, request)

    def sleep(seconds):
        link.pauses.append(seconds)
        time.sleep(0.01)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
    monkeypatch.setattr(session, "time", SimpleNamespace(sleep=sleep))
    return link


def lose_the_answer(send):
    send().close()
    raise httpx.ReadError("The connection was reset")


def overloaded(_):
    problem = {"status": 503, "code": "overloaded", "detail": "Try later."}
    headers = {"Retry-After": "7", "Content-Type": "application/problem+json"}
    return httpx.Response(503, headers=headers, json=problem)


def test_a_training_whose_answer_is_lost_makes_one_version(api, name, link):
    link.faults += [lose_the_answer, overloaded]
    api.train(name, PENGUINS, target="species", algorithm="lda", validation=None)
    keys = [request.headers["idempotency-key"] for request in link.posts]
    assert keys == keys[:1] * 3
    assert link.pauses[:2] == [0.25, 7]
    assert [version.version for version in api.versions(name)] == [1]


def test_the_last_refusal_is_raised(api, link):
    link.faults += [overloaded] * 5
    with pytest.raises(Problem, match="overloaded: Try later"):
        api.predict("m", [{"x": 1}])
    assert link.pauses == [7, 7, 7]


def test_a_job_that_is_lost_from_sight_is_named(server, api, name, link, monkeypatch):
    def refuse(*_):
        raise httpx.ConnectError("Connection refused")

    def accept_and_go_down(send):
        response = send()
        patch.setattr(httpx.HTTPTransport, "handle_request", refuse)
        return response

    link.faults.append(accept_and_go_down)
    with monkeypatch.context() as patch, pytest.raises(Problem, match="no_answer") as raised:
        api.train(name, PENGUINS, target="species", algorithm="lda", validation=None)
    (job,) = server.client.get(f"/jobs?model={name}").json()["items"]
    assert f"The job {job['id']} was accepted" in raised.value.detail


def test_a_rollback_is_not_repeated(api, name, link):
    link.faults.append(lose_the_answer)
    with pytest.raises(Problem, match="no_answer"):
        api.rollback(name)
    assert len(link.posts) == 1


def test_a_connection_that_a_proxy_may_be_about_to_close_is_not_used(api, monkeypatch):
    forward, connections = httpx.HTTPTransport.handle_request, []

    def handle(transport, request):
        response = forward(transport, request)
        connections.append(response.extensions["network_stream"])
        return response

    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
    monkeypatch.setattr("httpcore._sync.http11.time", clock)
    now = 0
    api.models()
    now += 4.5
    api.models()
    assert connections[0] is not connections[-1]
