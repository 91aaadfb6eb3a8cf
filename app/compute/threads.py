"""Run array tasks in parallel threads, with BLAS limited to one thread each.

Running many small matrix products one per thread is faster than letting BLAS parallelise each, and
it also parallelises the NumPy work between them.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, TypeVar

from threadpoolctl import OpenBLASController, ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")

_in_thread = ContextVar("in_thread", default=False)


@contextmanager
def limit_threads(threads: int, libraries: Any = None) -> Iterator[None]:
    """Limit the thread pools of native libraries for the duration of the block.

    threadpoolctl makes the thread that sets a limit its owner, and silently ignores other threads.
    Any thread may set or restore these limits, so ownership is cleared each time.
    """
    limit = (ThreadpoolController() if libraries is None else libraries).limit(limits=threads)
    OpenBLASController.clear_controlling_thread()
    try:
        yield
    finally:
        limit.restore_original_limits()
        OpenBLASController.clear_controlling_thread()


class _BlasLimiter:
    """Limits BLAS to one thread, and yields its original thread count, which respects the CPU
    quota. The limit is process-wide, so it is restored only when the last caller exits."""

    def __init__(self) -> None:
        self._lock, self._restore = threading.Lock(), ExitStack()
        self._active, self._threads = 0, 1
        self.uncontrolled_threads = int(
            os.environ.get("VECLIB_MAXIMUM_THREADS") or os.cpu_count() or 1
        )
        """For a BLAS that threadpoolctl cannot see, such as Apple's Accelerate."""

    @cached_property
    def _library(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def limit_to_one(self) -> Iterator[int]:
        with self._lock:
            if not self._active:
                counts = [library["num_threads"] for library in self._library.info()]
                self._threads = max(counts, default=self.uncontrolled_threads)
                self._restore.enter_context(limit_threads(1, self._library))
            self._active += 1
        try:
            yield self._threads
        finally:
            with self._lock:
                self._active -= 1
                if not self._active:
                    self._restore.close()


_BLAS = _BlasLimiter()


def one_blas_thread() -> AbstractContextManager[int]:
    """Limit BLAS to one thread. Within the block, `run_in_threads` still uses every core."""
    return _BLAS.limit_to_one()


def run_in_threads(tasks: Iterable[Callable[[], T]], most: int = 64, ahead: int = 0) -> Iterator[T]:
    """Yield each task's result in order. Nested calls run their tasks sequentially.

    Each thread may be one task ahead of the result that is awaited, and all together `ahead` more.
    """
    tasks = iter(tasks)
    first = deque(islice(tasks, 2))
    is_alone = len(first) < 2
    tasks = chain((first.popleft() for _ in range(len(first))), tasks)
    if is_alone or _in_thread.get():
        yield from (task() for task in tasks)
        return
    with _BLAS.limit_to_one() as cores, ThreadPoolExecutor(threads := min(cores, most)) as pool:
        pending: deque[Future[T]] = deque()
        try:
            for task in tasks:
                pending.append(pool.submit(copy_context().run, _run_as_worker, task))
                if len(pending) > threads + ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def map_in_threads(function: Callable[[T], U], items: Iterable[T], most: int = 4) -> Iterator[U]:
    """Like `map`. The caller's thread draws the items, only a few ahead of the results."""
    return run_in_threads((partial(function, item) for item in items), most)


def _run_as_worker(task: Callable[[], T]) -> T:
    _in_thread.set(True)
    return task()


@contextmanager
def prefetch(items: Iterator[T]) -> Iterator[Iterator[T]]:
    """The same items, each made in a thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as thread:
        yield _one_ahead(items, thread)


def _one_ahead(items: Iterator[T], thread: ThreadPoolExecutor) -> Iterator[T]:
    def following() -> T | None:
        return next(items, None)

    coming = thread.submit(following)
    while (item := coming.result()) is not None:
        coming = thread.submit(following)
        yield item
