"""A linear model's encoder and weights, compiled so that scoring builds no design matrix.

A row's scores are the intercepts plus one part for each kind of term:

    categories   a lookup of each level's part of the scores
    numbers      slopes or, under `ramps`, an interpolation between knots
    vectors      slopes
    words        slopes of the counts
    pairs        weighted products of factors
    kernel       weighted similarities to the landmarks

Each part covers all of its features at once, so the count of NumPy calls, which is what one row
costs, does not grow with the features. `Encoder` defines the terms, and tests hold the plan to it.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from app.classifiers.arrays import Floats, Ints, any_true, row_slices
from app.classifiers.base import Linear
from app.classifiers.predictions import Predictions
from app.pipeline.basis.encoder import BasisEncoder, BasisLayout
from app.pipeline.basis.terms import ramp
from app.pipeline.batch import Batch
from app.pipeline.encoder import LOWEST_SLOT, Encoder
from app.pipeline.layout import Category

CHUNK_CELLS = 1 << 17
"""Rows are scored in chunks whose working arrays fit the processor's cache."""

Part = Callable[[Batch], Floats]
"""Gives its part of the scores, as rows by classes."""


class ScoringPlan:
    @np.errstate(all="ignore")
    def __init__(self, encoder: Encoder, classifier: Linear) -> None:
        layout = encoder.layout
        self._classifier, self._intercepts = classifier, classifier.intercepts[None]
        self._parts = list(_compile(encoder, classifier.weights))
        lookups = len(layout.categories + layout.sparse_categories) * len(classifier.intercepts)
        self._width = layout.schema.width + layout.derived.stop - layout.derived.start + lookups

    @np.errstate(all="ignore")
    def predict(self, batch: Batch) -> Predictions:
        if len(batch) * self._width <= CHUNK_CELLS:
            return self._classifier.classify(self._scores(batch))
        chunks = row_slices(len(batch), self._width, CHUNK_CELLS)
        return self._classifier.classify(np.vstack([self._scores(batch[rows]) for rows in chunks]))

    def _scores(self, batch: Batch) -> Floats:
        scores = self._intercepts
        for part in self._parts:
            scores = scores + part(batch)
        return scores


def _compile(encoder: Encoder, weights: Floats) -> Iterator[Part]:
    layout = encoder.layout
    if categories := layout.categories + layout.sparse_categories:
        yield _Lookups(categories, [encoder.level_scores(each, weights) for each in categories])
    if isinstance(encoder, BasisEncoder):
        yield _Basis(encoder, weights)
    elif len(layout.number_terms):
        yield _Numbers(encoder, weights)
    if layout.vectors:
        yield _Vectors(encoder, weights)
    if layout.schema.vocabularies:
        yield _Words(weights[layout.first_word :])


class _Tables:
    """Several tables end to end, each indexed by the code of one feature."""

    def __init__(self, features: Sequence[int] | Ints, tables: Sequence[Floats]) -> None:
        self._features, self._entries = np.array(features), np.concatenate(tables)
        self._starts = np.cumsum([[0.0, *map(len, tables[:-1])]], axis=1) - LOWEST_SLOT

    def find(self, values: Floats) -> Floats:
        """Return the entries as rows by tables. `fmax` sends a missing value to the lowest slot."""
        slots = np.fmax(values.take(self._features, 1), float(LOWEST_SLOT)) + self._starts
        entries: Floats = self._entries.take(slots.astype(np.intp), 0)
        return entries


class _Lookups:
    def __init__(self, categories: Sequence[Category], tables: Sequence[Floats]) -> None:
        self._tables = _Tables([each.feature for each in categories], tables)
        self._ones = np.ones(len(tables))

    def __call__(self, batch: Batch) -> Floats:
        return self._ones @ self._tables.find(batch.values)


class _Scaling:
    """Imputes, centres and scales some terms. Folding this into the weights would lose digits."""

    def __init__(self, encoder: Encoder, terms: Ints | slice) -> None:
        self._means, self._centres = encoder.means[None, terms], encoder.centres[None, terms]
        self._gains = encoder.gains[None, terms]

    def impute(self, columns: Floats) -> Floats:
        gaps = np.isnan(columns)
        return np.where(gaps, self._means, columns) if any_true(gaps) else columns

    def scale(self, columns: Floats) -> Floats:
        scaled = columns - self._centres
        scaled *= self._gains
        return scaled


class _Numbers:
    """Numbers and dates, with their polynomials or splines."""

    def __init__(self, encoder: Encoder, weights: Floats) -> None:
        layout = encoder.layout
        are_all = len(layout.number_features) == len(layout.schema.features)
        self._features = None if are_all else layout.number_features
        self._scaling = _Scaling(encoder, layout.number_terms)
        self._slopes = weights[layout.number_terms]
        self._expand = encoder.expand_numbers if layout.factors else None
        self._derived_scaling = _Scaling(encoder, layout.derived)
        self._derived_slopes = weights[layout.derived]

    def __call__(self, batch: Batch) -> Floats:
        numbers = batch.values if self._features is None else batch.values.take(self._features, 1)
        scaled = self._scaling.scale(self._scaling.impute(numbers))
        scores: Floats = scaled.dot(self._slopes)
        if self._expand:
            scores += self._derived_scaling.scale(self._expand(scaled)).dot(self._derived_slopes)
        return scores


