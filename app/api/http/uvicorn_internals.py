"""Everything that relies on uvicorn's internals, each under a test that fails if they change.

`Connection` relies on the HTTP protocol class: its parser callbacks, and its `cycle`, `flow` and
`transport`. `write_response` relies on the fields of the `cycle`.
`watch_stop_signals` and `configure_server` rely on the server installing its `handle_exit` with
`signal.signal` before start-up, and on its `should_exit` and `config`.
"""

import asyncio
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from types import FrameType

import httptools
from starlette.types import Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import Server

from app.api.http.problems import Problem
from app.config.limits import MB
from app.core.errors import ClassifydError
from app.settings import Settings

MAX_HEADER_BYTES = 64 << 10
SLOWEST_BYTES_PER_SECOND = 1 << 10
SPOOLED_BYTES = 2 * MB
"""The memory that a body takes if it is too long for a prediction, and so goes to disk."""
LINGER_SECONDS = 5
UVICORN_KEEP_ALIVE = 5


@dataclass
class ConnectionState:
    """What the connections of one server process share."""

    settings: Settings
    unfinished_bytes: int = 0


class Connection(HttpToolsProtocol):
    """HTTP/1.1 with bounds on a request's headers and time, and on all unfinished bodies together.

    It ignores an offer to upgrade.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._shared: ConnectionState = self.app_state["connections"]
        self._timer: asyncio.TimerHandle | None = None
        self._head_without_upgrade = b""
        self._is_refused = self._in_body = False
        self._body_bytes = self._counted_bytes = self._header_bytes = 0
        self._is_unfinished = True
        self._extend_deadline(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_tracking()
        super().connection_lost(exc)

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client may close its half of the connection, and still wait for the answer. It may
        also have gone, so a long request does not keep the connection."""
        if self._is_unfinished or self._is_refused or self.cycle.response_complete:
            self.transport.close()
        else:
            self.cycle.keep_alive = False
            self._timer = self.loop.call_later(LINGER_SECONDS, self.transport.close)
        return True

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        self._unset_keepalive_if_required()
        # A read that only continues the headers counts as headers. So do trailers and padding.
        self._header_bytes += len(data)
        self._is_unfinished = True
        self._parse(data)
        if self._is_unfinished and not self._is_refused:
            self._extend_deadline(len(data))
            self._check_sizes()

    def _parse(self, data: bytes) -> None:
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserError:
                return self._refuse(400, "invalid_request", "The request is not valid HTTP/1.1.")
            except httptools.HttpParserUpgrade as upgrade:
                # The parser skips the body of such a request, so it is parsed again without it.
                if not (head := self._head_without_upgrade):
                    return self._refuse(400, "invalid_request", "The service is no proxy.")
                self._head_without_upgrade, data = b"", head + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)

    def on_message_begin(self) -> None:
        self._is_unfinished = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if len(self.url) + sum(map(len, chain.from_iterable(self.headers))) > MAX_HEADER_BYTES:
            self._refuse_headers()
        elif self.parser.should_upgrade():
            self._head_without_upgrade = self._write_head_without_upgrade()
        elif not self._is_refused:
            self._in_body, self._header_bytes = True, 0
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._in_body:
            self._body_bytes, self._header_bytes = self._body_bytes + len(body), 0
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._in_body:
            self._in_body = self._is_unfinished = False
            self._body_bytes = self._header_bytes = 0
            if self._timer:
                self._stop_tracking()
            super().on_message_complete()

    def _write_head_without_upgrade(self) -> bytes:
        """Empty for CONNECT, which the parser also reports as an upgrade."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        head = b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(lines))
        return b"" if method == b"CONNECT" else head

    def _extend_deadline(self, size: int) -> None:
        """Each read earns the time that it would take on the slowest link, up to the timeout."""
        latest = self.loop.time() + self._shared.settings.request_timeout_seconds
        if self._timer is None:
            self._due = latest
            self._timer = self.loop.call_at(latest, self._check_deadline)
        else:
            self._due = min(latest, self._due + size / SLOWEST_BYTES_PER_SECOND)

    def _check_deadline(self) -> None:
        seconds = self._shared.settings.request_timeout_seconds
        if self.flow.read_paused or (self._in_body and self.cycle.waiting_for_100_continue):
            self._due = self.loop.time() + seconds  # The client is waiting for the server.
        if self.loop.time() < self._due - 0.01:
            self._timer = self.loop.call_at(self._due, self._check_deadline)
        elif self.scope is None:  # The client has sent nothing.
            self.transport.close()
        else:
            detail = (
                f"The request stalled for {seconds:g} seconds (CLASSIFYD_REQUEST_TIMEOUT_SECONDS). "
                "Send it again."
            )
            self._refuse(408, "request_timeout", detail)

    def _check_sizes(self) -> None:
        if self._header_bytes > 2 * MAX_HEADER_BYTES:  # Separators count here too.
            return self._refuse_headers()
        shared, held = self._shared, self._body_bytes
        if not self._in_body or self.cycle.response_complete:
            held = 0
        elif max(held, self._declared_length()) > shared.settings.max_predict_bytes:
            held = min(held, SPOOLED_BYTES)
        shared.unfinished_bytes += held - self._counted_bytes
        self._counted_bytes = held
        if held and shared.unfinished_bytes > max(held, shared.settings.max_unfinished_body_bytes):
            detail = (
                "Too many request bodies are arriving at once "
                "(CLASSIFYD_MAX_UNFINISHED_BODY_BYTES). Try again shortly."
            )
            self._refuse(503, "overloaded", detail)
        return None

    def _declared_length(self) -> int:
        return next((int(value) for name, value in self.headers if name == b"content-length"), 0)

    def _stop_tracking(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._shared.unfinished_bytes -= self._counted_bytes
        self._timer, self._counted_bytes = None, 0

    def _refuse_headers(self) -> None:
        detail = f"The URL and headers take more than {MAX_HEADER_BYTES:,} bytes. Send fewer."
        self._refuse(431, "limit_exceeded", detail)

    def _refuse(self, status: int, code: str, detail: str) -> None:
        """Answer at once. What the client still sends is discarded, so that it can read that."""
        if self._is_refused:
            return
        is_answered = self.cycle is not None and (
            self.cycle.response_started if self._in_body else not self.cycle.response_complete
        )
        self._is_refused, self._in_body = True, False
        self._stop_tracking()
        if self.cycle is not None:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        if self.transport.is_closing():
            return
        if not (is_answered or self.pipeline):
            self.transport.write(_raw_response(Problem.of(ClassifydError(code, detail), status)))
        self.flow.resume_reading()
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self._timer = self.loop.call_later(LINGER_SECONDS, self.transport.close)

    def shutdown(self) -> None:
        if self._is_refused:
            self.transport.close()
        else:
            super().shutdown()


def _raw_response(problem: Problem) -> bytes:
    response = problem.response()
    headers = [*response.raw_headers, (b"connection", b"close")]
    lines = b"".join(b"%s: %s\r\n" % header for header in headers)
    return b"HTTP/1.1 %d %s\r\n%s\r\n%s" % (
        problem.status,
        problem.title.encode(),
        lines,
        response.body,
    )


def write_response(send: Send, headers: list[tuple[bytes, bytes]], body: bytes) -> bool:
    """Write a whole 200 response at once, if `send` is uvicorn's and the case is plain.

    This takes one system call in place of two. It skips uvicorn's check of each header, so they
    must be valid.
    """
    cycle = getattr(send, "__self__", None)
    if type(cycle) is not RequestResponseCycle or not cycle.keep_alive or cycle.access_log:
        return False
    if cycle.disconnected or cycle.flow.write_paused:
        return False
    lines = b"\r\n".join(map(b": ".join, cycle.default_headers + headers))
    cycle.response_started = cycle.response_complete = True
    if not cycle.transport.is_closing():  # The client may have left while its batch waited.
        cycle.transport.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (lines, body))
    cycle.on_response()
    return True


def stop_with_parent() -> None:
    """Stop a process of `--workers` when its parent dies. It would otherwise keep the port."""
    server = _running_server()

    def watch(parent: multiprocessing.process.BaseProcess) -> None:
        parent.join()
        if server:
            server.config.timeout_lame_duck = 0  # A restarted server is waiting for the port.
        os.kill(os.getpid(), signal.SIGTERM)

    if parent := multiprocessing.parent_process():
        threading.Thread(target=watch, args=[parent], name="parent", daemon=True).start()


def _running_server() -> Server | None:
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return server if isinstance(server, Server) else None


def configure_server(settings: Settings) -> None:
    """Replace uvicorn's defaults, however it was started. Options that it was given are kept."""
    if (server := _running_server()) is None:
        return
    config = server.config
    if config.http in ("auto", "httptools"):
        config.http_protocol_class = Connection
    if config.timeout_keep_alive == UVICORN_KEEP_ALIVE:
        config.timeout_keep_alive = settings.keep_alive_seconds
    if config.timeout_graceful_shutdown is None:
        config.timeout_graceful_shutdown = math.ceil(settings.shutdown_seconds)
    # A lame duck goes on accepting connections, and closes each after its next response.
    config.timeout_lame_duck = config.timeout_lame_duck or math.ceil(settings.drain_seconds)


