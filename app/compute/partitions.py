"""Partitioned data, processed by map-reduce.

A table in memory, a file larger than memory and a table on a cluster differ only in how a partition
is loaded and where the function runs.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import chain
from typing import Any, Generic, Protocol, TypeVar

from app.compute.threads import run_in_threads

T = TypeVar("T")
U = TypeVar("U")

MAX_OPEN = 3
"""How many partitions one process works on at once. This bounds its memory."""

Tick = Callable[[], None]
"""A progress callback, called after each partition. It may raise to cancel the work."""


def no_tick() -> None:
    pass


class Runner(Protocol):
    """Executes tasks, in this process or on a cluster."""

    @property
    def remote(self) -> bool:
        """Whether tasks run on other machines."""

    def run(self, tasks: Sequence[Callable[[], T]], tick: Tick) -> Iterator[T]:
        """Yield each task's result in order, holding only a few in memory at once."""

    def reduce_tasks(
        self, tasks: Sequence[Callable[[], T]], merge: Callable[[T, T], T], tick: Tick
    ) -> T:
        """Reduce the tasks' results in order with `merge`, which must be associative."""


class InProcess:
    remote = False

    def run(self, tasks: Sequence[Callable[[], T]], tick: Tick) -> Iterator[T]:
        for result in run_in_threads(tasks, MAX_OPEN):
            yield result
            tick()

    def reduce_tasks(
        self, tasks: Sequence[Callable[[], T]], merge: Callable[[T, T], T], tick: Tick
    ) -> T:
        return reduce(merge, self.run(tasks, tick))


IN_PROCESS = InProcess()


def _as_single_chunk(chunk: T) -> Iterable[T]:
    return (chunk,)


@dataclass(frozen=True)
class Partitions(Generic[T]):
    """A lazy, repeatable sequence of at least one chunk of data.

    A partition is the unit of loading and scheduling. It may yield many chunks, one at a time, so
    that a chain of array operations stays within the CPU cache.
    """

    loaders: Sequence[Callable[[], Any]]
    runner: Runner = IN_PROCESS
    tick: Tick = no_tick
    chunks: Callable[[Any], Iterable[T]] = _as_single_chunk
    """Turns a loaded partition into its chunks."""

    @staticmethod
    def of(chunks: Iterable[U], tick: Tick = no_tick) -> "Partitions[U]":
        """Wrap chunks that are already in memory, one per partition."""
        return Partitions([partial(_identity, chunk) for chunk in chunks], IN_PROCESS, tick)

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self.runner.run(self._build_load_tasks(), self.tick))

    def map(self, function: Callable[[T], U]) -> "Partitions[U]":
        chunks = partial(_map_chunks, function, self.chunks)
        return Partitions(self.loaders, self.runner, self.tick, chunks)

    def flat_map(self, function: Callable[[T], Iterable[U]]) -> "Partitions[U]":
        """Replace each chunk by the one or more chunks that `function` returns."""
        chunks = partial(_flatten_chunks, self.map(function).chunks)
        return Partitions(self.loaders, self.runner, self.tick, chunks)

    def map_each(self, functions: Iterable[Callable[[T], U]]) -> "Partitions[U]":
        """Like `map`, but with a separate function for each partition."""
        loaders = [
            partial(_load_chunks, self.map(function).chunks, load)
            for function, load in zip(functions, self.loaders, strict=True)
        ]
        return Partitions(loaders, self.runner, self.tick, iter)

    def map_reduce(
        self, function: Callable[[T], U], merge: Callable[[U, U], U] = operator.add
    ) -> U:
        """Apply `function` to each chunk, and reduce the results in order with `merge`."""
        results = self.map(function).chunks
        tasks = [partial(_reduce_chunks, results, merge, load) for load in self.loaders]
        return self.runner.reduce_tasks(tasks, merge, self.tick)

    def cache(self) -> "Partitions[T]":
        """Keep the chunks in memory from the first pass on. Remote partitions are unchanged."""
        if self.runner.remote:
            return self
        return Partitions(list(map(cache, self._build_load_tasks())), IN_PROCESS, self.tick, iter)

    def _build_load_tasks(self) -> list[Callable[[], list[T]]]:
        return [partial(_load_chunks, self.chunks, load) for load in self.loaders]


def _identity(chunk: T) -> T:
    return chunk


def _map_chunks(
    function: Callable[[T], U], chunks: Callable[[Any], Iterable[T]], loaded: Any
) -> Iterable[U]:
    return map(function, chunks(loaded))


def _flatten_chunks(groups: Callable[[Any], Iterable[Iterable[T]]], loaded: Any) -> Iterable[T]:
    return chain.from_iterable(groups(loaded))


def _load_chunks(chunks: Callable[[Any], Iterable[T]], load: Callable[[], Any]) -> list[T]:
    return list(chunks(load()))


def _reduce_chunks(
    chunks: Callable[[Any], Iterable[T]], merge: Callable[[T, T], T], load: Callable[[], Any]
) -> T:
    return reduce(merge, chunks(load()))
