"""Running a job's tasks on a Dask cluster.

A pass's tasks are pickled together as one plan, so that what they share, such as a model, reaches
each worker once. The scheduler keeps the plan's bytes, and so can redo what a lost worker held.
"""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Generic, TypeVar

from distributed import Future, KilledWorker

from app.errors import TooLarge
from app.partitions import Tick
from app.tasks.scheduler import Scheduler

T = TypeVar("T")

TASKS_A_THREAD = 3
"""How far submitting runs ahead of the results, which bounds the memory that they take."""
WATCH_SECONDS = 1


@dataclass(frozen=True)
class Plan(Generic[T]):
    tasks: Sequence[Callable[[], T]]
    merge: Callable[[T, T], T] | None = None


def perform(plan: Plan[T], index: int) -> T:
    return plan.tasks[index]()


def merge_pair(plan: Plan[T], earlier: T, later: T) -> T:
    assert plan.merge is not None
    return plan.merge(earlier, later)


@dataclass(frozen=True)
class OnCluster:
    scheduler: Scheduler
    remote = True

    def run(self, tasks: Sequence[Callable[[], T]], tick: Tick) -> Iterator[T]:
        with self._sent(Plan(tasks)) as plan:
            for finished in self._performed(plan, len(tasks)):
                yield finished.result()
                tick()

    def merged(self, tasks: Sequence[Callable[[], T]], merge: Callable[[T, T], T], tick: Tick) -> T:
        """Neighbours merge like the digits of a binary counter, in a tree that depends only on
        the number of tasks. So rounding is the same on any cluster, and one result comes home."""
        with self._sent(Plan(tasks, merge)) as plan:
            subtrees: list[Future[T]] = []
            for count, finished in enumerate(self._performed(plan, len(tasks)), 1):
                subtrees.append(finished)
                while len(subtrees) > (1 if count == len(tasks) else count.bit_count()):
                    subtrees[-2:] = [self._submit(merge_pair, plan, *subtrees[-2:], priority=1)]
                tick()
            result: T = self._finished(subtrees[0]).result()
            return result

    @contextmanager
    def _sent(self, plan: Plan[T]) -> Iterator[Future[Any]]:
        """An abandoned pass needs no cancelling: Dask drops the tasks whose futures are gone."""
        try:
            yield self._submit(pickle.loads, pickle.dumps(plan, pickle.HIGHEST_PROTOCOL))
        except KilledWorker as error:
            detail = (
                "A part of the job killed each Dask worker that tried it, probably by using up "
                "its memory. Give the workers more memory or fewer threads."
            )
            raise TooLarge("limit_exceeded", detail) from error
        except (CancelledError, OSError) as error:
            raise self.scheduler.unreachable() from error

    def _performed(self, plan: Future[Any], count: int) -> Iterator[Future[Any]]:
        """Tasks are dealt to the workers in turn, or Dask would keep them all beside the plan."""
        threads = self.scheduler.threads()
        window: deque[Future[Any]] = deque()
        for index, worker in zip(range(count), cycle(threads)):
            window.append(
                self._submit(perform, plan, index, workers=[worker], allow_other_workers=True)
            )
            if len(window) == TASKS_A_THREAD * len(threads):
                yield self._finished(window.popleft())
        while window:
            yield self._finished(window.popleft())

    def _submit(self, function: Callable[..., T], *arguments: Any, **placing: Any) -> Future[T]:
        return self.scheduler.client.submit(function, *arguments, pure=False, **placing)

    def _finished(self, future: Future[T]) -> Future[T]:
        """Raises what the task raised. Dask alone would wait for ever on an empty cluster."""
        while not future.done():
            with suppress(TimeoutError):
                future.exception(WATCH_SECONDS)
                break
            self.scheduler.threads()
        if future.status != "finished":
            future.result()
        return future
