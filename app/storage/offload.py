"""Threads of their own for calls that need the bucket, so that a stall holds up no other route."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar

P = ParamSpec("P")
T = TypeVar("T")

THREADS = 40

_LIMITER: RunVar[CapacityLimiter] = RunVar("storage_threads")


def in_storage_thread(function: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    """The function as a coroutine function. It also serves as a decorator for a route."""

    @wraps(function)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if (limiter := _LIMITER.get(None)) is None:
            _LIMITER.set(limiter := CapacityLimiter(THREADS))
        return await to_thread.run_sync(partial(function, *args, **kwargs), limiter=limiter)

    return run
