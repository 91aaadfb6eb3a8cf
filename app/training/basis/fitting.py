"""Fit the encoder of `bins`, `ramps`, `pairs` and `kernel` to one subset of the rows.

A pilot model, ridge logistic regression on the ramps alone, shows how much each feature matters and
what an additive model misses. It sees only the subset's rows, so no choice leaks into a test fold.

The terms are centred but not z-scored. Under a ridge penalty a term's gain is the prior standard
deviation of its weight, and equal gains on neighbouring ramps favour smooth shapes. The pilot
also gives each feature a gain of its own, and so a penalty: weak for one that matters, and strong
for noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from app.classifiers.design import Design
from app.classifiers.logistic.loss import class_scores, sum_squares
from app.classifiers.logistic.penalised import PenalisedFit
from app.classifiers.predictions import Predictions
from app.classifiers.sample import Block, Sample, hash_uniform
from app.classifiers.weights import or_ones, sum_by
from app.compute.arrays import Flags, Floats, Ints, Matrix, in_float32, row_slices
from app.compute.partitions import Partitions
from app.pipeline.batch import Batch
from app.pipeline.encoder import Encoder
from app.pipeline.layout import TermLayout
from app.pipeline.preprocess import DEFAULT_RAMPS, Expand
from app.pipeline.scorer import LinearScorer
from app.pipeline.terms.base import Expansion, Rows
from app.pipeline.terms.bins import Bins
from app.pipeline.terms.calendar import Calendar
from app.pipeline.terms.pairs import Pairs
from app.pipeline.terms.ramps import Ramps
from app.training.basis.bins import BinSearch, build_bins
from app.training.basis.kernel import choose_landmarks, fit_kernel
from app.training.basis.pairs import list_factors, multiply_factors, rank_pairs
from app.training.basis.ramps import fit_ramps
from app.training.constraints import leave_out_of_curves
from app.training.data.training_data import Examples, Subset

SCORE_GAIN = 0.6
KERNEL_GAIN = 6
PILOT_PENALTY = 3
"""The pilot's ridge penalty, against the summed log loss."""
MIN_PILOT_STRENGTH = 1e-6
EVIDENCE_ROUNDS = 2
MAX_PILOT_CELLS = 4_000_000
MIN_PILOT_ROWS = 500
MAX_PAIRED_FEATURES = 80


def fit_encoder(subset: Subset, layout: TermLayout) -> Encoder:
    """Fit the preprocessing on this subset only."""
    if (expand := layout.expand) is None or expand.pieces is None:
        return leave_out_of_curves(subset.encoder(layout))
    if expand.bins:
        return _fit_bins(subset, layout, expand.bins)
    pilot = fit_pilot(subset, layout)
    encoder = replace(pilot.encoder, layout=replace(pilot.encoder.layout, expand=expand))
    if (expand.pairs or expand.kernel) and pilot.free_importances.any():
        rows = _draw_pilot_rows(subset, layout)
        inputs, weights = encoder.inputs(Rows(encoder, rows.batch)), weigh_rows(rows)
        if expand.pairs and len((pairs := pilot.choose_pairs(inputs, weights, expand.pairs)).left):
            encoder = _add_terms(encoder, pairs, rows.batch)
        if expand.kernel:
            landmarks = choose_landmarks(subset, np.unique(encoder.inputs.owners), expand.kernel)
            scales = pilot.weigh_inputs(inputs, weights) * np.sqrt(expand.gamma or 1)
            kernel = fit_kernel(encoder, landmarks, scales, inputs, weights)
            encoder = _add_terms(encoder, kernel, rows.batch, KERNEL_GAIN)
    return encoder


