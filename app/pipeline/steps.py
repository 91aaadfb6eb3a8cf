"""Collects the steps of a `Scoring`, and names their results."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from app.compute.arithmetic import (
    Elementwise,
    Interpolation,
    Lookup,
    Operation,
    Reduction,
    Step,
    WeightedSum,
)
from app.compute.arrays import Floats, Ints
from app.core.errors import Invalid

MAX_NUMBERS = 2_000_000

Names = list[str]
T = TypeVar("T")


def input_name(position: int) -> str:
    return f"input_{position}"


def component_names(position: int, count: int) -> Names:
    """For a vector's components, or a text's words."""
    return [f"{input_name(position)}_{i}" for i in range(count)]


def not_supported(why: str) -> Invalid:
    return Invalid.at(["format"], "not_supported", why)


class StepBuilder:
    """Each method adds one step, and returns the names of its results, which start with `name`.

    A matrix has one column for each result.
    """

    def __init__(self, features: Sequence[str]) -> None:
        """No result takes a feature's name, since a scorecard shows both in one column."""
        self._features = set(features)
        self.steps: list[Step] = []
        self._counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self._numbers = 0
        self._shared: dict[Any, Names] = {}

    def shared(self, describe: Callable[[T, "StepBuilder"], Names], subject: T) -> Names:
        """Return `describe(subject, self)`, whose steps are added only the first time."""
        if describe not in self._shared:
            self._shared[describe] = describe(subject, self)
        return self._shared[describe]

    def _names(self, name: str, count: int, numbers_each: int = 0) -> Names:
        self._numbers += count * numbers_each
        if self._numbers > MAX_NUMBERS:
            raise not_supported(
                f"The model's arithmetic holds over {MAX_NUMBERS:,} numbers. Train a smaller one, "
                "such as with `preprocess.select`."
            )
        numbered = (f"{name}_{i}" for i in self._counters[name])
        return list(itertools.islice((n for n in numbered if n not in self._features), count))

    def _add(self, step: Step) -> Names:
        self.steps.append(step)
        return list(step.results)

    def rename_last(self, name: str) -> None:
        """Give the one result of the last step exactly this name."""
        self.steps[-1] = self.steps[-1].model_copy(update={"results": [name]})

    def apply(self, name: str, op: Operation, *arguments: Sequence[str] | Floats | float) -> Names:
        """An argument of one item is repeated for every result."""
        lists = [
            np.atleast_1d(each).astype(float).tolist()
            if isinstance(each, np.ndarray | float | int)
            else list(each)
            for each in arguments
        ]
        if not all(lists):
            return []
        width = max(map(len, lists))
        lists = [each * width if len(each) == 1 else each for each in lists]
        results = self._names(name, width, len(lists))
        return self._add(Elementwise(op=op, results=results, arguments=lists))

    def total(self, name: str, of: Names) -> Names:
        return self._add(Reduction(op="sum", results=self._names(name, 1), of=of))

    def maximum(self, name: str, of: Names) -> Names:
        return self._add(Reduction(op="max", results=self._names(name, 1), of=of))

    def argmax(self, name: str, of: Names) -> Names:
        return self._add(Reduction(op="argmax", results=self._names(name, 1), of=of))

    def linear(
        self,
        name: str,
        of: Names,
        weights: Floats,
        intercepts: ArrayLike = 0,
        centres: ArrayLike = 0,
    ) -> Names:
        width = weights.shape[1]
        step = WeightedSum(
            op="linear",
            results=self._names(name, width, len(of)),
            of=of,
            centres=np.broadcast_to(centres, len(of)).tolist(),
            weights=weights.T.tolist(),
            intercepts=np.broadcast_to(intercepts, width).tolist(),
        )
        return self._add(step)

    def lookup(self, name: str, of: str, table: Floats, keys: Ints | None = None) -> Names:
        results = self._names(name, table.shape[1], len(table))
        given = None if keys is None else keys.tolist()
        return self._add(
            Lookup(op="lookup", results=results, of=of, table=table.T.tolist(), keys=given)
        )

    def is_missing(self, of: str, value: float = 1) -> str:
        """Return a name for `value` where `of` is missing, and for 0 elsewhere."""
        return self.interpolate(
            "is_missing", of, np.zeros(1), np.zeros((1, 1)), np.full(1, value * 1.0)
        )[0]

    def interpolate(
        self,
        name: str,
        of: str,
        knots: Floats,
        table: Floats,
        if_missing: Floats | None = None,
        *,
        is_stepped: bool = False,
    ) -> Names:
        """Leaves out the knots at which the curve is flat on both sides."""
        changes = np.diff(table, axis=0).any(axis=1)
        kept = np.append(changes, False) | np.append(False, changes)
        kept[0] |= not changes.any()
        step = Interpolation(
            op="step" if is_stepped else "interpolate",
            results=self._names(name, table.shape[1], int(kept.sum())),
            of=of,
            knots=knots[kept].tolist(),
            table=table[kept].T.tolist(),
            if_missing=None if if_missing is None else if_missing.tolist(),
        )
        return self._add(step)
