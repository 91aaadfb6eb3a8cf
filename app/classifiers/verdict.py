"""What a classifier says about some rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.classifiers.arrays import Flags, Floats, Ints


class Neighbours(NamedTuple):
    """Rows by k, nearest first."""

    rows: Ints
    classes: Ints
    distances: Floats


@dataclass(frozen=True)
class Verdict:
    scores: Floats
    """Rows by classes; larger is likelier."""
    choices: Ints
    probabilities: Floats | None = None
    neighbours: Neighbours | None = None

    @classmethod
    def of_scores(cls, scores: Floats) -> "Verdict":
        return cls(scores, scores.argmax(axis=1))

    @classmethod
    def of_log_odds(cls, scores: Floats) -> "Verdict":
        """For scores that are log probabilities, up to a constant in each row."""
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return cls(scores, scores.argmax(axis=1), odds / odds.sum(axis=1, keepdims=True))

    @classmethod
    def joined(cls, parts: list["Verdict"]) -> "Verdict":
        if len(parts) == 1:
            return parts[0]
        probabilities = [part.probabilities for part in parts if part.probabilities is not None]
        neighbours = [part.neighbours for part in parts if part.neighbours is not None]
        return cls(
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.choices for part in parts]),
            np.concatenate(probabilities) if probabilities else None,
            Neighbours(*map(np.concatenate, zip(*neighbours, strict=True))) if neighbours else None,
        )

    def __getitem__(self, rows: Flags) -> "Verdict":
        """Without the neighbours."""
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return Verdict(self.scores[rows], self.choices[rows], probabilities)

    def widened(self, present: Flags) -> "Verdict":
        """Over all classes, from a fit that knew only those `present`. The others never win."""
        if present.all():
            return self
        scores = np.repeat(self.scores.min(axis=1, keepdims=True) - 1, len(present), axis=1)
        scores[:, present], probabilities = self.scores, None
        if self.probabilities is not None:
            probabilities = np.zeros_like(scores)
            probabilities[:, present] = self.probabilities
        return Verdict(scores, np.flatnonzero(present)[self.choices], probabilities)

    def finite(self) -> "Verdict":
        """For counting errors: a row whose scores overflowed says nothing for any class."""
        lost = ~np.isfinite(self.scores).all(axis=1, keepdims=True)
        if not lost.any():
            return self
        probabilities = None
        if self.probabilities is not None:
            probabilities = np.where(lost, 1 / self.scores.shape[1], self.probabilities)
        return Verdict(np.where(lost, 0, self.scores), self.choices, probabilities)

    def rivals(self) -> Ints:
        """The best-scoring class of each row other than the chosen one."""
        chosen = self.choices[:, None] == np.arange(self.scores.shape[1])
        return np.asarray(np.where(chosen, -np.inf, self.scores).argmax(axis=1))
