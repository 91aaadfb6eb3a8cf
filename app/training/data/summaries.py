"""Summaries of the training rows' features, which merge across chunks and folds.

A method such as LDA needs only each class's moments. Where every feature is a number, those are
gathered with the summary and also give its means and deviations, so the fit takes no further pass.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from app.classifiers.moments import Moments, Scatter
from app.classifiers.weights import or_ones, sum_by
from app.compute.arrays import Floats, Ints, row_slices
from app.pipeline.batch import Batch
from app.pipeline.encoder import Encoder
from app.pipeline.schema import Schema

CHUNK_CELLS = 1 << 19
MIN_CHUNK_ROWS = 2_048
MAX_OFFSET = 1e4
"""How many scales from 0 a number may lie before the rounding of its raw class means matters."""


@dataclass(frozen=True)
class NumericStats:
    """The mean, standard deviation, minimum and maximum of each column. NaN is skipped."""

    total: float
    """The summed weight of the rows."""
    missing: Ints
    """The number of rows that have no value."""
    moments: Moments
    lows: Floats
    highs: Floats

    @classmethod
    def of(
        cls, values: Floats, weights: Floats | None = None, moments: Moments | None = None
    ) -> "NumericStats":
        """Pass the values' `moments` if they are known already."""
        if moments is None:
            moments = Moments.of(values, np.zeros(len(values), np.int64), 1, "diagonal", weights)
        missing = len(values) - moments.counts[0] if weights is None else np.isnan(values).sum(0)
        return cls(
            len(values) if weights is None else float(weights.sum()),
            missing.astype(np.int64),
            moments,
            np.fmin.reduce(values, axis=0, initial=np.inf),
            np.fmax.reduce(values, axis=0, initial=-np.inf),
        )

    def __add__(self, other: "NumericStats") -> "NumericStats":
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        total, missing = self.total + other.total, self.missing + other.missing
        return NumericStats(total, missing, self.moments + other.moments, lows, highs)

    @property
    def means(self) -> Floats:
        return np.asarray(self.moments.means[0])

    @property
    def deviations(self) -> Floats:
        """Standard deviations after mean imputation, with the divisor N."""
        return np.asarray(np.sqrt(self.moments.squares[0] / self.total))


@dataclass(frozen=True)
class FeatureStats:
    spread: NumericStats
    frequencies: dict[int, Floats]
    """For each categorical feature's index, the weight of each level and then of the missing
    values."""
    counts: dict[int, Floats]
    """The same in rows, whatever their weights."""
    vectors: NumericStats | None = None
    """Of the components of the vector features."""
    special: Floats = field(default_factory=lambda: np.zeros(0))
    """The weight of each of the schema's special values, which `spread` leaves out."""

    @classmethod
    def of(cls, schema: Schema, batch: Batch, n_levels: dict[int, int]) -> "FeatureStats":
        values, weights = batch.values, batch.weights
        frequencies, counts = {}, {}
        for position, n in n_levels.items():
            codes = np.fmin(values[:, position], n).astype(np.int64)
            counts[position] = frequencies[position] = sum_by(codes, None, n + 1)
            if weights is not None:
                frequencies[position] = sum_by(codes, weights, n + 1)
        vectors = None if batch.vectors is None else NumericStats.of(batch.vectors, weights)
        spread = NumericStats.of(schema.mask_special(values), weights)
        special = np.zeros(len(schema.special_values))
        for index, (at, code) in enumerate(schema.special_values):
            is_code = values[:, at] == code
            special[index] = or_ones(weights, len(values))[is_code].sum()
            spread.missing[at] -= np.count_nonzero(is_code)
        return cls(spread, frequencies, counts, vectors, special)

    def __add__(self, other: "FeatureStats") -> "FeatureStats":
        return FeatureStats(
            self.spread + other.spread,
            {at: mine + other.frequencies[at] for at, mine in self.frequencies.items()},
            {at: mine + other.counts[at] for at, mine in self.counts.items()},
            self.vectors + other.vectors if self.vectors and other.vectors else None,
            self.special + other.special,
        )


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
            return RowSummary(FeatureStats.of(self.schema, batch, self._levels))
        by_class = Moments.of(batch.values, y, self.n_classes, self.scatter, batch.weights)
        spread = NumericStats.of(batch.values, batch.weights, by_class.merge_classes())
        return RowSummary(FeatureStats(spread, {}, {}), by_class, self.scatter)

    @cached_property
    def _levels(self) -> dict[int, int]:
        return {
            position: len(self.schema.levels(feature))
            for position, feature in enumerate(self.schema.features)
            if feature.used and feature.type == "categorical"
        }
