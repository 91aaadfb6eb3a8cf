"""Train and test splits for cross-validation, holdout and time-ordered validation.

Every labelled row has a fold id. A split is a set of fold ids to train on and a set to test on. The
training ids can be split again, which gives nested cross-validation. There may be more fold ids
than folds, so that an inner split has enough of them.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from app.classifiers.arrays import Floats, Ints
from app.training.request import Validation

FOLDS = 5
HOLDOUT = 0.2
MAX_FOLDED_ROWS = 1_000_000
MAX_FOLDED_CELLS = 50_000_000
SLOTS_IN_A_PERIOD = 3

Slots = tuple[int, ...]


class Split(NamedTuple):
    train: Slots
    test: Slots


@dataclass(frozen=True)
class Scheme:
    """A splitting strategy. With `holdout`, the last of `folds` + 1 fold ids is the test set."""

    folds: int
    holdout: float | None
    ordered: bool

    @classmethod
    def of(cls, asked: Validation, rows: int, features: int) -> Self:
        large = rows > MAX_FOLDED_ROWS or rows * features > MAX_FOLDED_CELLS
        holdout = HOLDOUT if large and asked.folds is None else None
        return cls(asked.folds or FOLDS, asked.holdout or holdout, asked.order_by is not None)

    @property
    def slots(self) -> Slots:
        if self.holdout:
            return tuple(range(self.folds + 1))
        if self.ordered:
            return tuple(range(SLOTS_IN_A_PERIOD * (self.folds + 1)))
        return tuple(range(self.folds * -(-FOLDS // self.folds)))

    def splits(self, slots: Slots) -> list[Split]:
        """Split a set of fold ids: all of them for the outer splits, or a subset for inner ones."""
        is_outer = slots == self.slots
        if is_outer and self.holdout:
            return [Split(slots[:-1], slots[-1:])]
        folds = self.folds if is_outer else min(FOLDS, len(slots) - self.ordered)
        if self.ordered:
            ends = [len(slots) * (period + 1) // (folds + 1) for period in range(folds + 1)]
            return [Split(slots[:a], slots[a:b]) for a, b in pairwise(ends)]
        tests = [slots[fold::folds] for fold in range(folds)]
        return [Split(tuple(s for s in slots if s not in test), test) for test in tests]

    def dealt(self, tickets: Ints) -> Ints:
        """Map row ranks to fold ids, so that consecutive ranks are spread evenly over the folds."""
        if not self.holdout:
            return tickets % len(self.slots)
        before, after = ((t * self.holdout + 0.5).astype(np.int64) for t in (tickets, tickets + 1))
        return np.where(after > before, self.folds, (tickets - before) % self.folds)

    def starts(self, times: Floats) -> Floats:
        """Return the start time of each fold id after the first. Equal times share a fold id."""
        shares = np.arange(1, len(self.slots)) / len(self.slots)
        if self.holdout:
            shares = shares / shares[-1] * (1 - self.holdout)
        ranks = np.rint(shares * len(times)).astype(int).clip(0, len(times) - 1)
        return np.sort(times).take(ranks)
