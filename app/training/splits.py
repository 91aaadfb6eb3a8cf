"""Which rows are held out together.

Every labelled row has a slot, and a split is a choice of slots to train on and slots to test on.
The training slots of a split can be split again, which is all that nested validation needs.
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
    """Folds, or where `holdout` is set, `folds` slots to train on and a last one to test on."""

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
        whole = slots == self.slots
        if whole and self.holdout:
            return [Split(slots[:-1], slots[-1:])]
        folds = self.folds if whole else min(FOLDS, len(slots) - self.ordered)
        if self.ordered:
            ends = [len(slots) * (period + 1) // (folds + 1) for period in range(folds + 1)]
            return [Split(slots[:a], slots[a:b]) for a, b in pairwise(ends)]
        tests = [slots[fold::folds] for fold in range(folds)]
        return [Split(tuple(s for s in slots if s not in test), test) for test in tests]

    def dealt(self, tickets: Ints) -> Ints:
        """The slots of consecutive tickets, so that any run of them is spread evenly."""
        if not self.holdout:
            return tickets % len(self.slots)
        before, after = ((t * self.holdout + 0.5).astype(np.int64) for t in (tickets, tickets + 1))
        return np.where(after > before, self.folds, (tickets - before) % self.folds)

    def starts(self, times: Floats) -> Floats:
        """The time at which each slot but the first begins. Equal times share a slot."""
        shares = np.arange(1, len(self.slots)) / len(self.slots)
        if self.holdout:
            shares = shares / shares[-1] * (1 - self.holdout)
        ranks = np.rint(shares * len(times)).astype(int).clip(0, len(times) - 1)
        return np.sort(times).take(ranks)
