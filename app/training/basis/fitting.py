"""Fit the encoder of `ramps`, `pairs` and `kernel` to one subset of the rows.

A pilot model, ridge logistic regression on the ramps alone, shows how much each feature matters and
what an additive model misses. It sees only the subset's rows, so no choice leaks into a test fold.

The terms are centred but not z-scored. Under a ridge penalty a term's gain is the prior standard
deviation of its weight, and equal gains on neighbouring ramps favour smooth shapes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from app.classifiers.arrays import Floats, Ints, row_slices
from app.classifiers.design import Design, TermKind, Terms
from app.classifiers.logistic.loss import class_scores
from app.classifiers.logistic.penalised import PenalisedFit
from app.classifiers.predictions import Predictions
from app.classifiers.sample import Block, Sample
from app.classifiers.weights import or_ones
from app.partitions import Partitions
from app.pipeline.basis.encoder import BasisEncoder, BasisLayout
from app.pipeline.basis.terms import Kernel, Pairs
from app.pipeline.encoder import Encoder
from app.pipeline.layout import TermLayout
from app.training.basis.kernel import choose_landmarks, fit_kernel
from app.training.basis.pairs import list_factors, multiply_factors, rank_pairs
from app.training.basis.ramps import fit_ramps
from app.training.data.training_data import Examples, Subset

SCORE_GAIN = 0.6
KERNEL_GAIN = 6
PILOT_PENALTY = 3
"""The pilot's ridge penalty, against the summed log loss."""
MIN_PILOT_STRENGTH = 1e-4
MAX_PILOT_CELLS = 4_000_000
MIN_PILOT_ROWS = 500
MAX_PAIRED_FEATURES = 80


def fit_encoder(subset: Subset, layout: TermLayout) -> Encoder:
    """Fit the preprocessing on this subset only."""
    if (expand := layout.expand) is None or expand.ramps is None:
        return subset.encoder(layout)
    # Threads may fit one pilot twice, but the key decides it, so they get the same.
    pilots = subset.data.pilots
    key = subset.fold_ids, layout.encoding, layout.selected, expand.ramps
    if key not in pilots:
        pilots[key] = Pilot.fit(subset, layout, expand.ramps)
    pilot: Pilot = pilots[key]
    fitted, rows = replace(pilot.encoder.layout, expand=expand), _draw_pilot_rows(subset, layout)
    inputs, weights = pilot.encoder.inputs(rows.batch), _get_weights(rows)
    if expand.pairs:
        fitted = replace(fitted, pairs=pilot.choose_pairs(inputs, weights, expand.pairs))
    if expand.kernel and pilot.importances.any():
        features = np.unique(fitted.input_owners)
        landmarks = pilot.encoder.inputs(choose_landmarks(subset, features, expand.kernel))
        scales = pilot.weigh_inputs(inputs, weights) * np.sqrt(expand.gamma or 1)
        fitted = replace(fitted, kernel=fit_kernel(landmarks, scales))
    encoder = _centre_terms(fitted, pilot.encoder.means, inputs, weights)
    additive = slice(fitted.blocks.ramps.stop)
    encoder.gains[additive] *= pilot.emphases[fitted.owners[additive]]
    return encoder


