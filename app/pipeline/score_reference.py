"""What the scores of served rows are compared with, and corrected by."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from app.classifiers.arrays import Floats, Ints
from app.classifiers.predictions import Predictions
from app.pipeline.score_histogram import ScoreHistogram, score_bins


@dataclass(frozen=True)
class ScoreReference:
    """Held-out probabilities with their outcomes, in the bins of `ScoreHistogram`.

    It does not depend on the decision rule. Each row counts once, as a served row does.
    """

    rows: Annotated[Floats, "classes", "score_bins"]
    sums: Annotated[Floats, "classes", "score_bins"]
    """The sum of those rows' probabilities of the class."""
    positives: Annotated[Floats, "classes", "score_bins"]
    """How many of those rows belong to the class."""

    @classmethod
    def of(cls, held_out: Predictions, y: Ints) -> Self:
        histogram = ScoreHistogram.of(held_out)
        positives = np.zeros(histogram.rows.shape[1:])
        np.add.at(positives, (y, score_bins(held_out)[np.arange(len(y)), y]), 1)
        return cls(histogram.rows.sum(axis=0), histogram.sums.sum(axis=0), positives)

    def areas(self) -> list[float | None]:
        """Each class's ROC AUC, with the rows of one bin tied."""
        negatives = self.rows - self.positives
        ordered = (self.positives * (np.cumsum(negatives, axis=1) - negatives / 2)).sum(axis=1)
        pairs = self.positives.sum(axis=1) * negatives.sum(axis=1)
        return [float(a / b) if b else None for a, b in zip(ordered, pairs, strict=True)]

    def check(self) -> None:
        parts = np.array([self.sums, self.positives])
        if not (self.rows.sum(axis=1).all() and ((parts >= 0) & (parts <= self.rows * 1.01)).all()):
            raise ValueError("its held-out histogram does not add up")
