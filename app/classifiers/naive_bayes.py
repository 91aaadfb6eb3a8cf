"""Naive Bayes: features are assumed to be independent within a class.

    score_k(x) = log π_k + Σ_j log p(x_j | k)

Numeric features are Gaussian. A category's level, or a word of a text, has the probability
(count + α)/(total + α · levels). Missing and unseen values add nothing to the score.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from app.classifiers.base import AutoCandidate, Classifier, PriorParams
from app.classifiers.degeneracy import Divisor, flat_notices, floor_variances, is_flat
from app.classifiers.design import Design, Encoding, TermKind, Terms
from app.classifiers.moments import Moments
from app.classifiers.predictions import Predictions
from app.classifiers.sample import Block, Sample
from app.classifiers.weights import degrees_of_freedom, or_ones
from app.compute.arithmetic import FittedParameters
from app.compute.arrays import Flags, Floats, Ints, Matrix, any_true, dense, row_slices
from app.compute.split_matrix import SplitMatrix
from app.core.notices import Notice
from app.core.values import ColumnType, Value

IMPOSSIBLE = 1e-100
"""Replaces a probability of 0, so that a row impossible in every class still gets a prediction."""
CHUNK_CELLS = 1 << 16


class NaiveBayesParams(PriorParams):
    """Settings of `naive_bayes`."""

    alpha: float = Field(default=1, ge=0, le=1e12)
    """Additive (Laplace) smoothing: added to the count of every level and word."""
    divisor: Divisor = "mle"
    """`mle` divides a class's sum of squares by n; `unbiased` divides by n − 1, as R does."""


class FrequencyTable(Value):
    feature: str
    levels: list[str]
    """A category's levels, or a text's words."""
    probabilities: list[list[float]]


class NaiveBayesParameters(FittedParameters):
    """Outer lists are in the order of `classes`, and inner lists of `terms` or `levels`."""

    priors: list[float]
    terms: list[str]
    """The numeric terms, which `means` and `variances` describe."""
    means: list[list[float]]
    variances: list[list[float]]
    tables: list[FrequencyTable]


@dataclass(frozen=True)
class NaiveBayes(Classifier):
    name = "naive_bayes"
    summary = "Naive Bayes: independent numbers, categories and words."
    Params = NaiveBayesParams
    Parameters = NaiveBayesParameters
    probabilistic = True
    metric = "log_loss"
    auto_candidates = (AutoCandidate(2.5),)

    params: NaiveBayesParams
    priors: Annotated[Floats, "classes"]
    kinds: Annotated[Ints, "terms"]
    means: Annotated[Floats, "classes", "gaussians"]
    variances: Annotated[Floats, "classes", "gaussians"]
    """0 for a constant term, which is ignored."""
    starts: Annotated[Ints, "codes"]
    """Each category's first row in `level_logs`. The row before is 0, for unseen levels."""
    level_logs: Annotated[Floats, "levels", "classes"]
    word_logs: Annotated[Floats, "words", "classes"]

    @classmethod
    def encoding(cls, params: NaiveBayesParams, types: set[ColumnType]) -> Encoding:
        return Encoding(categories="codes", keeps_missing=True, sparse=True)

    @classmethod
    def fit(cls, sample: Sample, params: NaiveBayesParams) -> tuple[Self, list[Notice]]:
        priors, notices = params.shares(sample)
        terms = sample.design.terms
        sizes = np.array([1 + len(levels) for levels in terms.levels.values()], np.int64)
        columns = _Columns(terms.kinds, sizes.cumsum() - sizes + 1)
        count = partial(_Counts.of, columns, int(sizes.sum()), sample.n_classes)
        counts = sample.blocks.map_reduce(count)
        means, variances = _fit_gaussians(counts.moments, params.divisor)
        flat = np.zeros((sample.n_classes, len(terms)), bool)
        flat[:, columns.gaussian] = is_flat(variances, counts.moments.variance)
        fitted = cls(
            params,
            priors,
            terms.kinds,
            means,
            floor_variances(variances, counts.moments.variance) * (counts.moments.variance > 0),
            columns.starts,
            _compute_log_probabilities(
                counts.levels, np.repeat(np.arange(len(sizes)), sizes), params.alpha
            ),
            _compute_log_probabilities(
                counts.words, _map_words_to_features(terms)[1], params.alpha
            ),
        )
        return fitted, notices + flat_notices(flat, sample.design)

    @cached_property
    def _columns(self) -> "_Columns":
        return _Columns(self.kinds, self.starts)

    @cached_property
    def _gaussians(self) -> tuple[Floats, Floats]:
        """The a and b of log p = a·(x − mean)² + b, by class and term. A constant term has 0."""
        variances = np.where(varies := self.variances > 0, self.variances, 1)
        return varies / variances / -2, np.log(variances) / -2

    def predict(self, x: Matrix) -> Predictions:
        numbers, levels, words = self._columns.split(x)
        width = self.means.size + levels.shape[1] * len(self.priors)
        chunks = row_slices(len(numbers), width, CHUNK_CELLS)
        parts = [self._score(numbers[rows], levels[rows]) for rows in chunks]
        scores = parts[0] if len(parts) == 1 else np.vstack(parts)
        return Predictions.of_log_odds(
            scores + words @ self.word_logs if words.shape[1] else scores
        )

    def _score(self, numbers: Floats, levels: Ints) -> Floats:
        densities = self._compute_log_densities(numbers[:, None], slice(None))
        by_level = self.level_logs.take(levels.T, 0)
        return np.asarray(densities.sum(axis=2) + by_level.sum(axis=0) + np.log(self.priors))

    def _compute_log_densities(self, numbers: Floats, k: slice | Ints) -> Floats:
        (factors, offsets), logs = self._gaussians, numbers - self.means[k]
        logs *= logs
        logs *= factors[k]
        logs += offsets[k]
        return np.where(missing, 0, logs) if any_true(missing := np.isnan(numbers)) else logs

    def contributions(self, x: Matrix, chosen: Ints, rival: Ints) -> tuple[Floats, Floats]:
        (numbers, levels, words), contributions = self._columns.split(x), np.zeros(x.shape)
        for classes, sign in (chosen, 1), (rival, -1):
            log_densities = self._compute_log_densities(numbers, classes)
            contributions[:, self._columns.gaussian] += sign * log_densities
            contributions[:, self.kinds == TermKind.CODE] += (
                sign * self.level_logs[levels, classes[:, None]]
            )
            contributions[:, self.kinds == TermKind.WORD] += (
                sign * dense(words) * self.word_logs.T[classes]
            )
        return np.log(self.priors[chosen] / self.priors[rival]), contributions

    def check(self) -> None:
        if ((self.starts < 1) | (self.starts >= len(self.level_logs))).any():
            raise ValueError("the levels do not fit their table")

    def parameters(self, design: Design) -> NaiveBayesParameters:
        terms, gaussian = design.terms, self._columns.gaussian
        tables = [
            _build_frequency_table(
                terms.features[term], list(levels), self.level_logs[start:][: len(levels)]
            )
            for (term, levels), start in zip(terms.levels.items(), self.starts, strict=True)
        ]
        features, owners = _map_words_to_features(terms)
        words = np.array(terms.names_where(terms.of_kind(TermKind.WORD)))
        for text, feature in enumerate(features):
            vocabulary = [
                word.removeprefix(f"{feature}:") for word in words[owners == text].tolist()
            ]
            tables.append(
                _build_frequency_table(feature, vocabulary, self.word_logs[owners == text])
            )
        return NaiveBayesParameters(
            priors=self.priors.tolist(),
            terms=terms.names_where(gaussian),
            means=(design.centre[gaussian] + self.means * design.scale[gaussian]).tolist(),
            variances=(self.variances * design.scale[gaussian] ** 2).tolist(),
            tables=tables,
        )


