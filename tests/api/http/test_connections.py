"""What a real server does with offers to upgrade, long headers and unfinished requests."""

import http.client
import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress

import pytest

from tests.servers import SERVE, Server, eventually, has_ended
from tests.service import ROWS, train

PATH = "/api/v1/models/loans/predict"
BODY = json.dumps(ROWS)
H2C = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    settings = {"request_timeout_seconds": 2, "max_unfinished_body_bytes": 3_000_000}
    with Server(tmp_path_factory.mktemp("strict"), **settings) as server:
        train(server.client, "loans")
        yield server


def connect(server):
    return socket.create_connection(("127.0.0.1", server.client.base_url.port), 60)


def head(length, more=""):
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    return f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\n{more}{framing}\r\n\r\n".encode()


def answer(link):
    with http.client.HTTPResponse(link) as response:
        response.begin()
        return response.status, json.loads(response.read())


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_to_upgrade_is_ignored_and_the_connection_stays_usable(strict, chunked):
    body = f"{len(BODY):x}\r\n{BODY}\r\n0\r\n\r\n" if chunked else BODY
    request = head(None if chunked else len(BODY), H2C) + body.encode()
    with connect(strict) as link:
        for cut in len(request), len(request) - len(body), 30:
            link.sendall(request[:cut])
            strict.client.get("/algorithms")  # So that the server reads the two parts apart.
            link.sendall(request[cut:])
            status, document = answer(link)
            assert (status, document["predictions"]) == (200, ["N", "Y"])


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_may_offer_http2(strict):
    command = ["curl", "-s", "--noproxy", "*", "--http2", "-d", BODY, strict.url + PATH]
    assert json.loads(subprocess.check_output(command))["predictions"] == ["N", "Y"]


@pytest.mark.parametrize(("size", "status"), [(60_000, 200), (70_000, 431), (20_000_000, 431)])
def test_headers_have_a_limit(strict, size, status):
    with connect(strict) as link:
        link.sendall(head(len(BODY), f"X-Note: {'a' * size}\r\n") + BODY.encode())
        assert answer(link)[0] == status


def test_headers_that_never_end_are_refused_before_their_deadline(strict):
    with connect(strict) as link:
        link.sendall(head(10, "a: b\r\n" * 30_000)[:-2])
        assert answer(link)[0] == 431


@pytest.mark.slow
def test_requests_that_stall_are_answered_and_a_silent_connection_is_closed(strict):
    with connect(strict) as in_head, connect(strict) as in_body, connect(strict) as silent:
        in_head.sendall(head(10)[:-5])
        in_body.sendall(head(10) + b"{")
        for link in in_head, in_body:
            status, problem = answer(link)
            assert (status, problem["code"]) == (408, "request_timeout")
        assert silent.recv(1) == b""


@pytest.mark.slow
def test_a_body_that_drips_is_cut_off(strict):
    with connect(strict) as link:
        link.sendall(head(1_000_000) + b" " * 500_000)
        link.settimeout(0.3)

        def is_answered():
            link.sendall(b" ")
            with suppress(TimeoutError):
                return link.recv(1, socket.MSG_PEEK)

        eventually(is_answered)
        assert answer(link)[0] == 408


@pytest.mark.slow
def test_unfinished_bodies_have_a_total(strict):
    with ExitStack() as stack:
        links = [stack.enter_context(connect(strict)) for _ in range(3)]
        for link in links:
            link.sendall(head(2_000_000) + b" " * 1_400_000)
        assert sorted(answer(link)[0] for link in links) == [408, 408, 503]
    padded = strict.client.post("/models/loans/predict", content=BODY + " " * 2_900_000)
    assert padded.status_code == 200


@pytest.mark.slow
def test_workers_end_when_their_parent_is_killed(tmp_path):
    with Server(tmp_path, (*SERVE, "--workers", "2")) as server:
        eventually(lambda: server.log.read_text().count("startup complete") == 2)
        children = server.process.children(recursive=True)
        server.process.kill()
        try:
            eventually(lambda: all(map(has_ended, children)))
        finally:
            for child in children:
                if not has_ended(child):
                    child.kill()
        with pytest.raises(ConnectionRefusedError):
            connect(server)
