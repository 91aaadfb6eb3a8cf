"""A table that holds only a share of some classes' rows, and the weights that undo that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from app.classifiers.base import check_class_names
from app.compute.arrays import Floats
from app.core.errors import Invalid
from app.core.values import Label, listed
from app.pipeline.cells import ClassMatcher

SampledShares = Annotated[
    dict[str, Annotated[float, Field(ge=1e-9, le=1)]], Field(max_length=10_000)
]
"""By class, the share of its rows that a table holds. Of any other class it holds all."""

MAX_RATIO = 2
"""Classes may become this much more or less common without calling the sampling into question."""


@dataclass(frozen=True)
class Sampling:
    classes: Sequence[Label]
    shares: Mapping[int, float]
    """By the position of the class."""

    @classmethod
    def of(cls, named: Mapping[str, float], classes: Sequence[Label]) -> Self | None:
        """None if the table holds every row."""
        matcher = ClassMatcher(classes)
        shares = {at: x for name, x in named.items() if (at := matcher.find(name)) is not None}
        check_class_names(["sampling"], [x for x in named if matcher.find(x) is None], classes)
        if len(shares) < len(named):
            detail = f"`sampling` names a class twice, among {listed(named)}. Keep one spelling."
            raise Invalid.at(["sampling"], "invalid_request", detail)
        return cls(classes, shares) if min(shares.values(), default=1) < 1 else None

    def weights(self, labels: Sequence[Label]) -> Floats:
        """How many rows of the population a row with each label stands for."""
        positions = map(ClassMatcher(self.classes).find, labels)
        return np.array([1 if at is None else 1 / self.shares.get(at, 1) for at in positions])


def explains_gap(factors: Floats, found: Floats, expected: Floats) -> bool:
    """Whether the classes' totals `found` are far from the proportions of those `expected`, and
    multiplying them by `factors` closes most of that gap."""
    present = (found > 0) & (expected > 0)

    def gap(totals: Floats) -> float:
        return float(np.ptp(np.log(totals[present] / expected[present]))) if present.any() else 0

    return gap(found) > max(float(np.log(MAX_RATIO)), 2 * gap(found * factors))
