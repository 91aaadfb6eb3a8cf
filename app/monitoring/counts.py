"""Histograms of the rows that a version predicted. Those of separate batches can be added."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from app.classifiers.predictions import Predictions
from app.compute.arrays import Floats, Ints, aligned_bytes
from app.pipeline.batch import Batch
from app.pipeline.drift import DECILES, bin_starts
from app.pipeline.input_warnings import InputBounds
from app.pipeline.model import Pipeline
from app.pipeline.schema import Schema
from app.pipeline.score_histogram import ScoreHistogram

VECTOR_CELLS = 8
"""How many float64 values fit in a cache line, and in the processor's widest vector."""
TILE_CELLS = 2048
TILES_PER_BLOCK = 24
BLOCKS_PER_SUBTOTAL = 255 // TILES_PER_BLOCK
"""So that a subtotal fits in a byte, since adding into a wider type is slow."""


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

    NumPy is fast only along a long, contiguous axis, so several rows are flattened into one tile.
    The cuts are repeated to match, and aligned, since a load that spans two cache lines is slow.
    """
    # With a buffer longer than a tile, NumPy would copy the operands before comparing them.
    np.setbufsize(TILE_CELLS // VECTOR_CELLS)
    n_cuts, width = cuts.shape
    tile_rows = max(1, TILE_CELLS // width // VECTOR_CELLS * VECTOR_CELLS)
    memory = aligned_bytes(cuts.nbytes * tile_rows, VECTOR_CELLS * cuts.itemsize)
    tiled_cuts = memory.view(np.float64).reshape(n_cuts, -1)
    tiled_cuts[:] = np.tile(cuts, tile_rows)
    blocks = [
        tiles[start : start + TILES_PER_BLOCK, None]
        for tiles in _as_tiles(parts, tile_rows)
        for start in range(0, len(tiles), TILES_PER_BLOCK)
    ]
    above = np.zeros(tiled_cuts.shape, np.uint32)
    for start in range(0, len(blocks), BLOCKS_PER_SUBTOTAL):
        subtotal = np.zeros(tiled_cuts.shape, np.uint8)
        for block in blocks[start : start + BLOCKS_PER_SUBTOTAL]:
            subtotal += (block > tiled_cuts).view(np.uint8).sum(axis=0, dtype=np.uint8)
        above += subtotal
    return np.asarray(above.reshape(n_cuts, tile_rows, width).sum(axis=1, dtype=np.uint32), int)


def _as_tiles(parts: Sequence[Floats], tile_rows: int) -> Iterator[Floats]:
    """The rows as tiles. Those left over come last, padded with NaN, which exceeds no cut."""
    width = parts[0].shape[1]
    left_over = [part[: len(part) % tile_rows] for part in parts]
    whole = [part[len(rest) :] for part, rest in zip(parts, left_over, strict=True)]
    padding = np.full((-sum(map(len, left_over)) % tile_rows, width), np.nan)
    for part in [*whole, np.concatenate([*left_over, padding])]:
        yield part.reshape(-1, tile_rows * width)
