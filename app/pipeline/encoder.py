"""Fitted preprocessing: imputes, scales and one-hot encodes a batch into a classifier's matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Annotated, Self

import numpy as np

from app.classifiers.arrays import Floats, Ints, Matrix, dense, row_slices, take_optional
from app.classifiers.design import Design, Scale
from app.classifiers.moments import Moments
from app.pipeline import expansion
from app.pipeline.batch import UNSEEN, Batch
from app.pipeline.layout import Category, TermLayout
from app.pipeline.preprocess import Preprocess
from app.values import Label

LOWEST_SLOT = UNSEEN - 1
"""A category's slots are a missing value, an unseen level, and then its levels."""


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
    """For each categorical feature's index, the weight of each level and then of the gaps."""
    vectors: NumericStats | None = None
    """Of the components of the vector features."""

    @classmethod
    def of(cls, batch: Batch, n_levels: dict[int, int]) -> "FeatureStats":
        values, weights = batch.values, batch.weights
        frequencies = {
            position: np.bincount(
                np.nan_to_num(values[:, position], nan=n).astype(int), weights, n + 1
            ).astype(float)
            for position, n in n_levels.items()
        }
        vectors = None if batch.vectors is None else NumericStats.of(batch.vectors, weights)
        return cls(NumericStats.of(values, weights), frequencies, vectors)

    def __add__(self, other: "FeatureStats") -> "FeatureStats":
        frequencies = {
            key: counts + other.frequencies[key] for key, counts in self.frequencies.items()
        }
        vectors = self.vectors + other.vectors if self.vectors and other.vectors else None
        return FeatureStats(self.spread + other.spread, frequencies, vectors)


@dataclass(frozen=True)
class Encoder:
    """Encodes each term u as (u − centre) · gain. The gain of a constant term is 0."""

    layout: TermLayout
    means: Annotated[Floats, "terms"]
    """The values imputed for a missing number, and for the indicators of an unseen level."""
    centres: Annotated[Floats, "terms"]
    gains: Annotated[Floats, "terms"]
    knots: Annotated[Floats, "numbers", "knots"]

    @classmethod
    def fit(
        cls,
        layout: TermLayout,
        preprocess: Preprocess,
        summary: FeatureStats,
        subsample: Callable[[], Batch],
    ) -> Self:
        """Fit the scaling from `summary`. The callback returns a sample of rows, which is used
        only to place spline knots and to scale derived terms."""
        size, expand = layout.n_terms, layout.expand
        knots = np.zeros((len(layout.number_terms), (expand.splines or 0) if expand else 0))
        encoder = cls(layout, np.zeros(size), np.zeros(size), np.ones(size), knots)
        for array, values in zip(
            encoder._arrays, _compute_scaling(summary.spread, layout, preprocess), strict=True
        ):
            array[layout.number_terms] = values[layout.number_features]
        if layout.encoding.categories != "codes":
            for category in layout.categories:
                counts = summary.frequencies[category.feature][: len(category.levels)]
                encoder._fit_indicators(category.terms, counts / counts.sum())
        if summary.vectors is not None:
            encoder._fit_vectors(summary.vectors, preprocess)
        if layout.factors:
            encoder._fit_derived(subsample(), preprocess)
        return encoder

    @property
    def _arrays(self) -> tuple[Floats, Floats, Floats]:
        return self.means, self.centres, self.gains

    def _fit_indicators(self, terms: slice, shares: Floats) -> None:
        self.means[terms] = shares
        if self.layout.encoding.categories == "zscored":
            deviations = np.sqrt(shares * (1 - shares))
            self.centres[terms] = shares
            self.gains[terms] = 1 / np.where(deviations > 0, deviations, np.inf)

    def _fit_vectors(self, spread: NumericStats, preprocess: Preprocess) -> None:
        """A vector's components share one unit, so only Gower's distance rescales them."""
        means, centres, gains = _compute_scaling(spread, self.layout, preprocess)
        if self.layout.encoding.scale != "minmax":
            centres, gains = means * self.layout.encoding.centred, np.ones_like(gains)
        for _, terms, columns in self.layout.vectors:
            for array, values in zip(self._arrays, (means, centres, gains), strict=True):
                array[terms] = values[columns]

    def _fit_derived(self, batch: Batch, preprocess: Preprocess) -> None:
        numbers, layout = self._encode_base_terms(batch)[:, self.layout.number_terms], self.layout
        if self.knots.size:
            self.knots[...] = expansion.place_knots(numbers, self.knots.shape[1], batch.weights)
        chunks = row_slices(len(numbers), 4 * len(layout.factors))
        spread = reduce(
            add,
            (
                NumericStats.of(
                    self.expand_numbers(numbers[rows]), take_optional(batch.weights, rows)
                )
                for rows in chunks
            ),
        )
        for array, values in zip(
            self._arrays, _compute_scaling(spread, layout, preprocess, 1e-9), strict=True
        ):
            array[layout.derived] = values

    def encode(self, batch: Batch) -> Matrix:
        """Return the design matrix, with its terms in the order of the layout."""
        x = self.encode_dense(batch)
        rest = [_encode_sparse_category(each, batch) for each in self.layout.sparse_categories]
        rest += [] if batch.words is None else [batch.words]
        if not rest:
            return x
        if not self.layout.encoding.sparse:
            return np.hstack([x, *map(dense, rest)])
        from scipy import sparse

        return sparse.hstack([sparse.csr_array(x), *rest], format="csr")

    def encode_dense(self, batch: Batch) -> Floats:
        """Return the base and derived terms."""
        x, derived = self._encode_base_terms(batch), self.layout.derived
        if not self.layout.factors:
            return x
        expanded = self.expand_numbers(x[:, self.layout.number_terms])
        return np.hstack([x, (expanded - self.centres[derived]) * self.gains[derived]])

    @cached_property
    def _is_one_to_one(self) -> bool:
        return len(self.layout.number_terms) == len(self.layout.schema.features)

    def _place_base_terms(self, batch: Batch) -> Floats:
        """Return the raw numbers and vectors, and the encoded categories. It may be a view."""
        if self._is_one_to_one:
            return batch.values
        layout = self.layout
        x = np.empty((len(batch), layout.n_base_terms), order="F")
        x[:, layout.number_terms] = batch.values[:, layout.number_features]
        for category in layout.categories:
            codes = batch.values[:, category.feature]
            x[:, category.terms] = self._encode_category(category, codes)
        for _, terms, columns in layout.vectors:
            assert batch.vectors is not None
            x[:, terms] = batch.vectors[:, columns]
        return x

    def _encode_base_terms(self, batch: Batch) -> Floats:
        """Impute, encode and scale the numbers, the categories and the vectors."""
        layout, x = self.layout, self._place_base_terms(batch)
        base = slice(layout.n_base_terms)
        if not layout.encoding.keeps_missing and (missing := np.isnan(x)).any():
            x = np.where(missing, self.means[base], x)
        x = x - self.centres[base]
        x *= self.gains[base]
        return x

    def _encode_category(self, category: Category, codes: Floats) -> Floats:
        """Encode a category as ordinal codes or one-hot indicators. The indicators of an unseen
        level are the training frequencies."""
        size = len(category.levels)
        codes = codes if self.layout.encoding.keeps_missing else _fill_gaps(category, codes)
        if self.layout.encoding.categories == "codes":
            return codes[:, None]
        shares, indicators = self.means[category.terms], codes[:, None] == np.arange(size)
        return np.where((indicators @ shares > 0)[:, None], indicators, shares)

    def indicators(self, category: Category) -> Floats:
        """Return a dense category's unscaled terms for each slot."""
        return self._encode_category(category, _slot_codes(category))

    def level_scores(self, category: Category, weights: Floats) -> Floats:
        """Return the category's part of `x @ weights` for each slot."""
        terms, codes = category.terms, _fill_gaps(category, _slot_codes(category)).astype(np.int64)
        if terms.start >= self.layout.n_base_terms:  # Sparse indicators are not scaled.
            return np.where((codes == UNSEEN)[:, None], 0, weights[terms][codes])
        shares, slopes = self.means[terms], weights[terms] * self.gains[terms, None]
        seen = (codes != UNSEEN) & (shares[codes] > 0)
        return (
            np.where(seen[:, None], slopes[codes], shares @ slopes) - self.centres[terms] @ slopes
        )

    def expand_numbers(self, numbers: Floats) -> Floats:
        if self.knots.size:
            return expansion.splines(numbers, self.knots)
        return expansion.products(numbers, self.layout.factors)

    def design(self, classes: Sequence[Label]) -> Design:
        scales = 1 / np.where(self.gains > 0, self.gains, 1)
        return Design(classes, self.layout.terms, self.centres, scales)


