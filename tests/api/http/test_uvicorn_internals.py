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
    set_keep_alive,
    watch_stop_signals,
    write_response,
)
from app.settings import Settings
from tests.servers import SERVE, Server
from tests.service import train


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
        with watch_stop_signals() as stopping:
            if not early:
                assert not stopping.is_set()
                signal.raise_signal(signal.SIGTERM)
            seen.extend([stopping.is_set(), server.should_exit])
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
        with watch_stop_signals() as stopping, pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, original)
    assert not stopping.is_set()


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


@pytest.mark.parametrize(("options", "seconds"), [({}, 75), ({"timeout_keep_alive": 9}, 9)])
def test_the_keep_alive_replaces_only_uvicorns_default(options, seconds):
    server = uvicorn.Server(uvicorn.Config(Response(), log_config=None, **options))
    with server.capture_signals():
        set_keep_alive(Settings().keep_alive_seconds)
    assert server.config.timeout_keep_alive == seconds


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [(*SERVE, "--workers", "2"), (sys.executable, "-m", "uvicorn", "app.main:app", "--port", "0")],
    ids=["classifyd", "uvicorn"],
)
def test_an_idle_connection_outlasts_uvicorns_five_seconds(tmp_path, command):
    with (
        Server(tmp_path, command) as server,
        closing(HTTPConnection(server.url.removeprefix("http://"))) as connection,
    ):
        for pause in 6, 0:
            connection.request("GET", "/health/live")
            assert connection.getresponse().read() == b'{"status":"ok"}'
            time.sleep(pause)
