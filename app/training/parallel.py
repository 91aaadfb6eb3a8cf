"""Running the fits of `auto`, or to texts, side by side, each in a thread of its own.

A table of one partition gives its passes nothing to share out, and its matrices are too small or
too sparse for BLAS to gain from threads. Its folds and candidates are independent, so they take the
cores instead. The results come in order, and never depend on the number of threads or their timing.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

from app.compute.partitions import MAX_OPEN
from app.compute.threads import run_in_threads
from app.pipeline.layout import TermLayout
from app.training.data.training_data import Subset

T = TypeVar("T")

MIN_CELLS = 100_000
"""A fit to fewer rows times terms is mostly Python, which threads only slow down."""


@dataclass(frozen=True)
class FitRunner:
    is_parallel: bool = False

    @classmethod
    def of(cls, layouts: Iterable[TermLayout], subset: Subset) -> Self:
        terms = max(layout.n_terms for layout in layouts)
        cells = subset.n_rows * min(terms, subset.n_rows)  # Wide rows are fitted in their span.
        return cls(len(subset.data.examples.loaders) == 1 and cells >= MIN_CELLS)

    def run(self, tasks: Sequence[Callable[[], T]], ahead: int | None = None) -> Iterator[T]:
        """Yield each task's result in order. A slow task does not hold up those after it, unless
        they are over `ahead` later."""
        if self.is_parallel:
            return run_in_threads(tasks, MAX_OPEN, ahead=len(tasks) if ahead is None else ahead)
        return (task() for task in tasks)

    def zip(self, iterables: Sequence[Iterable[T]]) -> Iterator[Sequence[T]]:
        """Like `zip`, for iterables of one length whose every item takes a fit."""
        tasks = [partial(next, iter(each), None) for each in iterables]
        while items := [item for item in self.run(tasks) if item is not None]:
            yield items
