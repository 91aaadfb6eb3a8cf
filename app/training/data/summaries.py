"""Summaries of the training rows' features, which merge across chunks and folds.

A method such as LDA needs only each class's moments. Where every feature is a number, those are
gathered with the summary and also give its means and deviations, so the fit takes no further pass.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from app.classifiers.arrays import Ints, row_slices
from app.classifiers.moments import Moments, Scatter
from app.pipeline.batch import Batch
from app.pipeline.encoder import Encoder, FeatureStats, NumericStats
from app.pipeline.schema import Schema

CHUNK_CELLS = 1 << 19
MIN_CHUNK_ROWS = 2_048
MAX_OFFSET = 1e4
"""How many scales from 0 a number may lie before the rounding of its raw class means matters."""


@dataclass(frozen=True)
class RowSummary:
    features: FeatureStats
    by_class: Moments | None = None
    """The moments of the raw numbers, if they were gathered."""
    scatter: Scatter | None = None

    @np.errstate(all="ignore")
    def __add__(self, other: "RowSummary") -> "RowSummary":
        by_class = self.by_class + other.by_class if self.by_class and other.by_class else None
        return RowSummary(self.features + other.features, by_class, self.scatter)

    def encoded_moments(self, encoder: Encoder, kind: Scatter) -> Moments | None:
        """Return the class moments under an encoder that only shifts and scales, if known."""
        if self.by_class is None or kind != self.scatter:
            return None
        means = self.by_class.mean
        if encoder.layout.n_terms != len(means) or (abs(means) * encoder.gains > MAX_OFFSET).any():
            return None
        return self.by_class.transform(encoder.gains, -encoder.centres * encoder.gains)


@dataclass(frozen=True)
class Summariser:
    schema: Schema
    n_classes: int
    n_folds: int
    """How many fold ids to summarise apart. With 1, all rows are summarised together."""
    scatter: Scatter | None = None
    """The class moments to gather too, for a schema of numbers only."""

    @np.errstate(all="ignore")  # a later check names any feature that overflows
    def summarise(self, batch: Batch, y: Ints, fold_ids: Ints) -> list[RowSummary]:
        """Return each fold id's summary. The rows are taken in chunks that fit the CPU cache."""
        batch = replace(batch, words=None)
        step = max(MIN_CHUNK_ROWS, CHUNK_CELLS // self.schema.width, 64 * self.n_classes)
        chunks = row_slices(len(y), 1, step * self.n_folds)
        by_chunk = [self._summarise_folds(batch[rows], y[rows], fold_ids[rows]) for rows in chunks]
        return [reduce(add, parts) for parts in zip(*by_chunk, strict=True)]

    def _summarise_folds(self, batch: Batch, y: Ints, fold_ids: Ints) -> list[RowSummary]:
        if self.n_folds == 1:
            return [self._summarise_rows(batch, y)]
        folds = (np.flatnonzero(fold_ids == fold_id) for fold_id in range(self.n_folds))
        return [self._summarise_rows(batch[rows], y[rows]) for rows in folds]

    def _summarise_rows(self, batch: Batch, y: Ints) -> RowSummary:
        if self.scatter is None:
            return RowSummary(FeatureStats.of(batch, self._levels))
        by_class = Moments.of(batch.values, y, self.n_classes, self.scatter, batch.weights)
        spread = NumericStats.of(batch.values, batch.weights, by_class.merge_classes())
        return RowSummary(FeatureStats(spread, {}), by_class, self.scatter)

    @cached_property
    def _levels(self) -> dict[int, int]:
        return {
            position: len(self.schema.levels(feature))
            for position, feature in enumerate(self.schema.features)
            if feature.used and feature.type == "categorical"
        }