def _fit_bins(subset: Subset, layout: TermLayout, count: int) -> Encoder:
    smooth = replace(layout, expand=Expand(ramps=DEFAULT_RAMPS))
    pilot, rows = fit_pilot(subset, smooth), _draw_pilot_rows(subset, smooth)
    weights, base, features = weigh_rows(rows), pilot.encoder.layout, layout.schema.features
    values, effects = layout.schema.mask_special(rows.batch.values), pilot.measure(rows.batch)
    search = BinSearch(count, weights, subset.n_rows, pilot.curvatures.mean() / weights.mean())
    toward = 1 if subset.data.positive else -1  # The pilot scores the second class.
    groups = {
        at: search.group_levels(
            values[:, at],
            len(layout.schema.levels(features[at])),
            effects[at],
            features[at].ordered_codes[::toward],
        ).tolist()
        for at, *_ in base.categories + base.sparse_categories
    }
    numbers = base.number_features.tolist()
    cuts = [
        search.cut_number(values[:, at], effects[at], toward * features[at].direction)
        for at in numbers
    ]
    bins = build_bins(cuts, values[:, numbers], weights, [features[at] for at in numbers])
    encoder = _start_encoder(subset, replace(layout, groups=groups), bins, rows.batch)
    encoder = Pilot.fit(encoder, rows).encoder
    if not subset.is_whole:
        return encoder
    count_rows = partial(_count_bins, bins, encoder, len(subset.data.classes))
    totals = subset.chunks(4 * len(features)).map_reduce(count_rows)
    return replace(encoder, basis={bins.name: replace(bins, totals=totals)})


def _count_bins(bins: Bins, encoder: Encoder, n_classes: int, rows: Examples) -> Floats:
    return bins.count(encoder, rows.batch, rows.y, n_classes)


def _start_encoder(subset: Subset, layout: TermLayout, ramps: Ramps, batch: Batch) -> Encoder:
    """Return the additive terms, with the same penalty for every feature."""
    plain = subset.encoder(replace(layout, expand=None, n_derived=None))
    base, gains = plain.layout, plain.gains.copy()
    for terms in [base.special_terms, *(category.terms for category in base.categories)]:
        gains[terms] = (plain.means[terms] % 1 > 0) * 1.0
    for vector in base.vectors:
        gains[vector.terms] = 1
    plain = replace(plain, layout=replace(base, expand=layout.expand, n_derived=0), gains=gains)
    encoder = _add_terms(plain, ramps, batch)
    encoder.gains[base.number_terms] *= SCORE_GAIN
    return _add_terms(encoder, Calendar(), batch) if base.calendar else encoder


def fit_pilot(subset: Subset, layout: TermLayout) -> "Pilot":
    # Threads may fit one pilot twice, but the key decides it, so they get the same.
    assert layout.expand is not None
    pilots, n_ramps = subset.data.fits, layout.expand.ramps or DEFAULT_RAMPS
    if (
        key := (subset.fold_ids, layout.encoding, len(layout.selected or ()), n_ramps)
    ) not in pilots:
        rows = _draw_pilot_rows(subset, layout)
        numbers = layout.schema.mask_special(rows.batch.values)
        numbers = numbers[:, subset.layout(layout).number_features]
        ramps = fit_ramps(numbers, weigh_rows(rows), n_ramps)
        pilots[key] = Pilot.fit(_start_encoder(subset, layout, ramps, rows.batch), rows)
    pilot: Pilot = pilots[key]
    return pilot


