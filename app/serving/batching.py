"""Run small predictions that arrive together step by step: parse them all, then answer them all.

One request runs through more code than the processor's caches hold, so each step is much quicker
when it has just run for another request. Rows are never joined, so the answers are the same.
"""

from asyncio import AbstractEventLoop, Future, get_running_loop
from typing import Any

from app.serving.protocols.call import Call, Protocol, Reply

MAX_BODY_BYTES = 8 << 10
"""A longer body spends its time on its rows, and gains nothing."""
ENOUGH_REQUESTS = 32
"""A batch of this size waits for no more."""

_Waiting = tuple[Future[Reply], Protocol[Any], Call]


class RequestBatcher:
    """Waits no set time: a batch runs once a turn of the event loop has added nothing to it."""

    def __init__(self) -> None:
        # In-process clients may each run a loop of their own.
        self._waiting: dict[AbstractEventLoop, list[_Waiting]] = {}

    def submit(self, protocol: Protocol[Any], call: Call) -> Future[Reply]:
        loop = get_running_loop()
        future: Future[Reply] = loop.create_future()
        if (waiting := self._waiting.get(loop)) is None:
            waiting = self._waiting[loop] = []
            loop.call_soon(self._run_when_complete, loop, 1)
        waiting.append((future, protocol, call))
        return future

    def _run_when_complete(self, loop: AbstractEventLoop, seen: int) -> None:
        if seen < (count := len(self._waiting[loop])) < ENOUGH_REQUESTS:
            loop.call_soon(self._run_when_complete, loop, count)
        else:
            _run([each for each in self._waiting.pop(loop) if not each[0].cancelled()])


def _run(batch: list[_Waiting]) -> None:
    """An error fails only its own request."""
    parsed = []
    for future, protocol, call in batch:
        try:
            parsed.append((future, protocol, call, protocol.read(call)))
        except Exception as error:
            future.set_exception(error)
    for future, protocol, call, request in parsed:
        try:
            future.set_result(protocol.reply(call, *request))
        except Exception as error:
            future.set_exception(error)
