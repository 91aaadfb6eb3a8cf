"""A histogram of each class's scores, which can be added to another.

The bins are of equal width in asinh(log odds / 2): narrow near a probability of one half, and wide
in the tails, which reach the limits of float64. For a model without probabilities, each class's
margin over its best rival takes the place of log odds. Histograms are stored, so their bins must
not change.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from app.classifiers.predictions import Predictions
from app.compute.arrays import Floats, Ints
from app.pipeline.postprocessing import margins

REACH = 3.6
"""The outer edge on the scale of the bins, which is log odds of 36.6. The first and last bins
also hold all that lies beyond it."""


def score_bin_count(n_classes: int) -> int:
    """Fewer bins for many classes, to keep the histogram small."""
    return 128 if n_classes <= 16 else 32


@np.errstate(divide="ignore", over="ignore")
def score_bins(predictions: Predictions) -> Ints:
    """Return the bin of each score, as rows by classes. The scores must be finite."""
    if (probabilities := predictions.probabilities) is None:
        log_odds = margins(predictions.scores)
    else:
        log_odds = np.log((probabilities / abs(1 - probabilities)).astype(np.float32))
    size = score_bin_count(log_odds.shape[1])
    half = log_odds / 2
    asinh = np.copysign(np.log(abs(half) + np.sqrt(half * half + 1)), half)  # NumPy's own is slow.
    positions = asinh * (size / (2 * REACH)) + size // 2
    return np.asarray(positions.clip(0, size - 1).astype(np.int64))


@dataclass(frozen=True)
class ScoreHistogram:
    """Both arrays have the shape (2, classes, bins).

    `[1, k]` is of the rows that were given class k, and `[0, k]` of the others, each binned by its
    score for k. So the histogram reflects whatever decision rule gave the classes.
    """

    rows: Floats
    sums: Floats
    """The sum of those rows' probabilities of k. Zero for a model without probabilities."""

    @classmethod
    def empty(cls, n_classes: int) -> Self:
        shape = (2, n_classes, score_bin_count(n_classes))
        return cls(np.zeros(shape), np.zeros(shape))

    @classmethod
    def of(cls, predictions: Predictions) -> Self:
        return cls.of_runs(predictions, np.array([len(predictions.scores)]))[0]

    @classmethod
    def of_runs(cls, predictions: Predictions, sizes: Ints) -> list[Self]:
        """One for each run of consecutive rows."""
        n_rows, n_classes = predictions.scores.shape
        size = score_bin_count(n_classes)
        shape, width = (len(sizes), 2, n_classes, size), 2 * n_classes * size
        cells = score_bins(predictions).ravel() + np.tile(size * np.arange(n_classes), n_rows)
        cells[predictions.choices + n_classes * np.arange(n_rows)] += n_classes * size
        if len(sizes) > 1:
            cells += np.repeat(width * np.arange(len(sizes)), n_classes * sizes)
        rows = np.bincount(cells, minlength=len(sizes) * width).astype(np.float64)
        sums = np.zeros_like(rows)
        if predictions.probabilities is not None:
            sums += np.bincount(cells, predictions.probabilities.ravel(), len(rows))
        return list(map(cls, rows.reshape(shape), sums.reshape(shape)))

    def __add__(self, other: "ScoreHistogram") -> "ScoreHistogram":
        return ScoreHistogram(self.rows + other.rows, self.sums + other.sums)

    @property
    def predicted(self) -> Ints:
        """How many rows were given each class."""
        return np.asarray(self.rows[1].sum(axis=1), np.int64)
