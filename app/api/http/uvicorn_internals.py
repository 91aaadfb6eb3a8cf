"""Everything that relies on uvicorn's internals, each under a test that fails if they change.

`Connection` relies on the HTTP protocol class writing through its `transport` attribute.
`watch_stop_signals` relies on the server installing its handlers with `signal.signal` before
start-up.
"""

import asyncio
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_BUFFERED_BYTES = 16 << 10


class Connection(HttpToolsProtocol):
    """An HTTP/1.1 connection that sends a small response's headers and body in one system call."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _BufferedTransport(transport, self.loop))


class _BufferedTransport:
    """Buffers small writes until the next iteration of the event loop.

    Large writes go straight to the transport, so that flow control still applies to them.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._buffer = transport, loop, b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if len(self._buffer) + len(data) > MAX_BUFFERED_BYTES:
            self._flush()
            self._transport.write(data)
            return
        if not self._buffer:
            self._loop.call_soon(self._flush)
        self._buffer += data

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        data, self._buffer = self._buffer, b""
        if data and not self.is_closing():
            self._transport.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


@contextmanager
def watch_stop_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT or SIGTERM sets before the server's own handler runs.

    ASGI announces a shutdown only after the last request has ended, which is too late for requests
    that are waiting for a job.
    """
    stopping = threading.Event()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    chained = {number: handler for number, handler in handlers.items() if callable(handler)}

    def on_signal(number: int, frame: FrameType | None) -> None:
        stopping.set()
        chained[signal.Signals(number)](number, frame)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number, handler in chained.items():
                signal.signal(number, on_signal)
                stack.callback(signal.signal, number, handler)
        yield stopping
