"""Histograms of the rows that a version predicted. Those of separate batches can be added."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from app.classifiers.predictions import Predictions
from app.compute.arrays import Floats, Ints
from app.pipeline.batch import Batch
from app.pipeline.drift import FeatureBins, bin_starts
from app.pipeline.input_warnings import InputBounds
from app.pipeline.model import Pipeline
from app.pipeline.schema import Schema
from app.pipeline.score_histogram import ScoreHistogram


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
    """Counts rows for one version."""

    def __init__(self, pipeline: Pipeline) -> None:
        schema = pipeline.schema
        self._bins = FeatureBins(schema, pipeline.reference.edges)
        self._bounds = InputBounds.of(schema)
        self._has_range = schema.used & [f.type != "categorical" for f in schema.features]

    def count(self, parts: Sequence[Floats], predictions: Predictions) -> Counts:
        """`parts` are the values of batches."""
        return self.count_runs(parts, predictions, np.array([len(predictions.choices)]))[0]

    def count_runs(
        self, parts: Sequence[Floats], predictions: Predictions, sizes: Ints
    ) -> list[Counts]:
        """Count runs of consecutive rows apart. Of several, none may be empty."""
        by_column = np.empty((len(predictions.choices), len(self._has_range)), order="F")
        values = np.concatenate(parts, out=by_column)
        flags = (values < self._bounds.lows) | (values > self._bounds.highs)
        outside = flags.sum(axis=0, keepdims=True)
        if len(sizes) > 1:
            outside = np.add.reduceat(flags, sizes.cumsum() - sizes, dtype=np.int64)
        bins = self._bins.count_runs(values, sizes).astype(np.int64)
        scores = ScoreHistogram.of_runs(predictions, sizes)
        return list(map(Counts, bins, outside * self._has_range, scores))
