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


class Runner(Protocol):
    """Where the pieces are computed."""

    def run(self, tasks: Sequence[Callable[[], T]]) -> Iterator[T]:
        """Each task's result, in order, with few of them in memory at once."""

    def merged(self, tasks: Sequence[Callable[[], T]], merge: Callable[[T, T], T]) -> T:
        """The tasks' results merged in order. `merge` is associative."""


class InProcess:
    def run(self, tasks: Sequence[Callable[[], T]]) -> Iterator[T]:
        return (task() for task in tasks)

    def merged(self, tasks: Sequence[Callable[[], T]], merge: Callable[[T, T], T]) -> T:
        return reduce(merge, self.run(tasks))


IN_PROCESS = InProcess()


@dataclass(frozen=True)
class Partitions(Generic[T]):
    """A lazy, repeatable sequence of at least one piece."""

    loaders: Sequence[Callable[[], T]]
    runner: Runner = IN_PROCESS

    @staticmethod
    def of(pieces: Iterable[U]) -> "Partitions[U]":
        """Pieces that are in memory already."""
        return Partitions([partial(_itself, piece) for piece in pieces])

    def __iter__(self) -> Iterator[T]:
        return self.runner.run(self.loaders)

    def map(self, function: Callable[[T], U]) -> "Partitions[U]":
        return self.map_each([function] * len(self.loaders))

    def map_each(self, functions: Iterable[Callable[[T], U]]) -> "Partitions[U]":
        """Like `map`, with a function of its own for each piece."""
        pairs = zip(functions, self.loaders, strict=True)
        return Partitions([partial(_apply, *pair) for pair in pairs], self.runner)

    def fold(self, function: Callable[[T], U], merge: Callable[[U, U], U] = operator.add) -> U:
        return self.runner.merged(self.map(function).loaders, merge)

    def held(self) -> "Partitions[T]":
        """The same pieces, computed once and kept in memory."""
        return Partitions.of(self)


def _itself(piece: T) -> T:
    return piece


def _apply(function: Callable[[T], U], load: Callable[[], T]) -> U:
    return function(load())
