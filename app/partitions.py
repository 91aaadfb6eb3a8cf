"""Data in pieces, and the one way to compute on it: a function of each piece, merged.

A table in memory, a file larger than memory and a table spread over a cluster differ only in
how a piece is loaded and in who runs the function.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")
U = TypeVar("U")

Tick = Callable[[], None]
"""Called as each piece is done. It may raise, to abandon the work."""


def unwatched() -> None:
    pass


class Runner(Protocol):
    """Where the pieces are computed."""

    def run(self, tasks: Sequence[Callable[[], T]], tick: Tick) -> Iterator[T]:
        """Each task's result, in order, with few of them in memory at once."""

    def merged(self, tasks: Sequence[Callable[[], T]], merge: Callable[[T, T], T], tick: Tick) -> T:
        """The tasks' results merged in order. `merge` is associative."""


class InProcess:
    def run(self, tasks: Sequence[Callable[[], T]], tick: Tick) -> Iterator[T]:
        for task in tasks:
            yield task()
            tick()

    def merged(self, tasks: Sequence[Callable[[], T]], merge: Callable[[T, T], T], tick: Tick) -> T:
        return reduce(merge, self.run(tasks, tick))


IN_PROCESS = InProcess()


@dataclass(frozen=True)
class Partitions(Generic[T]):
    """A lazy, repeatable sequence of at least one piece."""

    loaders: Sequence[Callable[[], T]]
    runner: Runner = IN_PROCESS
    tick: Tick = unwatched

    @staticmethod
    def of(pieces: Iterable[U], tick: Tick = unwatched) -> "Partitions[U]":
        """Pieces that are in memory already."""
        return Partitions([partial(_itself, piece) for piece in pieces], IN_PROCESS, tick)

    def __iter__(self) -> Iterator[T]:
        return self.runner.run(self.loaders, self.tick)

    def map(self, function: Callable[[T], U]) -> "Partitions[U]":
        return self.map_each([function] * len(self.loaders))

    def map_each(self, functions: Iterable[Callable[[T], U]]) -> "Partitions[U]":
        """Like `map`, with a function of its own for each piece."""
        pairs = zip(functions, self.loaders, strict=True)
        return Partitions([partial(_apply, *pair) for pair in pairs], self.runner, self.tick)

    def map_all(self, functions: Sequence[Callable[[T], U]]) -> "Partitions[U]":
        """Each piece becomes one piece for every function."""
        loaders = [partial(_apply, each, load) for load in self.loaders for each in functions]
        return Partitions(loaders, self.runner, self.tick)

    def fold(self, function: Callable[[T], U], merge: Callable[[U, U], U] = operator.add) -> U:
        return self.runner.merged(self.map(function).loaders, merge, self.tick)

    def held(self) -> "Partitions[T]":
        """The same pieces, computed once and kept in memory."""
        return Partitions.of(self, self.tick)


def _itself(piece: T) -> T:
    return piece


def _apply(function: Callable[[T], U], load: Callable[[], T]) -> U:
    return function(load())
