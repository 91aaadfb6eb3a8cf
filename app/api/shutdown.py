"""Learning that the server was asked to stop, which ASGI tells only after the last request."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """The event is set by a signal, which then goes on to the server's own handler."""
    asked = threading.Event()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    chained = {number: handler for number, handler in handlers.items() if callable(handler)}

    def notice(number: int, frame: FrameType | None) -> None:
        asked.set()
        chained[signal.Signals(number)](number, frame)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number, handler in chained.items():
                signal.signal(number, notice)
                stack.callback(signal.signal, number, handler)
        yield asked