def _slot_codes(category: Category) -> Floats:
    return np.array([np.nan, *range(UNSEEN, len(category.levels))])


def _fill_gaps(category: Category, codes: Floats) -> Floats:
    missing = len(category.levels) - 1 if category.has_missing else UNSEEN
    return np.where(np.isnan(codes), missing, codes)


def _encode_sparse_category(category: Category, batch: Batch) -> Matrix:
    from scipy import sparse

    codes = _fill_gaps(category, batch.values[:, category.feature]).astype(np.int32)
    seen = codes != UNSEEN
    starts = np.append(0, seen.cumsum()).astype(np.int32)
    shape = len(codes), len(category.levels)
    return sparse.csr_array((np.ones(starts[-1]), codes[seen], starts), shape)


def scale_for(layout: TermLayout, preprocess: Preprocess) -> Scale:
    return layout.encoding.scale or ("zscore" if preprocess.scale == "auto" else preprocess.scale)


def _compute_scaling(
    spread: NumericStats, layout: TermLayout, preprocess: Preprocess, rounding: float = 0
) -> tuple[Floats, Floats, Floats]:
    """Return each column's mean, centre and gain. A column whose range is at most `rounding`
    times its magnitude is treated as constant."""
    known = spread.lows <= spread.highs
    lows, highs = np.where(known, [spread.lows, spread.highs], 0)
    magnitudes, means = np.maximum(-lows, highs), spread.means.clip(lows, highs)
    varies = highs - lows > rounding * magnitudes
    low, high = (0, 1) if layout.encoding.scale else preprocess.range or (0, 1)
    units = (highs - lows) / (high - low)
    centres, units = {
        "none": (np.zeros_like(means), np.ones_like(means)),
        "zscore": (means, spread.deviations),
        "minmax": (lows - low * units, units),
        "max": (np.zeros_like(means), magnitudes),
    }[scale_for(layout, preprocess)]
    gains = 1 / np.where(varies & (units > 0), units, np.inf)
    return means, means if layout.encoding.centred else centres, gains
