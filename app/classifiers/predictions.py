"""A classifier's predictions for a batch of rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from app.compute.arrays import Flags, Floats, Ints

MAX_UNVECTORISED = 32
"""For so few scores, NumPy's calls take longer than Python's arithmetic."""


class Neighbours(NamedTuple):
    """The nearest training rows of each query. Each array is queries by k, nearest first."""

    rows: Ints
    classes: Ints
    distances: Floats


@dataclass(frozen=True)
class Predictions:
    scores: Floats
    """Decision scores, rows by classes. A higher score means a more likely class."""
    choices: Ints
    """The index of each row's predicted class."""
    probabilities: Floats | None = None
    neighbours: Neighbours | None = None
    amounts: Mapping[str, Floats] = field(default_factory=dict)
    """The rows' values in each column that the decision's costs name."""

    @classmethod
    def of_scores(cls, scores: Floats) -> "Predictions":
        return cls(scores, scores.argmax(axis=1))

    @classmethod
    def of_log_odds(cls, scores: Floats) -> "Predictions":
        """Apply the softmax to scores that are log probabilities, up to a constant per row."""
        if len(scores) == 1 and scores.size <= MAX_UNVECTORISED:
            return cls(scores, scores.argmax(1), np.array([_softmax(scores.tolist()[0])]))
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return cls(scores, scores.argmax(axis=1), odds / odds.sum(axis=1, keepdims=True))

    @classmethod
    def concatenate(cls, parts: list["Predictions"]) -> "Predictions":
        if len(parts) == 1:
            return parts[0]
        probabilities = [part.probabilities for part in parts if part.probabilities is not None]
        neighbours = [part.neighbours for part in parts if part.neighbours is not None]
        return cls(
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.choices for part in parts]),
            np.concatenate(probabilities) if probabilities else None,
            Neighbours(*map(np.concatenate, zip(*neighbours, strict=True))) if neighbours else None,
            {name: np.concatenate([x.amounts[name] for x in parts]) for name in parts[0].amounts},
        )

    def __getitem__(self, rows: Flags | Ints | slice) -> "Predictions":
        """Select rows. The neighbours are dropped."""
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        amounts = {name: values[rows] for name, values in self.amounts.items()}
        return Predictions(self.scores[rows], self.choices[rows], probabilities, None, amounts)

    def with_all_classes(self, present: Flags) -> "Predictions":
        """Expand to all classes from a fit on the classes `present`. Others are never predicted."""
        if present.all():
            return self
        scores = np.repeat(self.scores.min(axis=1, keepdims=True) - 1, len(present), axis=1)
        scores[:, present], probabilities = self.scores, None
        if self.probabilities is not None:
            probabilities = np.zeros_like(scores)
            probabilities[:, present] = self.probabilities
        return Predictions(scores, np.flatnonzero(present)[self.choices], probabilities)

    def mask_overflow(self) -> "Predictions":
        """Give rows whose scores overflowed zero scores and uniform probabilities, for metrics."""
        overflowed = ~np.isfinite(self.scores).all(axis=1, keepdims=True)
        if not overflowed.any():
            return self
        probabilities = None
        if self.probabilities is not None:
            probabilities = np.where(overflowed, 1 / self.scores.shape[1], self.probabilities)
        scores = np.where(overflowed, 0, self.scores)
        return replace(self, scores=scores, probabilities=probabilities, neighbours=None)

    def runners_up(self) -> Ints:
        """Return each row's runner-up: the best-scoring class other than the predicted one."""
        if self.scores.shape[1] == 2:
            return 1 - self.choices
        chosen = self.choices[:, None] == np.arange(self.scores.shape[1])
        return np.asarray(np.where(chosen, -np.inf, self.scores).argmax(axis=1))


def _softmax(scores: list[float]) -> list[float]:
    best = max(scores)
    odds = [math.exp(score - best) for score in scores]
    total = sum(odds)
    return [share / total for share in odds]
