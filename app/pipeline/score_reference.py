"""What the scores of served rows are compared with, and corrected by."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from app.classifiers.predictions import Predictions
from app.classifiers.weights import or_ones
from app.compute.arrays import Floats, Ints
from app.pipeline.score_histogram import score_bin_count, score_bins


@dataclass(frozen=True)
class ScoreReference:
    """Held-out probabilities with their outcomes, in the bins of `ScoreHistogram`.

    It does not depend on the decision rule. Weighted rows are scaled to their effective number.
    """

    rows: Annotated[Floats, "classes", "score_bins"]
    sums: Annotated[Floats, "classes", "score_bins"]
    """The sum of those rows' probabilities of the class."""
    positives: Annotated[Floats, "classes", "score_bins"]
    """How many of those rows belong to the class."""

    @classmethod
    def of(cls, held_out: Predictions, y: Ints, weights: Floats | None) -> Self:
        assert held_out.probabilities is not None
        n_classes, weights = held_out.scores.shape[1], or_ones(weights, len(y))
        size = score_bin_count(n_classes)
        cells = (score_bins(held_out) + size * np.arange(n_classes)).ravel()
        scaled = (weights * (weights.sum() / (weights @ weights)))[:, None]
        parts = np.ones(n_classes), held_out.probabilities, y[:, None] == np.arange(n_classes)
        totals = [np.bincount(cells, (scaled * part).ravel(), n_classes * size) for part in parts]
        return cls(*np.reshape(totals, (3, n_classes, size)))

    def check(self) -> None:
        parts = np.array([self.sums, self.positives])
        if not (self.rows.sum(axis=1).all() and ((parts >= 0) & (parts <= self.rows * 1.01)).all()):
            raise ValueError("its held-out histogram does not add up")