@dataclass(frozen=True)
class Pilot:
    """An additive fit, which all expansions of one subset share."""

    encoder: Encoder
    """With each feature's gain, as the evidence suggests."""
    scorers: list[LinearScorer]
    """One for each weight vector, which is the score of its first class."""
    importances: Floats
    """The standard deviation of each feature's part of the scores."""
    residuals: Floats
    curvatures: Floats
    """The first and second derivatives of each row's loss, as rows by weight vectors."""

    @classmethod
    def fit(cls, encoder: Encoder, rows: Examples) -> Self:
        weights = weigh_rows(rows)
        y, start = np.unique(rows.y, return_inverse=True)[1], encoder.gains
        design, groups = encoder.design(range(y.max() + 1)), _group_terms(encoder)
        variances = np.ones(2 * len(encoder.layout.schema.features))
        for _ in range(EVIDENCE_ROUNDS):
            fitted, x = encoder, in_float32(encoder.encode(rows.batch))
            [theta] = fit_ridge(design, x, y, weights, np.ones((1, len(y)), bool), PILOT_PENALTY)
            scores = class_scores(theta, x, y.max() + 1).T
            probabilities = Predictions.of_log_odds(scores).probabilities
            assert probabilities is not None
            p, truth = probabilities[:, -len(theta) :], np.eye(y.max() + 1)[y, -len(theta) :]
            residuals, curvatures = np.array([truth - p, p * (1 - p)]) * weights[:, None]
            variances = _update_variances(variances, groups, theta, sum_squares(x, curvatures.T))
            encoder = replace(fitted, gains=start * np.sqrt(variances[groups]))
        scorers = [LinearScorer(fitted, np.outer(w[1:], [1, 0]), np.zeros(2)) for w in theta]
        squares = sum(weights @ _split_score(scorer, rows.batch) ** 2 for scorer in scorers)
        importances = np.sqrt(squares / weights.sum())
        return cls(encoder, scorers, importances * (importances > 1e-9), residuals, curvatures)

    def measure(self, batch: Batch) -> Floats:
        """Return each feature's effect, as features by rows by weight vectors."""
        return np.array([_split_score(scorer, batch) for scorer in self.scorers]).T

    @cached_property
    def _free_features(self) -> Ints:
        """Those that may interact: all but texts, large categories and constrained features."""
        features = np.unique(self.encoder.inputs.owners)
        return np.asarray(features[~self.encoder.layout.schema.constrained[features]])

    @cached_property
    def free_importances(self) -> Floats:
        features = np.arange(len(self.importances))
        return np.asarray(self.importances * np.isin(features, self._free_features))

    def choose_pairs(self, inputs: Floats, weights: Floats, count: int) -> Pairs:
        features = self._free_features
        features = features[np.argsort(-self.importances[features], kind="stable")]
        factors = list_factors(self.encoder, inputs, weights, features[:MAX_PAIRED_FEATURES])
        owners = self.encoder.inputs.owners[factors.inputs]
        ranked = rank_pairs(
            factors.factors(inputs), owners, self.residuals, self.curvatures, PILOT_PENALTY
        )
        return multiply_factors(factors, owners, ranked[:count])

    def weigh_inputs(self, inputs: Floats, weights: Floats) -> Floats:
        """Return scales that make each feature's spread proportional to its importance, and the
        total variance 1."""
        owners, importances = self.encoder.inputs.owners, self.free_importances
        deviations = np.nan_to_num(inputs - self.encoder.centres[: len(owners)])
        spreads = np.sqrt(np.bincount(owners, weights @ deviations**2 / weights.sum()))[owners]
        shares = importances[owners] / np.linalg.norm(importances)
        return np.asarray(shares / np.where(spreads > 0, spreads, np.inf))


