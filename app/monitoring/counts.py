"""Histograms of the rows that a version predicted. Those of separate batches can be added."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd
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

VECTOR_CELLS = 8
"""The numbers in a cache line, and in the processor's widest vector."""
LINE_CELLS = 2048
LINES_AT_ONCE = 24
BLOCKS_A_SUM = 255 // LINES_AT_ONCE
"""So that a sum over their lines fits in a byte, since adding into a wider type is slow."""


@dataclass(frozen=True)
class Counts:
    bins: Ints
    """Rows in each feature's bins, laid out as the training rows are in `DriftReference`."""
    out_of_range: Ints
    """By feature, the rows whose number or date is far outside the training range."""
    scores: ScoreHistogram

    @classmethod
    def of(cls, pipeline: Pipeline, batch: Batch, predictions: Predictions) -> "Counts":
        return Binner(pipeline).count([batch.values], predictions)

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
                np.sort(pipeline.reference.edges[numbers]).T,
                np.full(len(numbers), -np.inf),
                np.nextafter(bounds.lows[numbers], -np.inf),
                bounds.highs[numbers],
            ]
        )

    def count(
        self, parts: Sequence[Floats], predictions: Predictions, *, ordinary: bool = False
    ) -> Counts:
        """`parts` are the values of batches. `ordinary` says that none of them drew an input
        warning, which saves looking for missing and out-of-range numbers."""
        n_rows = len(predictions.choices)
        bins, outside = np.zeros(self._n_bins, np.int64), np.zeros(self._n_features, np.int64)
        bins[self._unused_bins] = n_rows
        for part in parts if len(self._categories) else ():
            # A missing value goes to its feature's first bin, and an unseen one (-1) to the second.
            cells = np.fmax(part[:, self._categories] + 2, 0) + self._category_starts
            bins += np.bincount(cells.astype(np.int64).ravel("K"), minlength=self._n_bins)
        if len(self._numbers):
            if len(self._numbers) < self._n_features:
                parts = [part.take(self._numbers, axis=1) for part in parts]
            above = _count_above(parts, self._cuts[: len(DECILES)] if ordinary else self._cuts)
            present, from_low, past_high = (n_rows, n_rows, 0) if ordinary else above[-3:]
            outside[self._numbers] = present - from_low + past_high
            # The rows in each bin or a later one: all of them, those with a value, and so on.
            onward = np.zeros((len(DECILES) + 3, len(self._numbers)), np.int64)
            onward[0], onward[1], onward[2:-1] = n_rows, present, above[: len(DECILES)]
            bins[self._number_bins] = onward[:-1] - onward[1:]
        return Counts(bins, outside, ScoreHistogram.of(predictions))


@np.errstate()  # Restores the buffer size.
def _count_above(parts: Sequence[Floats], cuts: Floats) -> Ints:
    """Count the values of each column that exceed each of its cuts. Returns cuts by columns.

    NumPy is fast only along a long, contiguous axis, so several rows are compared as one line.
    """
    # With a buffer longer than a line, NumPy would copy the operands before comparing them.
    np.setbufsize(LINE_CELLS // VECTOR_CELLS)
    n_cuts, width = cuts.shape
    rows_a_line = max(1, LINE_CELLS // width // VECTOR_CELLS * VECTOR_CELLS)
    line_cuts = _aligned(np.tile(cuts, rows_a_line))
    blocks = [
        lines[start : start + LINES_AT_ONCE, None]
        for lines in _in_whole_lines(parts, rows_a_line)
        for start in range(0, len(lines), LINES_AT_ONCE)
    ]
    above = np.zeros(line_cuts.shape, np.uint32)
    for start in range(0, len(blocks), BLOCKS_A_SUM):
        exceeding = (block > line_cuts for block in blocks[start : start + BLOCKS_A_SUM])
        above += reduce(iadd, (each.view(np.uint8).sum(0, np.uint8) for each in exceeding))
    return np.asarray(above.reshape(n_cuts, rows_a_line, width).sum(axis=1, dtype=np.uint32), int)


def _aligned(array: Floats) -> Floats:
    """A copy that starts at a cache line, since a vector that spans two is slower to load."""
    room = np.empty(array.size + VECTOR_CELLS)
    start = -room.ctypes.data // room.itemsize % VECTOR_CELLS
    copy = room[start : start + array.size].reshape(array.shape)
    copy[:] = array
    return copy


def _in_whole_lines(parts: Sequence[Floats], rows_a_line: int) -> Iterator[Floats]:
    """The rows as lines. Those left over come last, padded with NaN, which exceeds no cut."""
    width = parts[0].shape[1]
    left_over = [part[: len(part) % rows_a_line] for part in parts]
    whole = [part[len(rest) :] for part, rest in zip(parts, left_over, strict=True)]
    padding = np.full((-sum(map(len, left_over)) % rows_a_line, width), np.nan)
    for part in [*whole, np.concatenate([*left_over, padding])]:
        yield part.reshape(-1, rows_a_line * width)
