"""Add `rules` to a fitted logistic model.

The model is fitted to all of a subset's rows. The rules are boosted on a sample of them, against
the scores that such a model gives to rows that it was not fitted on. They then join it as terms of
weight 1, and its own weights are scaled by the share that boosting left to it.
"""

from dataclasses import replace

import numpy as np

from app.classifiers.logistic.classifier import Logistic
from app.classifiers.logistic.loss import class_scores
from app.classifiers.sample import hash_uniform
from app.classifiers.weights import or_ones
from app.compute.arrays import Floats, Ints, in_float32
from app.pipeline.encoder import Encoder
from app.pipeline.model import Estimator
from app.pipeline.terms.rules import Rules
from app.training.basis.boosting import BoostedRows, Ensemble, boost
from app.training.basis.fitting import PILOT_PENALTY, append_terms, fit_pilot, fit_ridge, weigh_rows
from app.training.basis.rule_columns import (
    INNER_FOLDS,
    ColumnMaker,
    Cross,
    LevelTable,
    RuleColumn,
    bin_columns,
)
from app.training.data.training_data import Examples, Subset

MAX_CELLS = 12_000_000
"""The sampled rows times the model's terms."""
MIN_ROWS = 50


def add_rules(estimator: Estimator, subset: Subset, max_trees: int) -> Estimator:
    """Return the model with up to this many trees of rules, or as it is if rows are too few."""
    encoder, model = estimator.encoder, estimator.classifier
    assert isinstance(model, Logistic)
    rows = subset.balanced_sample(max(5_000, MAX_CELLS // encoder.layout.row_width))
    present = subset.counts > 0
    rows = replace(rows, y=(present.cumsum() - 1)[rows.y])
    folds = _assign_inner_folds(rows)
    has_all_classes = np.bincount(rows.y, minlength=present.sum()).all()
    if len(rows) < MIN_ROWS or not has_all_classes or not folds.any():
        return estimator
    classes = [label for label, kept in zip(subset.data.classes, present, strict=True) if kept]
    factors = or_ones(model.params.class_factors(classes, subset.totals[present]), len(classes))
    weights = weigh_rows(rows)
    weights = weights * factors[rows.y] / np.average(factors[rows.y], weights=weights)
    strength, total = model.params.strength, max(subset.totals.sum(), subset.n_rows)
    penalty = strength * total if isinstance(strength, float) else PILOT_PENALTY
    base = _predict_out_of_fold(encoder, rows, weights, folds, penalty)
    truth = np.eye(len(classes))[-len(base) :, rows.y]
    importances = fit_pilot(subset, encoder.layout).importances
    maker = ColumnMaker(encoder, rows, truth, weights, folds, importances)
    boosted = BoostedRows(np.zeros((0, len(rows)), np.uint8), truth, weights, base)
    if not (columns := maker.make(*boosted.derivatives(base))):
        return estimator
    binned, edges = bin_columns(columns)
    if not binned.any():
        return estimator
    ensemble = boost(replace(boosted, binned=binned), folds == 0, max_trees)
    return _join(encoder, model, _store(maker, columns, edges, ensemble), ensemble)


def _assign_inner_folds(rows: Examples) -> Ints:
    """Give each fold as many groups, in a random order. The copies of a row are a group too.

    Fold 0 is held out to stop the boosting, so a group that is larger than a fold comes last.
    """
    keys = -1 - rows.rows if rows.groups is None else rows.groups + 1
    _, groups, sizes = np.unique(hash_uniform(keys), return_inverse=True, return_counts=True)
    ranks = np.argsort(sizes > len(rows) / INNER_FOLDS, kind="stable").argsort()
    return ranks[groups] * INNER_FOLDS // max(1, len(sizes))


def _predict_out_of_fold(
    encoder: Encoder, rows: Examples, weights: Floats, folds: Ints, penalty: float
) -> Floats:
    """Return each row's scores from a fit to the other folds, as weight vectors by rows."""
    x, firsts = in_float32(encoder.encode(rows.batch)), np.unique(rows.y, return_index=True)[1]
    tests = folds == np.unique(folds)[:, None]
    subsets, design = ~tests, encoder.design(range(len(firsts)))
    subsets[:, firsts] = True  # A fit needs every class.
    fits = fit_ridge(design, x, rows.y, weights, subsets, penalty)
    scores = [class_scores(theta, x, len(firsts))[-len(theta) :] for theta in fits]
    return np.asarray(np.einsum("fvr,fr->vr", scores, tests), np.float64)


def _store(
    maker: ColumnMaker, columns: list[RuleColumn], edges: list[Floats], ensemble: Ensemble
) -> Rules:
    tested, bins = np.array(ensemble.trees).transpose(1, 2, 0)
    stored, positions = maker.store(columns, edges, set(tested.ravel().tolist()))
    thresholds = np.empty(tested.shape)
    for at in np.unique(tested).tolist():
        is_binned = isinstance(columns[at].source, LevelTable | Cross)
        limits = np.arange(len(edges[at]) + 1) + 0.5 if is_binned else np.append(edges[at], 1e300)
        thresholds[tested == at] = limits[bins[tested == at]]
    features = maker.encoder.layout.schema.features
    owners, needs = (
        stored.owners(maker.encoder.layout),
        np.zeros((len(features), tested.shape[1]), bool),
    )
    for tree, conditions in enumerate(positions[tested].T):
        needs[
            [at for each in conditions for at in owners[each] if not features[at].missing], tree
        ] = True
    return Rules(
        stored, positions[tested], thresholds, ensemble.leaves, ensemble.leaf_shares, needs
    )


def _join(encoder: Encoder, model: Logistic, rules: Rules, ensemble: Ensemble) -> Estimator:
    at, classes = encoder.layout.derived.stop, len(model.intercepts)
    encoder, identity = append_terms(encoder, rules), np.eye(classes)[-len(ensemble.offsets) :]
    encoder.gains[rules.positions(encoder)] = 1
    joined = replace(
        model,
        weights=np.insert(ensemble.share * model.weights, at, identity, axis=0),
        intercepts=ensemble.share * model.intercepts + ensemble.offsets @ identity,
        kept=np.insert(model.kept, at, np.ones(len(identity), bool)),
        covariance=np.zeros((0, 0)),
    )
    return Estimator(encoder, joined)
