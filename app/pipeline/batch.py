"""A batch of validated feature values, in numeric form but not yet encoded for a classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from app.compute.arrays import (
    Flags,
    Floats,
    Ints,
    Matrix,
    stack_optional,
    stack_rows,
    take_optional,
    take_rows,
)
from app.core.values import Cell

UNSEEN = -1


@dataclass(frozen=True)
class Batch:
    values: Floats
    """Rows by features: a number, a date in days, a category's code, a text's length or
    a vector's summary.

    NaN marks a missing value, and `UNSEEN` a category level that did not occur in training.
    """
    words: Matrix | None = None
    """The word counts of all text features, concatenated column-wise."""
    unseen: Mapping[str, Sequence[Cell]] = field(default_factory=dict)
    """By feature, a few of the unseen cells, for warnings to name."""
    weights: Floats | None = None
    """Each row's weight in fitting and in metrics. None means that all are 1."""
    vectors: Floats | None = None
    """The components of all vector features, concatenated column-wise."""
    memo: dict[Any, Any] | None = field(default=None, init=False, repr=False, compare=False)
    """See `memoised`. No batch that is made from this one has it."""

    def memoised(self) -> "Batch":
        """Return the same rows, keeping what scoring computes so that explaining can use it again.
        Their arrays must not change afterwards."""
        batch = Batch(self.values, self.words, self.unseen, self.weights, self.vectors)
        object.__setattr__(batch, "memo", {})
        return batch

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Flags | Ints | slice) -> "Batch":
        words = None if self.words is None else self.words[rows]
        return Batch(
            take_rows(self.values, rows),
            words,
            self.unseen,
            take_optional(self.weights, rows),
            take_optional(self.vectors, rows),
        )

    @classmethod
    def concatenate(cls, batches: list["Batch"]) -> "Batch":
        words = None if batches[0].words is None else stack_rows([batch.words for batch in batches])
        weights = stack_optional(batch.weights for batch in batches)
        vectors = stack_optional(batch.vectors for batch in batches)
        return cls(np.concatenate([batch.values for batch in batches]), words, {}, weights, vectors)
