"""Data in pieces, and the one way to compute on it: a function of each piece, merged.

A table in memory, a file larger than memory and a table spread over a cluster differ only in
how a piece is loaded and in who runs the function.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from typing import Any, Generic, Protocol, TypeVar

from app.threads import in_threads

T = TypeVar("T")
U = TypeVar("U")

MAX_OPEN = 3
"""The partitions that one process works on at once, which bounds its memory."""

Tick = Callable[[], None]
"""Called as each piece is done. It may raise, to abandon the work."""


def unwatched() -> None:
    pass


class Runner(Protocol):
    """Where the pieces are computed."""

    @property
    def remote(self) -> bool:
        """Whether that is on other machines."""

    def run(self, tasks: Sequence[Callable[[], T]], tick: Tick) -> Iterator[T]:
        """Each task's result, in order, with few of them in memory at once."""

    def merged(self, tasks: Sequence[Callable[[], T]], merge: Callable[[T, T], T], tick: Tick) -> T:
        """The tasks' results merged in order. `merge` is associative."""


class InProcess:
    remote = False

    def run(self, tasks: Sequence[Callable[[], T]], tick: Tick) -> Iterator[T]:
        for result in in_threads(tasks, MAX_OPEN):
            yield result
            tick()

    def merged(self, tasks: Sequence[Callable[[], T]], merge: Callable[[T, T], T], tick: Tick) -> T:
        return reduce(merge, self.run(tasks, tick))


IN_PROCESS = InProcess()


def _alone(piece: T) -> Iterable[T]:
    return (piece,)


@dataclass(frozen=True)
class Partitions(Generic[T]):
    """A lazy, repeatable sequence of at least one piece.

    A partition is the unit of loading and of scheduling. It may give many pieces, made one at a
    time, so that a chain of array operations runs within the processor's cache.
    """

    loaders: Sequence[Callable[[], Any]]
    runner: Runner = IN_PROCESS
    tick: Tick = unwatched
    pieces: Callable[[Any], Iterable[T]] = _alone
    """Of what a loader gives."""

    @staticmethod
    def of(pieces: Iterable[U], tick: Tick = unwatched) -> "Partitions[U]":
        """Pieces that are in memory already."""
        return Partitions([partial(_itself, piece) for piece in pieces], IN_PROCESS, tick)

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self.runner.run(self._listers(), self.tick))

    def map(self, function: Callable[[T], U]) -> "Partitions[U]":
        pieces = partial(_mapped, function, self.pieces)
        return Partitions(self.loaders, self.runner, self.tick, pieces)

    def flat_map(self, function: Callable[[T], Iterable[U]]) -> "Partitions[U]":
        """Each piece gives way to one or more."""
        pieces = partial(_flattened, self.map(function).pieces)
        return Partitions(self.loaders, self.runner, self.tick, pieces)

    def map_each(self, functions: Iterable[Callable[[T], U]]) -> "Partitions[U]":
        """Like `map`, with a function of its own for each partition."""
        loaders = [
            partial(_listed, self.map(function).pieces, load)
            for function, load in zip(functions, self.loaders, strict=True)
        ]
        return Partitions(loaders, self.runner, self.tick, iter)

    def fold(self, function: Callable[[T], U], merge: Callable[[U, U], U] = operator.add) -> U:
        results = self.map(function).pieces
        tasks = [partial(_merged, results, merge, load) for load in self.loaders]
        return self.runner.merged(tasks, merge, self.tick)

    def held(self) -> "Partitions[T]":
        """The same pieces, computed once and kept in memory. A cluster's stay where they are."""
        if self.runner.remote:
            return self
        lists = Partitions.of(self.runner.run(self._listers(), self.tick), self.tick)
        return Partitions(lists.loaders, IN_PROCESS, self.tick, iter)

    def _listers(self) -> list[Callable[[], list[T]]]:
        return [partial(_listed, self.pieces, load) for load in self.loaders]


def _itself(piece: T) -> T:
    return piece


def _mapped(
    function: Callable[[T], U], pieces: Callable[[Any], Iterable[T]], loaded: Any
) -> Iterable[U]:
    return map(function, pieces(loaded))


def _flattened(groups: Callable[[Any], Iterable[Iterable[T]]], loaded: Any) -> Iterable[T]:
    return chain.from_iterable(groups(loaded))


def _listed(pieces: Callable[[Any], Iterable[T]], load: Callable[[], Any]) -> list[T]:
    return list(pieces(load()))


def _merged(
    pieces: Callable[[Any], Iterable[T]], merge: Callable[[T, T], T], load: Callable[[], Any]
) -> T:
    return reduce(merge, pieces(load()))
