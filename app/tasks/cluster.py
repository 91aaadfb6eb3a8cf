"""Running a job's passes on a Dask cluster that has the same code as this process.

A pass's tasks are pickled together as one plan, so that what they share, such as a model, reaches
each worker once. The scheduler keeps the plan's bytes, and so can redo what a lost worker held.
"""

from __future__ import annotations

import logging
import pickle
import platform
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from itertools import chain, cycle, zip_longest
from typing import Any, Generic, TypeVar

import dask
from distributed import Client, Future, KilledWorker
from distributed.versions import VersionMismatchWarning

from app.compute.partitions import Tick
from app.core.errors import Conflict, NeedsOperator, TooLarge

log = logging.getLogger(__name__)

PACKAGES = ("classifyd", "dask", "distributed", "numpy", "pyarrow", "scipy")
# Made of the standard library alone, so that they run where classifyd is missing.
PROBES: dict[str, Callable[[], str]] = {
    "Python": platform.python_version,
    **{package: partial(version, package) for package in PACKAGES},
}

T = TypeVar("T")

TASKS_PER_THREAD = 3
"""How far submitting runs ahead of the results, which bounds the memory that they take."""
WATCH_SECONDS = 1


class DaskConnection:
    def __init__(self, address: str, seconds: float) -> None:
        """`seconds` is how long to wait for the scheduler, and for its first worker."""
        self._address, self.seconds = address, seconds
        self._checked: set[str] = set()
        try:
            with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
                self.client = Client(address, timeout=seconds, set_as_default=False)
        except (OSError, ValueError) as error:
            log.warning("The Dask scheduler cannot be reached: %s", error)
            raise self.unreachable_error() from error

    def unreachable_error(self) -> NeedsOperator:
        return NeedsOperator(
            "cluster_unavailable",
            f"The Dask scheduler at {self._address} does not answer. Start it, or unset "
            "CLASSIFYD_DASK_SCHEDULER to run large jobs locally.",
        )

    def threads(self) -> list[str]:
        """A worker's address for each of its threads, interleaved. Newcomers are checked."""
        while not (counts := self._thread_counts()):
            self._await_worker()
        if newcomers := sorted(counts.keys() - self._checked):
            self._check(newcomers)
            self._checked.update(newcomers)
        turns = zip_longest(*([worker] * count for worker, count in counts.items()))
        return list(filter(None, chain.from_iterable(turns)))

    def _thread_counts(self) -> Mapping[str, int]:
        if self.client.status != "running":
            raise self.unreachable_error()
        counts: Mapping[str, int] = self.client.nthreads()
        return counts

    def _await_worker(self) -> None:
        try:
            self.client.wait_for_workers(1, self.seconds)
        except TimeoutError:
            detail = f"The Dask cluster has no workers. Start one: dask worker {self._address}"
            log.warning(detail)
            raise NeedsOperator("cluster_unavailable", detail) from None

    def _check(self, workers: list[str]) -> None:
        for name, probe in PROBES.items():
            answers = self.client.run(probe, workers=workers, on_error="return")
            for worker, answer in answers.items():
                _compare(f"The Dask worker {worker}", name, answer)

    def check_itself(self) -> None:
        for name, probe in PROBES.items():
            try:
                answer = self.client.run_on_scheduler(probe)
            except PackageNotFoundError as error:
                answer = error
            except OSError as error:
                raise self.unreachable_error() from error
            _compare("The Dask scheduler", name, answer)


def _compare(who: str, name: str, answer: str | Exception) -> None:
    """Any other failure to answer is a worker that has just gone."""
    ours = PROBES[name]()
    if isinstance(answer, PackageNotFoundError):
        has = f"no {name}"
    elif isinstance(answer, str) and _release(name, answer) != _release(name, ours):
        has = f"{name} {answer}"
    else:
        return
    raise Conflict(
        "cluster_mismatch",
        f"{who} has {has}, and this service has {name} {ours}. "
        "Run the whole cluster from the service's own image or lock file.",
    )


def _release(name: str, number: str) -> str:
    return number.rpartition(".")[0] if name == "Python" else number


@contextmanager
def connect(address: str, seconds: float) -> Iterator[DaskConnection]:
    """When the connection ends, even by `kill -9`, the scheduler drops this job's tasks."""
    # A plan that holds a model or a sample is large on purpose.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        scheduler = DaskConnection(address, seconds)
        try:
            scheduler.check_itself()
            yield scheduler
        finally:
            scheduler.client.close()


@dataclass(frozen=True)
class Plan(Generic[T]):
    tasks: Sequence[Callable[[], T]]
    merge: Callable[[T, T], T] | None = None


def run_task(plan: Plan[T], index: int) -> T:
    return plan.tasks[index]()


def merge_pair(plan: Plan[T], earlier: T, later: T) -> T:
    assert plan.merge is not None
    return plan.merge(earlier, later)


@dataclass(frozen=True)
class DaskRunner:
    scheduler: DaskConnection
    remote = True

    def run(self, tasks: Sequence[Callable[[], T]], tick: Tick) -> Iterator[T]:
        with self._send(Plan(tasks)) as plan:
            for finished in self._run_tasks(plan, len(tasks)):
                yield self._result(finished)
                tick()

    def reduce_tasks(
        self, tasks: Sequence[Callable[[], T]], merge: Callable[[T, T], T], tick: Tick
    ) -> T:
        """Neighbours merge like the digits of a binary counter, in a tree that depends only on
        the number of tasks. So rounding is the same on any cluster, and one result comes home."""
        with self._send(Plan(tasks, merge)) as plan:
            subtrees: list[Future[T]] = []
            for count, finished in enumerate(self._run_tasks(plan, len(tasks)), 1):
                subtrees.append(finished)
                while len(subtrees) > (1 if count == len(tasks) else count.bit_count()):
                    subtrees[-2:] = [self._submit(merge_pair, plan, *subtrees[-2:], priority=1)]
                tick()
            return self._result(subtrees[0])

    @contextmanager
    def _send(self, plan: Plan[T]) -> Iterator[Future[Any]]:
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
            raise self.scheduler.unreachable_error() from error

    def _run_tasks(self, plan: Future[Any], count: int) -> Iterator[Future[Any]]:
        """Assigns tasks round-robin, or Dask would run them all on the worker with the plan."""
        threads = self.scheduler.threads()
        window: deque[Future[Any]] = deque()
        for index, worker in zip(range(count), cycle(threads)):
            window.append(
                self._submit(run_task, plan, index, workers=[worker], allow_other_workers=True)
            )
            if len(window) == TASKS_PER_THREAD * len(threads):
                yield self._wait_for(window.popleft())
        while window:
            yield self._wait_for(window.popleft())

    def _submit(self, function: Callable[..., T], *arguments: Any, **placing: Any) -> Future[T]:
        return self.scheduler.client.submit(function, *arguments, pure=False, **placing)

    def _wait_for(self, future: Future[T]) -> Future[T]:
        """Raises what the task raised. Dask alone would wait for ever on an empty cluster."""
        while not future.done():
            with suppress(TimeoutError):
                future.exception(WATCH_SECONDS)
                break
            self.scheduler.threads()
        if future.status != "finished":
            self._result(future)
        return future

    def _result(self, future: Future[T]) -> T:
        """A finished task's result dies with its worker, so fetching it is watched too."""
        while True:
            try:
                result: T = future.result(self.scheduler.seconds)
            except TimeoutError:
                if future.status == "error":
                    raise
                self.scheduler.threads()
            else:
                return result
