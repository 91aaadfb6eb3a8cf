"""Keep the promises of `monotone` and `worst` in a fit, and say where the data object.

Both are about one feature's effect, whatever the rest of the row. So such a feature is left out of
every term that mixes features or that can turn back.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from app.classifiers.constraints import Constraints
from app.classifiers.design import TermKind
from app.classifiers.weights import or_ones
from app.compute.arrays import Floats
from app.core.notices import Notice
from app.core.values import listed, quoted
from app.pipeline.batch import UNSEEN
from app.pipeline.encoder import Encoder
from app.pipeline.model import Estimator
from app.pipeline.schema import Feature
from app.training.data.training_data import Subset
from app.training.report import Report

TESTED_ROWS, TESTED_CUTS = 30_000, 9
CONTRADICTING_Z = 3.3
"""Data that have no trend pass this at one of the cuts in under 1% of tables."""
_STRICT = ("worst", "refuse")


def leave_out_of_curves(encoder: Encoder) -> Encoder:
    """Switch off the powers, products and splines of the constrained features."""
    constrained = encoder.layout.schema.constrained
    if encoder.basis or not constrained.any():
        return encoder
    derived, gains = np.arange(len(encoder.gains))[encoder.layout.derived], encoder.gains.copy()
    terms = encoder.list_terms(derived)
    gains[derived] *= [not constrained[list(term.features)].any() for term in terms]
    return replace(encoder, gains=gains)


def find_constraints(encoder: Encoder, positive: int | None) -> Constraints | None:
    """The weights score the second class, so they turn round if the first is the positive one."""
    layout, features = encoder.layout, encoder.layout.schema.features
    if not any(feature.monotone for feature in features):
        return None
    toward, gains = 1 if positive else -1, encoder.gains
    is_rising = ~encoder.terms.of_kind(TermKind.LEVEL) & (gains > 0)
    if encoder.basis:
        is_rising[layout.n_base_terms :][: len(layout.flagged)] = False
    signs = toward * np.array([each.direction for each in features])[encoder.owners] * is_rising
    for name in encoder.blocks.keys() & {"kernel"}:  # Its terms are listed under any feature.
        signs[encoder.blocks[name]] = 0
    chains = []
    for category in layout.categories + layout.sparse_categories:
        if len(codes := features[category.feature].ordered_codes):
            terms = dict.fromkeys(category.terms.start + category.slots[2:][codes])
            chains.append(np.array([at for at in terms if gains[at] > 0], np.int64)[::toward])
    return Constraints(signs, [chain for chain in chains if len(chain) > 1], gains)


def choose_worst(estimator: Estimator, subset: Subset) -> Estimator:
    """Find the value that most favours the positive class, for each feature that asks for it."""
    encoder, positive, worst = estimator.encoder, subset.data.positive, {}
    features = encoder.layout.schema.features
    for at, feature in enumerate(features):
        if feature.used and "worst" in (feature.options.missing, feature.options.unseen):
            assert positive is not None
            candidates = np.array([*_list_values(encoder, at), np.nan])
            # The feature is in no interaction, so any row will do.
            batch = subset.data.stats.sampled.batch[np.zeros(len(candidates), np.int64)]
            batch.values[:, at] = candidates
            scores = estimator.predict(batch).scores
            value = float(candidates[(scores[:, positive] - scores[:, 1 - positive]).argmax()])
            worst[at] = None if np.isnan(value) else value
    if not worst:
        return estimator
    return replace(estimator, encoder=replace(encoder, layout=replace(encoder.layout, worst=worst)))


def _list_values(encoder: Encoder, at: int) -> list[float]:
    """Return values among which the feature's effect has its extremes."""
    layout, feature = encoder.layout, encoder.layout.schema.features[at]
    if feature.type == "categorical":
        return [*range(len(layout.schema.levels(feature))), UNSEEN]
    values = list(feature.bounds or ())
    if encoder.basis:
        values += encoder.ramps.knots[layout.number_features == at].ravel().tolist()
    return [*feature.avoid_codes(np.array(values)).tolist(), *feature.options.special_values]