@dataclass(frozen=True)
class Shutdown:
    """The two stages of stopping."""

    draining: threading.Event = field(default_factory=threading.Event)
    """A stop signal has come. The server works as before, but says that it is not ready."""
    stopping: threading.Event = field(default_factory=threading.Event)
    """The time for draining is over, and the server is finishing its last requests."""


@contextmanager
def watch_stop_signals() -> Iterator[Shutdown]:
    """Follow uvicorn's shutdown from the moment it receives SIGINT or SIGTERM.

    ASGI announces a shutdown only after the last request has ended, which is too late for requests
    that are waiting for a job, and for supervisors that would claim one meanwhile. Without uvicorn
    the signals are left alone, since a program may catch Ctrl+C and go on.
    """
    shutdown = Shutdown()
    server = _running_server()
    if server is None or threading.current_thread() is not threading.main_thread():
        yield shutdown
        return
    loop = asyncio.get_running_loop()

    def begin() -> None:
        shutdown.draining.set()
        if seconds := server.config.timeout_lame_duck:
            loop.call_soon_threadsafe(loop.call_later, seconds, shutdown.stopping.set)
        else:
            shutdown.stopping.set()

    def on_signal(number: int, frame: FrameType | None) -> None:
        begin()
        server.handle_exit(number, frame)

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, on_signal))
        if server.should_exit:  # The signal came while the application was being imported.
            begin()
        yield shutdown
