"""What the service assumes of uvicorn's internals. A failure here may mean that they changed."""

import asyncio
import json
import re
import signal
import socket
import sys
import time
from contextlib import asynccontextmanager, closing
from http.client import HTTPConnection
from unittest.mock import Mock

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from uvicorn.server import ServerState

from app.api.http.uvicorn_internals import (
    Connection,
    ConnectionState,
    configure_server,
    watch_stop_signals,
    write_response,
)
from app.settings import Settings
from tests.servers import SERVE, Server, eventually
from tests.service import ROWS, refusal, train


async def writes_of(app):
    """What a connection writes to its transport in answer to one request."""
    transport = Mock(asyncio.Transport)
    transport.is_closing.return_value = False
    transport.get_extra_info.return_value = None
    config, state = uvicorn.Config(app, log_config=None, access_log=False), ServerState()
    state.default_headers = [(b"date", b"today")]
    connection = Connection(
        config=config, server_state=state, app_state={"connections": ConnectionState(Settings())}
    )
    connection.connection_made(transport)
    connection.data_received(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    await asyncio.gather(*state.tasks)
    connection.connection_lost(None)
    return [call.args[0] for call in transport.write.call_args_list]


def test_a_response_written_at_once_is_the_one_that_uvicorn_writes():
    response = Response(b"answer")

    async def at_once(scope, receive, send):
        assert write_response(send, response.raw_headers, response.body)

    ours, theirs = (asyncio.run(writes_of(app)) for app in (at_once, response))
    assert ours == [b"".join(theirs)]


@pytest.mark.parametrize("early", [False, True], ids=["while watched", "during start-up"])
def test_a_stop_signal_reaches_both_the_application_and_uvicorn(early):
    seen = []

    @asynccontextmanager
    async def lifespan(_):
        if early:
            signal.raise_signal(signal.SIGTERM)
        with watch_stop_signals() as shutdown:
            if not early:
                assert not shutdown.stopping.is_set()
                signal.raise_signal(signal.SIGTERM)
            seen.extend([shutdown.stopping.is_set(), server.should_exit])
            server.should_exit = True  # Ends the test even if the signal was lost.
            yield

    app = Starlette(lifespan=lifespan)
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port=0, log_config=None))
    # uvicorn raises the signal again as it exits, which must not end this process.
    original = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        asyncio.run(server.serve())
    finally:
        signal.signal(signal.SIGTERM, original)
    assert seen == [True, True]


def test_without_uvicorn_a_caught_interrupt_stops_nothing():
    original = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with watch_stop_signals() as shutdown, pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, original)
    assert not shutdown.draining.is_set()


@pytest.mark.parametrize("connection", ["close", "keep-alive"])
def test_a_client_that_closes_its_half_of_the_connection_is_answered(server, name, connection):
    train(server.client, name)
    url = server.client.base_url
    for rows in (1, 1, 5000):
        body = json.dumps({"rows": [{"age": 21, "loan": 2000}] * rows})
        head = f"POST /api/v1/models/{name}/predict HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Connection: {connection}\r\n"
        with socket.create_connection((url.host, url.port), 60) as link:
            link.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            link.shutdown(socket.SHUT_WR)
            with link.makefile("rb") as stream:
                answer = stream.read().partition(b"\r\n\r\n")[2]
        assert json.loads(answer)["predictions"] == ["N"] * rows


def test_small_and_large_answers_arrive_whole_and_in_order_before_a_close(server, name):
    def request(rows, connection):
        body = json.dumps({"rows": [[21, 2000]] * rows})
        head = f"POST /api/v1/models/{name}/predict HTTP/1.1\r\nHost: localhost\r\n"
        return f"{head}Connection: {connection}\r\nContent-Length: {len(body)}\r\n\r\n{body}"

    train(server.client, name)
    sizes, url = [1, 2000, 2, 3], server.client.base_url
    pipelined = "".join(map(request, sizes, ["keep-alive"] * 3 + ["close"]))
    with socket.create_connection((url.host, url.port), 60) as link, link.makefile("rb") as stream:
        link.sendall(pipelined.encode())
        bodies = re.split(rb"(?s)HTTP/1.1 200 OK.*?\r\n\r\n", stream.read())[1:]
    assert [len(json.loads(body)["predictions"]) for body in bodies] == sizes


@pytest.mark.parametrize(
    ("option", "ours"),
    [("timeout_keep_alive", 75), ("timeout_graceful_shutdown", 25), ("timeout_lame_duck", 4)],
)
def test_the_settings_replace_only_uvicorns_defaults(option, ours):
    for options, expected in [({}, ours), ({option: 9}, 9)]:
        server = uvicorn.Server(uvicorn.Config(Response(), log_config=None, **options))
        with server.capture_signals():
            configure_server(Settings(drain_seconds=4))
        assert getattr(server.config, option) == expected


either_command = pytest.mark.parametrize(
    "command",
    [(*SERVE, "--workers", "2"), (sys.executable, "-m", "uvicorn", "app.main:app", "--port", "0")],
    ids=["classifyd", "uvicorn"],
)


@pytest.mark.slow
@either_command
def test_either_command_has_the_limits_on_connections(tmp_path, command):
    with Server(tmp_path, command, request_timeout_seconds=1) as server:
        address = server.url.removeprefix("http://")
        with closing(HTTPConnection(address, timeout=60)) as idle:
            idle.request("GET", "/health/live")
            assert idle.getresponse().read() == b'{"status":"ok"}'

            padded = server.client.get("/models", headers={"x-padding": "a" * 70_000})
            assert refusal(padded) == (431, "limit_exceeded")
            with closing(HTTPConnection(address, timeout=60)) as stalled:
                stalled.request("POST", "/api/v1/models/m/train", headers={"Content-Length": 9})
                assert stalled.getresponse().status == 408

            time.sleep(5)  # With the second above, longer than uvicorn keeps an idle connection.
            idle.request("GET", "/health/live")
            assert idle.getresponse().status == 200


@pytest.mark.slow
@either_command
def test_a_draining_server_is_not_ready_and_still_does_its_work(tmp_path, command):
    with Server(tmp_path, command, drain_seconds=8) as server:
        train(server.client, "m")
        server.process.send_signal(signal.SIGTERM)
        workers = 2 if "--workers" in command else 1
        eventually(lambda: server.log.read_text().count("Lame duck") == workers)
        client = server.client
        assert refusal(client.get(f"{server.url}/health/ready")) == (503, "shutting_down")
        assert client.get(f"{server.url}/v2/health/ready").status_code == 503
        assert client.get(f"{server.url}/health/live").status_code == 200
        answer = client.post("/models/m/predict", json=ROWS)
        assert answer.json()["predictions"] == ["N", "Y"]
        assert answer.headers["connection"] == "close"  # So that a pool moves to another replica.
        assert train(client, "m")["version"] == 2
        server.process.wait(60)