@dataclass(frozen=True)
class _Columns:
    kinds: Ints
    starts: Ints

    @cached_property
    def gaussian(self) -> Flags:
        return np.isin(self.kinds, [TermKind.NUMBER, TermKind.DERIVED])

    @cached_property
    def _positions(self) -> tuple[Ints, Ints]:
        return np.flatnonzero(self.gaussian), np.flatnonzero(self.kinds == TermKind.CODE)

    def split(self, x: Matrix) -> tuple[Floats, Ints, Matrix]:
        """Split `x` into numeric terms, level indices into one shared table, and word counts."""
        plain, words = (x.dense, x.sparse) if isinstance(x, SplitMatrix) else (x, x[:, :0])
        numbers, coded = (plain.T.take(at, 0).T for at in self._positions)
        codes = np.fmax(coded, -1.0).astype(np.int64)  # A missing value counts as an unseen level.
        return numbers, self.starts + codes, words


@dataclass(frozen=True)
class _Counts:
    moments: Moments
    levels: Floats
    words: Floats

    @classmethod
    def of(cls, columns: _Columns, n_levels: int, n_classes: int, block: Block) -> "_Counts":
        numbers, levels, words = columns.split(block.x)
        weights = or_ones(block.weights, len(block.y))
        cells = np.bincount(
            (levels * n_classes + block.y[:, None]).ravel(),
            weights.repeat(levels.shape[1]),
            n_levels * n_classes,
        )
        counted = cells.reshape(n_levels, n_classes).astype(float)
        counted[columns.starts - 1] = 0
        moments = Moments.of(numbers, block.y, n_classes, "diagonal", block.weights)
        return cls(moments, counted, words.T @ (np.eye(n_classes)[block.y] * weights[:, None]))

    def __add__(self, other: "_Counts") -> "_Counts":
        moments = self.moments + other.moments
        return _Counts(moments, self.levels + other.levels, self.words + other.words)


def _fit_gaussians(moments: Moments, divisor: Divisor) -> tuple[Floats, Floats]:
    """Return class means and variances. A class with no value of a feature gets the overall
    ones."""
    known = moments.counts > 0
    variances = moments.squares / degrees_of_freedom(moments.counts, divisor == "unbiased")
    means = np.where(known, moments.means, moments.mean)
    return means, np.where(known, variances, moments.variance)


def _compute_log_probabilities(counts: Floats, owners: Ints, alpha: float) -> Floats:
    """Return smoothed log probabilities, normalised within each feature.

    `owners` gives each level's feature. A level that never occurs gets 0 in every class.
    """
    seen = counts.sum(axis=1, keepdims=True) > 0
    smoothed = (counts + max(alpha, IMPOSSIBLE)) * seen
    totals = np.zeros((owners.max(initial=0) + 1, counts.shape[1]))
    np.add.at(totals, owners, smoothed)
    return np.asarray(np.log(np.divide(smoothed, totals[owners], np.ones_like(counts), where=seen)))


def _map_words_to_features(terms: Terms) -> tuple[list[str], Ints]:
    """Return the text features' names, and for each word the index of its feature."""
    words = np.flatnonzero(terms.of_kind(TermKind.WORD)).tolist()
    features = terms.features_of(words)
    return features, np.array([features.index(terms.features[word]) for word in words], np.int64)


def _build_frequency_table(feature: str, levels: list[str], logs: Floats) -> FrequencyTable:
    return FrequencyTable(feature=feature, levels=levels, probabilities=np.exp(logs.T).tolist())
