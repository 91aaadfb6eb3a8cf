"""Predictions with their labels, row by row."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from app.classifiers.predictions import Predictions
from app.classifiers.ranking import CAPACITY
from app.classifiers.weights import weighted
from app.compute.arrays import Flags, Floats, Ints, stack_optional, take_optional
from app.evaluation.statistics import PredictionStats

MAX_KEPT_CELLS = 1_000_000
"""Of a larger table, a sample of this many rows times classes is kept."""


@dataclass(frozen=True)
class ScoredRows:
    predictions: Predictions
    y: Ints
    weights: Floats | None = field(default=None, kw_only=True)
    groups: Ints | None = field(default=None, kw_only=True)
    """A key that is equal for rows that are not independent."""
    segments: Ints | None = field(default=None, kw_only=True)
    """Rows by segment columns: the key of each row's segment."""

    @property
    def _arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if name != "predictions"}

    def __getitem__(self, chosen: Flags) -> Self:
        arrays: dict[str, Any] = {
            name: take_optional(array, chosen) for name, array in self._arrays.items()
        }
        return replace(self, predictions=self.predictions[chosen], **arrays)

    def draw(self, chances: Floats, shares: Floats) -> Self:
        """Keep the rows whose chance is below their class's share, weighted to undo that."""
        kept = self[chances < shares[self.y]]
        if shares.min() == shares.max():
            return kept
        return replace(kept, weights=weighted(1 / shares[kept.y], kept.weights))

    def __add__(self, other: Self) -> Self:
        theirs = other._arrays
        arrays: dict[str, Any] = {
            name: stack_optional([mine, theirs[name]]) for name, mine in self._arrays.items()
        }
        predictions = Predictions.concatenate([self.predictions, other.predictions])
        return replace(self, predictions=predictions, **arrays)

    def stats(self, positive: int | None = None, capacity: int = CAPACITY) -> PredictionStats:
        return PredictionStats.of(
            self.predictions, self.y, self.weights, positive=positive, capacity=capacity
        )
