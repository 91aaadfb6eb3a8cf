"""A connection to a Dask scheduler whose cluster runs the same code as this process."""

import logging
import platform
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from itertools import chain, zip_longest

import dask
from distributed import Client
from distributed.versions import VersionMismatchWarning

from app.errors import Conflict, Unavailable

log = logging.getLogger(__name__)

PACKAGES = ("classifyd", "dask", "distributed", "numpy", "pyarrow", "scipy")
# Made of the standard library alone, so that they run where classifyd is missing.
PROBES: dict[str, Callable[[], str]] = {
    "Python": platform.python_version,
    **{package: partial(version, package) for package in PACKAGES},
}


class Scheduler:
    def __init__(self, address: str, seconds: float) -> None:
        """`seconds` is how long to wait for the scheduler, and for its first worker."""
        self._address, self._seconds = address, seconds
        self._checked: set[str] = set()
        try:
            with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
                self.client = Client(address, timeout=seconds, set_as_default=False)
        except (OSError, ValueError) as error:
            log.warning("The Dask scheduler cannot be reached: %s", error)
            raise self.unreachable() from error

    def unreachable(self) -> Unavailable:
        return Unavailable(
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
            raise self.unreachable()
        counts: Mapping[str, int] = self.client.nthreads()
        return counts

    def _await_worker(self) -> None:
        try:
            self.client.wait_for_workers(1, self._seconds)
        except TimeoutError:
            detail = f"The Dask cluster has no workers. Start one: dask worker {self._address}"
            log.warning(detail)
            raise Unavailable("cluster_unavailable", detail) from None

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
                raise self.unreachable() from error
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
def connected(address: str, seconds: float) -> Iterator[Scheduler]:
    """When the connection ends, even by `kill -9`, the scheduler drops this job's tasks."""
    # A plan that holds a model or a sample is large on purpose.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        scheduler = Scheduler(address, seconds)
        try:
            scheduler.check_itself()
            yield scheduler
        finally:
            scheduler.client.close()