class _Vectors:
    def __init__(self, encoder: Encoder, weights: Floats) -> None:
        self.terms = np.r_[tuple(vector.terms for vector in encoder.layout.vectors)]
        self._scaling, self._slopes = _Scaling(encoder, self.terms), weights[self.terms]

    def components(self, batch: Batch) -> Floats:
        assert batch.vectors is not None
        return self._scaling.impute(batch.vectors)

    def __call__(self, batch: Batch) -> Floats:
        return self._scaling.scale(self.components(batch)) @ self._slopes


class _Words:
    def __init__(self, weights: Floats) -> None:
        self._weights = np.ascontiguousarray(weights)

    def __call__(self, batch: Batch) -> Floats:
        assert batch.words is not None
        return np.asarray(batch.words @ self._weights)


class _Basis:
    """The terms of `ramps`, `pairs` and `kernel`. They are bounded, so their weights take over
    their scaling.

    Between two knots a number's score and its ramp are both linear, so one weight serves for both.
    """

    def __init__(self, encoder: BasisEncoder, weights: Floats) -> None:
        layout, blocks, ramps = encoder.layout, encoder.layout.blocks, encoder.layout.ramps
        weights = weights * encoder.gains[:, None]
        own = np.r_[layout.number_terms, layout.derived]
        of_scores, rises = weights[layout.number_terms], np.diff(ramps.scores)
        at_lowest = ramps.scores[:, :1] * of_scores
        self._constant = at_lowest.sum(axis=0, keepdims=True) - encoder.centres[own] @ weights[own]
        self._features, self._lows = layout.number_features, ramps.knots[:, :-1]
        self._widths = np.where(rises > 0, np.diff(ramps.knots), np.inf)

        of_steps = rises[:, :, None] * of_scores[:, None]
        of_steps[rises > 0] += weights[blocks.ramps]
        self._of_steps = of_steps.reshape(rises.size, weights.shape[1])

        # A missing number has no height on any step. Its true score is 0, and it may have a flag.
        numbers, lows, highs = ramps.steps
        self._of_gaps = -at_lowest
        at_zero = ramp(np.zeros_like(lows), lows, highs)
        np.add.at(self._of_gaps, numbers, at_zero[:, None] * weights[blocks.ramps])
        self._of_gaps[layout.flagged] += weights[layout.n_base_terms : blocks.inputs.stop]

        interacts = len(layout.pairs.left) or encoder.has_kernel
        self._interactions = _Interactions(encoder, weights) if interacts else None

    def __call__(self, batch: Batch) -> Floats:
        numbers = batch.values.take(self._features, 1)
        heights = numbers[:, :, None] - self._lows
        heights /= self._widths
        np.minimum(np.fmax(heights, 0.0, out=heights), 1.0, out=heights)
        steps = heights.reshape(len(numbers), self._lows.size)
        scores: Floats = steps.dot(self._of_steps) + self._constant
        gaps = np.isnan(numbers)
        if any_true(gaps):
            scores += gaps @ self._of_gaps
        if self._interactions:
            scores += self._interactions.scores(batch, heights, gaps)
        return scores


class _Interactions:
    """Pairs and the kernel, which need each row's inputs. `weights` are of the unscaled terms."""

    def __init__(self, encoder: BasisEncoder, weights: Floats) -> None:
        self._layout: BasisLayout = (layout := encoder.layout)
        self._lowest, self._rises = layout.ramps.scores[:, 0], np.diff(layout.ramps.scores)
        self._of_products = weights[layout.blocks.products]
        self._of_landmarks = layout.kernel.whitening @ weights[layout.blocks.kernel]
        self._vectors = _Vectors(encoder, weights) if layout.vectors else None
        categories = [each.feature for each in layout.categories]
        self._levels = np.flatnonzero(np.isin(layout.base_owners, categories))
        tables = [column for each in layout.categories for column in encoder.indicators(each).T]
        self._indicators = _Tables(layout.base_owners[self._levels], tables) if tables else None

    def scores(self, batch: Batch, heights: Floats, gaps: Floats) -> Floats:
        layout = self._layout
        inputs = np.empty((layout.blocks.inputs.stop, len(batch)))
        scores = np.vecdot(heights, self._rises) + self._lowest
        inputs[layout.number_terms] = np.where(gaps, 0.0, scores).T
        inputs[layout.n_base_terms :] = gaps.take(layout.flagged, 1).T
        if self._indicators:
            inputs[self._levels] = self._indicators.find(batch.values).T
        if self._vectors:
            inputs[self._vectors.terms] = self._vectors.components(batch).T
        total: Floats = layout.pairs.terms(inputs.T) @ self._of_products
        if len(self._of_landmarks):
            total += np.exp(layout.kernel.exponents(inputs.T)) @ self._of_landmarks
        return total