def _draw_pilot_rows(subset: Subset, layout: TermLayout) -> Examples:
    assert layout.expand is not None
    numbers = len(layout.number_terms) * (layout.expand.ramps or 0)
    width = replace(layout, expand=None, n_derived=None).row_width + numbers
    rows = subset.balanced_sample(max(MIN_PILOT_ROWS, MAX_PILOT_CELLS // max(1, width)))
    # A small subset of a huge table may have no row in the table's sample.
    return rows if len(rows) else subset.examples.map_reduce(_keep_all)


def _keep_all(examples: Examples) -> Examples:
    return examples


def weigh_rows(rows: Examples) -> Floats:
    """Return the weights, raised to average at least 1: the penalties are set against rows."""
    weights = or_ones(rows.batch.weights, len(rows))
    return weights / min(1, float(weights.mean()))


def append_terms(encoder: Encoder, expansion: Expansion) -> Encoder:
    """Return the encoder with the expansion's terms, whose centres and gains are still 0."""
    layout, size = encoder.layout, expansion.size(encoder.layout)
    at, n_derived = [layout.derived.stop] * size, layout.derived.stop - layout.derived.start + size
    means, centres, gains = (
        np.insert(array, at, 0) for array in (encoder.means, encoder.centres, encoder.gains)
    )
    basis = {**encoder.basis, expansion.name: expansion}
    return Encoder(
        replace(layout, n_derived=n_derived), means, centres, gains, encoder.knots, basis
    )


def _add_terms(encoder: Encoder, expansion: Expansion, batch: Batch, gain: float = 1) -> Encoder:
    """Return the encoder with the expansion's terms, centred on these rows and given this gain."""
    encoder = append_terms(encoder, expansion)
    layout, centres, gains = encoder.layout, encoder.centres, encoder.gains
    own, weights = expansion.positions(encoder), or_ones(batch.weights, len(batch))
    sums, lows, highs = 0 * centres[own], np.inf, -np.inf
    for rows in row_slices(len(batch), layout.derived.stop, 1 << 19):
        terms = expansion.encode(Rows(encoder, batch[rows]))
        sums += weights[rows] @ terms
        lows, highs = np.minimum(lows, terms.min(axis=0)), np.maximum(highs, terms.max(axis=0))
    centres[own], gains[own] = sums / weights.sum(), gain * (highs - lows > 1e-9)
    return encoder


def _group_terms(encoder: Encoder) -> Ints:
    """Return the index of each term's penalty: its feature's, or a second one for its calendar or
    its special values."""
    groups = encoder.owners.copy()
    for terms in encoder.blocks.get("calendar", slice(0)), encoder.layout.special_terms:
        groups[terms] += len(encoder.layout.schema.features)
    return groups


def _update_variances(variances: Floats, groups: Ints, theta: Floats, curvatures: Floats) -> Floats:
    """MacKay's update of each group's prior variance, with a diagonal Hessian.

    It is the sum of the group's squared weights, over how many of them the data determine. One more
    weight of the usual size keeps a group with little evidence near the others.
    """
    determined = (curvatures / (curvatures + PILOT_PENALTY)).sum(axis=0)
    counts = np.bincount(groups, determined, len(variances))
    squares = np.bincount(groups, (theta[:, 1:] ** 2).sum(axis=0), len(variances))
    return np.asarray((PILOT_PENALTY * variances * squares + 1) / (counts + 1))


def fit_ridge(
    design: Design, x: Matrix, y: Ints, weights: Floats, subsets: Flags, penalty: float
) -> Iterator[Floats]:
    """Yield rough weight vectors for each subset of the rows, each led by its intercept.

    The penalty is against the sum of the rows' losses. Every class must occur in every subset.
    """
    block, counts = Block(x, y, np.arange(len(y)), weights), np.bincount(y)

    def subsample(max_rows: int) -> Block:
        rows = np.flatnonzero(hash_uniform(block.rows) < max_rows / len(y))
        return Block(x[rows], y[rows], rows, weights[rows])

    totals = sum_by(y, weights, len(counts))
    sample = Sample(
        Partitions.of([block]), design, counts, subsample, lambda path: path.fallback, None, totals
    )
    total = (subsets @ weights).mean()
    penalised = PenalisedFit(sample, np.ones(len(counts)), 0, rough=True)
    for estimate in penalised.fit_each(subsets * weights, max(MIN_PILOT_STRENGTH, penalty / total)):
        theta = estimate.coefficients
        yield theta[1:] - theta[0] if len(counts) == 2 else theta


def _split_score(scorer: LinearScorer, batch: Batch) -> Floats:
    first = np.zeros(len(batch), np.int64)
    return scorer.contributions(batch, first, first + 1)[1]
