"""Array work spread over this process's cores.

Many small products, one to a thread, beat the same products each spread by BLAS, and whatever
NumPy does between them then runs in parallel too.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cached_property
from typing import Any, TypeVar

from threadpoolctl import OpenBLASController, ThreadpoolController

T = TypeVar("T")

_in_thread = ContextVar("in_thread", default=False)


@contextmanager
def limited_to(threads: int, libraries: Any = None) -> Iterator[None]:
    """threadpoolctl lets the thread that set a limit own it, and silently ignores all others.
    Ours are set and lifted by any thread, so each change gives that ownership up."""
    limit = (ThreadpoolController() if libraries is None else libraries).limit(limits=threads)
    OpenBLASController.clear_controlling_thread()
    try:
        yield
    finally:
        limit.restore_original_limits()
        OpenBLASController.clear_controlling_thread()


class _Blas:
    """Lends out BLAS's threads, whose number respects the CPU quota. Its setting is the whole
    process's, so it is restored only when the last borrower is done."""

    def __init__(self) -> None:
        self._lock, self._restore = threading.Lock(), ExitStack()
        self._borrowers, self._threads = 0, 1

    @cached_property
    def _library(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def borrowed(self) -> Iterator[int]:
        with self._lock:
            if not self._borrowers:
                self._threads = max((lib["num_threads"] for lib in self._library.info()), default=1)
                self._restore.enter_context(limited_to(1, self._library))
            self._borrowers += 1
        try:
            yield self._threads
        finally:
            with self._lock:
                self._borrowers -= 1
                if not self._borrowers:
                    self._restore.close()


_BLAS = _Blas()


def in_threads(tasks: Sequence[Callable[[], T]], most: int = 64) -> Iterator[T]:
    """Each task's result, in order. Tasks of a task run one after another."""
    if len(tasks) < 2 or _in_thread.get():
        yield from (task() for task in tasks)
        return
    with _BLAS.borrowed() as cores, ThreadPoolExecutor(threads := min(cores, most)) as pool:
        begun: deque[Future[T]] = deque()
        for task in tasks:
            begun.append(pool.submit(copy_context().run, _marked, task))
            if len(begun) > threads:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()


def _marked(task: Callable[[], T]) -> T:
    _in_thread.set(True)
    return task()