def warn_of_contradictions(estimator: Estimator, subset: Subset) -> list[Notice]:
    """Test whether a step against a direction would fit the residuals beyond chance."""
    schema, positive = estimator.encoder.layout.schema, subset.data.positive
    if not any(feature.monotone for feature in schema.features):
        return []
    rows = subset.balanced_sample(TESTED_ROWS)
    probabilities = estimator.predict(rows.batch).probabilities
    assert probabilities is not None
    chances, weights = probabilities[:, positive], or_ones(rows.batch.weights, len(rows))
    residuals, values = (rows.y == positive) - chances, schema.mask_special(rows.batch.values)
    notices = []
    for feature, cells in zip(schema.features, values.T, strict=True):
        if feature.used and feature.monotone:
            known = ~np.isnan(ranks := _rank(feature, cells))
            if _find_lowest_z(ranks[known], residuals[known], weights[known]) < -CONTRADICTING_Z:
                message = (
                    f"The data clearly go against the direction given for {quoted(feature.name)}, "
                    "in some or all of its range. The model is flat there. Check the direction, "
                    "and whether some of the values are codes for `special_values`."
                )
                code = "monotone_contradicted"
                notices.append(Notice(code=code, message=message, feature=feature.name))
    return notices


def warn_of_lost_constraints(serving: Report, new: Report) -> Iterator[Notice]:
    """A request's `monotone` or `feature_options` replaces the whole of the one it inherits."""
    before, lost = {feature.name: feature for feature in serving.features if feature.used}, []
    is_reversed = serving.positive_class != new.positive_class
    for feature in new.features:
        if feature.used and (old := before.get(feature.name)):
            was, now = old.options, feature.options
            policies = (was.missing, now.missing), (was.unseen, now.unseen)
            if (
                (is_reversed and old.is_constrained and old.monotone == feature.monotone)
                or not (is_reversed or _keeps_order(old, feature))
                or (old.monotone and not feature.monotone)
                or set(was.special_values) - set(now.special_values)
                or any(a in _STRICT and b not in _STRICT for a, b in policies)
            ):
                lost.append(feature.name)
    if lost:
        message = (
            "The version that served when this one was trained has a direction, special values or "
            f"a rule for missing or unseen values that this one drops or changes: {listed(lost)}. "
            "To keep them, repeat them in `monotone` and `feature_options`."
        )
        yield Notice(code="constraint_dropped", message=message)


def _keeps_order(old: Feature, new: Feature) -> bool:
    if isinstance(old.monotone, list) and isinstance(new.monotone, list):
        kept = [level for level in old.monotone if level in (new.categories or ())]
        return kept == [level for level in new.monotone if level in kept]
    return old.monotone in (None, new.monotone)


def _rank(feature: Feature, cells: Floats) -> Floats:
    """Return numbers with which the probability should rise, and NaN outside the order."""
    if feature.type != "categorical":
        return feature.direction * cells
    ranks = np.full(len(cells), np.nan)
    for rank, code in enumerate(feature.ordered_codes):
        ranks[cells == code] = rank
    return ranks


def _find_lowest_z(ranks: Floats, residuals: Floats, weights: Floats) -> float:
    if not len(ranks):
        return 0
    cuts = np.quantile(ranks, np.arange(1, TESTED_CUTS + 1) / (TESTED_CUTS + 1), method="lower")
    steps = (
        ranks > np.append(cuts, [ranks.min(), np.nextafter(ranks.max(), -np.inf)])[:, None]
    ) * 1.0
    steps -= np.average(steps, axis=1, weights=weights)[:, None]
    parts = steps * weights * (residuals - np.average(residuals, weights=weights))
    return float((parts.sum(axis=1) / np.sqrt((parts**2).sum(axis=1) + 1e-12)).min())
