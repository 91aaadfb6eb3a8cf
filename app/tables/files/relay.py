"""Two stages of a pass at once. Arrow, hashing and writing all let go of the interpreter."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def relayed(items: Iterator[T]) -> Iterator[Iterator[T]]:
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
