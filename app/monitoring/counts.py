"""Histograms of the rows that a version predicted. Those of separate batches can be added."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from app.classifiers.arrays import Floats, Ints
from app.classifiers.predictions import Predictions
from app.pipeline.batch import Batch
from app.pipeline.drift import DECILES, bin_starts
from app.pipeline.input_warnings import InputBounds
from app.pipeline.model import Pipeline
from app.pipeline.schema import Schema
from app.pipeline.score_histogram import ScoreHistogram

LINE_CELLS = 1024
LINES_AT_ONCE = 128
"""At most 255, so that a sum over the lines fits in a byte."""


@dataclass(frozen=True)
class Counts:
    bins: Ints
    """Rows in each feature's bins, laid out as the training rows are in `DriftReference`."""
    out_of_range: Ints
    """By feature, the rows whose number or date is far outside the training range."""
    scores: ScoreHistogram

    @classmethod
    def of(cls, pipeline: Pipeline, batch: Batch, predictions: Predictions) -> "Counts":
        return Binner(pipeline).count(batch.values, predictions)

    @classmethod
    def empty(cls, pipeline: Pipeline) -> Self:
        return cls(
            np.zeros_like(pipeline.reference.counts),
            np.zeros(len(pipeline.schema.features), np.int64),
            ScoreHistogram.empty(len(pipeline.classes)),
        )

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.bins + other.bins,
            self.out_of_range + other.out_of_range,
            self.scores + other.scores,
        )

    @property
    def rows(self) -> int:
        return int(self.scores.rows[1].sum())

    def missing(self, schema: Schema) -> Ints:
        """By feature, the rows with no value. A feature that is not used has none."""
        used = [feature.used for feature in schema.features]
        return np.where(used, self.bins[bin_starts(schema)[:-1]], 0)

    def unseen(self, schema: Schema) -> Ints:
        """By feature, the rows with a category that training never met."""
        categorical = [feature.type == "categorical" for feature in schema.features]
        return np.where(categorical, self.bins[bin_starts(schema)[:-1] + 1], 0)

    def flatten(self) -> Floats:
        """The stored form: one vector, which can be added to another without knowing the model."""
        parts = [self.bins, self.out_of_range, self.scores.rows.ravel(), self.scores.sums.ravel()]
        return np.concatenate(parts, dtype=np.float64)

    @classmethod
    def unflatten(cls, vector: Floats, like: "Counts") -> Self:
        bins, outside, scores = np.split(
            vector, np.cumsum([len(like.bins), len(like.out_of_range)])
        )
        histogram = ScoreHistogram(*scores.reshape(2, *like.scores.rows.shape))
        return cls(bins.astype(np.int64), outside.astype(np.int64), histogram)


class Binner:
    """Counts rows for one version. It gives the bins of `bin_counts`, many times faster.

    No number is assigned to a bin. Instead the numbers above each edge are counted, and a bin's
    count is the difference between its two edges' counts.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        schema, bounds = pipeline.schema, InputBounds.of(pipeline.schema)
        starts = bin_starts(schema)
        categorical = np.array([feature.type == "categorical" for feature in schema.features])
        self._n_bins, self._n_features = int(starts[-1]), len(schema.features)
        self._unused_bins = starts[:-1][bounds.unused]
        self._categories = np.flatnonzero(categorical & ~bounds.unused)
        self._category_starts = starts[self._categories]
        self._numbers = numbers = np.flatnonzero(~categorical & ~bounds.unused)
        self._number_bins = starts[numbers] + np.arange(len(DECILES) + 2)[:, None]
        self._cuts = np.vstack(
            [
                np.full(len(numbers), -np.inf),
                np.sort(pipeline.reference.edges[numbers]).T,
                np.nextafter(bounds.lows[numbers], -np.inf),
                bounds.highs[numbers],
            ]
        )

    def count(self, values: Floats, predictions: Predictions) -> Counts:
        """`values` are those of a `Batch`."""
        bins, outside = np.zeros(self._n_bins, np.int64), np.zeros(self._n_features, np.int64)
        if len(self._categories):
            # A missing value goes to its feature's first bin, and an unseen one (-1) to the second.
            cells = np.fmax(values[:, self._categories] + 2, 0) + self._category_starts
            bins += np.bincount(cells.astype(np.int64).ravel("K"), minlength=self._n_bins)
        if len(self._numbers):
            only_numbers = len(self._numbers) == self._n_features
            above = _count_above(values if only_numbers else values[:, self._numbers], self._cuts)
            # The rows in each bin or a later one: all of them, those with a value, and so on.
            bins[self._number_bins[0]] = len(values)
            bins[self._number_bins[1:]] = above[:-2]
            bins[self._number_bins[:-1]] -= above[:-2]
            outside[self._numbers] = above[0] - above[-2] + above[-1]
        bins[self._unused_bins] = len(values)
        return Counts(bins, outside, ScoreHistogram.of(predictions))


@np.errstate()  # Restores the buffer size.
def _count_above(values: Floats, cuts: Floats) -> Ints:
    """Count the values of each column that exceed each of its cuts. Returns cuts by columns.

    NumPy is fast only along a long, contiguous axis, so several rows are compared as one line.
    """
    # With its usual buffer, NumPy would copy the operands before comparing them.
    np.setbufsize(64)
    n_cuts, width = cuts.shape
    rows_a_line = max(1, min(LINE_CELLS // width, len(values)))
    rest = len(values) % rows_a_line
    lines = values[rest:].reshape(-1, 1, rows_a_line * width)
    line_cuts = np.tile(cuts, rows_a_line)
    above = np.zeros(line_cuts.shape, np.int64)
    above[:, : rest * width] = values[:rest].ravel() > line_cuts[:, : rest * width]
    for start in range(0, len(lines), LINES_AT_ONCE):
        exceeds = lines[start : start + LINES_AT_ONCE] > line_cuts
        above += exceeds.view(np.uint8).sum(axis=0, dtype=np.uint8)
    return np.asarray(above.reshape(n_cuts, rows_a_line, width).sum(axis=1))