@dataclass(frozen=True)
class Pilot:
    """An additive fit, which all expansions of one subset share."""

    encoder: BasisEncoder
    importances: Floats
    """The standard deviation of each feature's part of the scores."""
    residuals: Floats
    curvatures: Floats
    """The first and second derivatives of each row's loss, as rows by weight vectors."""

    @classmethod
    def fit(cls, subset: Subset, layout: TermLayout, n_ramps: int) -> Self:
        plain, rows = subset.encoder(replace(layout, expand=None)), _draw_pilot_rows(subset, layout)
        weights, base = _get_weights(rows), plain.layout
        ramps = fit_ramps(rows.batch.values[:, base.number_features], weights, n_ramps)
        additive = BasisLayout.of(base, ramps, Pairs.none(), Kernel.none(0))
        additive = replace(additive, kernel=Kernel.none(additive.blocks.inputs.stop))
        inputs = _build_encoder(additive, plain.means).inputs(rows.batch)
        encoder = _centre_terms(additive, plain.means, inputs, weights)
        x, y = encoder.encode_dense(rows.batch), np.unique(rows.y, return_inverse=True)[1]
        theta = _fit_ridge(x, y, rows)
        importances, owners = np.zeros(len(base.schema.features)), additive.owners[: x.shape[1]]
        for feature in np.unique(owners):
            parts = x[:, owners == feature] @ theta[:, 1:][:, owners == feature].T
            importances[feature] = np.sqrt((weights @ parts**2).sum() / weights.sum())
        scores = class_scores(theta, x, y.max() + 1).T
        probabilities = Predictions.of_log_odds(scores).probabilities
        assert probabilities is not None
        p, truth = probabilities[:, -len(theta) :], np.eye(y.max() + 1)[y, -len(theta) :]
        residuals, curvatures = np.array([truth - p, p * (1 - p)]) * weights[:, None]
        return cls(encoder, importances * (importances > 1e-9), residuals, curvatures)

    @cached_property
    def emphases(self) -> Floats:
        """A gain for each feature's own terms, so that those which matter are penalised less."""
        if not self.importances.any():
            return np.ones_like(self.importances)
        typical = self.importances[np.unique(self.encoder.layout.input_owners)].mean()
        return np.asarray(np.sqrt((self.importances / typical + 0.1) / 1.1))

    def choose_pairs(self, inputs: Floats, weights: Floats, count: int) -> Pairs:
        layout = self.encoder.layout
        features = np.unique(layout.input_owners)
        features = features[np.argsort(-self.importances[features], kind="stable")]
        factors = list_factors(layout, inputs, weights, features[:MAX_PAIRED_FEATURES])
        owners = layout.input_owners[factors.inputs]
        ranked = rank_pairs(
            factors.factors(inputs), owners, self.residuals, self.curvatures, PILOT_PENALTY
        )
        return multiply_factors(factors, owners, ranked[:count])

    def weigh_inputs(self, inputs: Floats, weights: Floats) -> Floats:
        """Return scales that make each feature's spread proportional to its importance, and the
        total variance 1."""
        layout = self.encoder.layout
        deviations = inputs - self.encoder.centres[layout.blocks.inputs]
        variances = weights @ deviations**2 / weights.sum()
        spreads = np.sqrt(np.bincount(layout.input_owners, variances))[layout.input_owners]
        shares = self.importances[layout.input_owners] / np.linalg.norm(self.importances)
        return np.asarray(shares / np.where(spreads > 0, spreads, np.inf))


def _draw_pilot_rows(subset: Subset, layout: TermLayout) -> Examples:
    assert layout.expand is not None
    width = layout.n_base_terms + len(layout.number_terms) * (layout.expand.ramps or 0)
    rows = subset.subsample(max(MIN_PILOT_ROWS, MAX_PILOT_CELLS // max(1, width)))
    # A small subset of a huge table may have no row in the table's sample.
    return rows if len(rows) else subset.examples.fold(_keep_all)


def _keep_all(examples: Examples) -> Examples:
    return examples


def _get_weights(rows: Examples) -> Floats:
    return or_ones(rows.batch.weights, len(rows))


def _build_encoder(layout: BasisLayout, means: Floats) -> BasisEncoder:
    """Return an encoder that imputes these means of the base terms, and neither centres nor
    scales."""
    size, base = layout.n_terms, layout.n_base_terms
    means = np.pad(means[:base], (0, size - base))
    means[layout.number_terms] = 0
    knots = np.zeros((len(layout.number_terms), 0))
    return BasisEncoder(layout, means, np.zeros(size), np.ones(size), knots)


def _centre_terms(
    layout: BasisLayout, means: Floats, inputs: Floats, weights: Floats
) -> BasisEncoder:
    """Return an encoder that centres each term, and gives it the gain of its kind."""
    encoder, size = _build_encoder(layout, means), layout.derived.stop
    chunks = row_slices(len(inputs), size, 1 << 19)
    sums, lows, highs = np.zeros(size), np.full(size, np.inf), np.full(size, -np.inf)
    for rows in chunks:
        terms = encoder.expand(inputs[rows])
        sums += weights[rows] @ terms
        lows, highs = np.minimum(lows, terms.min(axis=0)), np.maximum(highs, terms.max(axis=0))
    encoder.centres[:size], encoder.gains[:size] = sums / weights.sum(), highs - lows > 1e-9
    for category in layout.categories:
        shares = encoder.centres[category.terms] = means[category.terms]
        encoder.gains[category.terms] = (shares > 0) & (shares < 1)
    encoder.gains[layout.number_terms] *= SCORE_GAIN
    encoder.gains[layout.blocks.kernel] *= KERNEL_GAIN
    return encoder


def _fit_ridge(x: Floats, y: Ints, rows: Examples) -> Floats:
    """Return the pilot's weight vectors, each led by its intercept."""
    block, width = Block(x, y, rows.rows, rows.batch.weights), x.shape[1]
    counts = np.bincount(y)
    terms = Terms([""] * width, [""] * width, np.full(width, TermKind.BASIS))
    design = Design(range(len(counts)), terms, np.zeros(width), np.ones(width))
    sample = Sample(Partitions.of([block]), design, counts, lambda _: block, lambda p: p.fallback)
    strength = max(MIN_PILOT_STRENGTH, PILOT_PENALTY / max(len(y), _get_weights(rows).sum()))
    penalised = PenalisedFit(sample.of(block), np.ones(len(counts)), 0, rough=True)
    coefficients = next(penalised.fit_path([strength])).coefficients
    return coefficients[1:] - coefficients[0] if len(counts) == 2 else coefficients
