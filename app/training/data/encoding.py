"""Fit an encoder's imputation, scaling and spline knots to the summary of some rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from app.classifiers.design import Scale
from app.classifiers.weights import quantiles
from app.compute.arrays import Floats, Ints, row_slices, take_optional
from app.pipeline.batch import Batch
from app.pipeline.encoder import Encoder
from app.pipeline.layout import TermLayout
from app.pipeline.preprocess import Preprocess
from app.pipeline.terms.base import Rows
from app.training.data.summaries import FeatureStats, NumericStats

Scaling = tuple[Floats, Floats, Floats]
"""Each term's mean, centre and gain."""


def fit_scaling(
    layout: TermLayout,
    preprocess: Preprocess,
    summary: FeatureStats,
    subsample: Callable[[], Batch],
) -> Encoder:
    """The callback returns a sample of the rows, which only polynomials and splines need."""
    size, expand = layout.n_terms, layout.expand
    knots = np.zeros((len(layout.number_terms), (expand.splines or 0) if expand else 0))
    encoder = Encoder(layout, np.zeros(size), np.zeros(size), np.ones(size), knots)
    of_numbers = _compute_scaling(summary.spread, layout, preprocess)
    _assign(encoder, layout.number_terms, of_numbers, layout.number_features)
    if layout.encoding.categories != "codes":
        _fit_indicators(encoder, summary)
    if layout.special_values:
        _fit_special_values(encoder, summary)
    if summary.vectors is not None:
        _fit_vectors(encoder, summary.vectors, preprocess)
    if layout.derived.stop > layout.derived.start:
        return _fit_derived(encoder, subsample(), preprocess)
    return encoder


def _assign(encoder: Encoder, terms: Ints | slice, scaling: Scaling, of: Ints | slice) -> None:
    encoder.means[terms], encoder.centres[terms], encoder.gains[terms] = (a[of] for a in scaling)


def _fit_indicators(encoder: Encoder, summary: FeatureStats) -> None:
    layout = encoder.layout
    for category in layout.categories + layout.sparse_categories:
        of_levels, [of_missing] = np.split(summary.frequencies[category.feature], [-1])
        counts = np.bincount(category.slots[2:], of_levels, len(category.levels))
        counts[-1] += of_missing * category.has_missing
        shares = encoder.means[category.terms] = counts / counts.sum()
        if layout.encoding.categories == "zscored":
            encoder.centres[category.terms] = shares
            if category.terms.start < layout.n_base_terms:
                deviations = np.sqrt(shares * (1 - shares))
                encoder.gains[category.terms] = 1 / np.where(deviations > 0, deviations, np.inf)


def _fit_special_values(encoder: Encoder, summary: FeatureStats) -> None:
    layout = encoder.layout
    is_kept = [each in layout.special_values for each in layout.schema.special_values]
    shares = summary.special[is_kept] / summary.spread.total
    deviations = np.sqrt(shares * (1 - shares).clip(0))
    scaling = shares, shares, 1 / np.where(deviations > 0, deviations, np.inf)
    _assign(encoder, layout.special_terms, scaling, slice(None))


def _fit_vectors(encoder: Encoder, spread: NumericStats, preprocess: Preprocess) -> None:
    """A vector's components share one unit, so only Gower's distance rescales them."""
    layout = encoder.layout
    means, centres, gains = _compute_scaling(spread, layout, preprocess)
    if layout.encoding.scale != "minmax":
        centres, gains = means * layout.encoding.centred, np.ones_like(gains)
    for _, terms, columns in layout.vectors:
        _assign(encoder, terms, (means, centres, gains), columns)


def _fit_derived(encoder: Encoder, batch: Batch, preprocess: Preprocess) -> Encoder:
    layout = encoder.layout
    if encoder.knots.size:
        numbers = encoder.numbers.scaled(Rows(encoder, batch))
        knots = _place_knots(numbers, encoder.knots.shape[1], batch.weights)
        encoder = replace(encoder, knots=knots)
    [expansion] = encoder.expansions
    chunks = (batch[rows] for rows in row_slices(len(batch), 4 * expansion.size(layout)))
    spreads = (NumericStats.of(expansion.encode(Rows(encoder, c)), c.weights) for c in chunks)
    scaling = _compute_scaling(reduce(add, spreads), layout, preprocess, 1e-9)
    _assign(encoder, layout.derived, scaling, slice(None))
    return encoder


def _place_knots(numbers: Floats, count: int, weights: Floats | None) -> Floats:
    """Return knots at evenly spaced quantiles, features by knots. If one value spans several
    quantiles, as 0 often does, the quantiles of the distinct values are used instead."""
    shares = np.linspace(0, 1, count)
    knots = np.zeros((numbers.shape[1], count))
    for column, values in enumerate(numbers.T):
        if (known := ~np.isnan(values)).any():
            knots[column] = quantiles(values[known], shares, take_optional(weights, known))
            if not np.diff(knots[column]).all():
                knots[column] = quantiles(np.unique(values[known]), shares, None)
    return knots


def scale_for(layout: TermLayout, preprocess: Preprocess) -> Scale:
    return layout.encoding.scale or ("zscore" if preprocess.scale == "auto" else preprocess.scale)


def _compute_scaling(
    spread: NumericStats, layout: TermLayout, preprocess: Preprocess, rounding: float = 0
) -> Scaling:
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
