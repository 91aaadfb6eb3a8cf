"""Which of a model's columns pages offer, and in what order. There may be thousands."""

import numpy as np

from app.classifiers.base import Linear
from app.classifiers.design import TermKind
from app.compute.arrays import Floats
from app.pipeline.model import Pipeline
from app.pipeline.schema import Feature, Schema
from app.training.report import Report

MOST_SHOWN = 30


def in_use(report: Report) -> list[Feature]:
    """The features on which a prediction depends, in the table's order."""
    selected = set(report.selected or ())
    return [f for f in report.features if f.is_predictor and (not selected or f.name in selected)]


def changeable(features: list[Feature]) -> list[Feature]:
    """Those for which a counterfactual can propose another value."""
    return [feature for feature in features if feature.type not in ("text", "vector")]


def known_ids(schema: Schema) -> list[str]:
    found = [f.name for f in schema.features if f.unused_because == "identifier"]
    return list(dict.fromkeys(filter(None, [schema.id_column, *found])))


def possible_ids(schema: Schema) -> list[str]:
    """The columns that training left out, but for those which it knew to be something else."""
    known = {schema.time and schema.time.name, *(column.name for column in schema.protected)}
    return [name for name in schema.others if name not in known]


def by_importance(report: Report) -> list[Feature]:
    """Those in use; in the table's order where importance was not measured."""
    measured = (report.metrics.importance if report.metrics else None) or []
    ranks = {one.feature: rank for rank, one in enumerate(measured)}
    return sorted(in_use(report), key=lambda feature: ranks.get(feature.name, len(ranks)))


def leading(report: Report, pipeline: Pipeline) -> list[Feature]:
    """At most `MOST_SHOWN` features, in the table's order.

    Half are chosen by their coefficients, since importance is measured for only a few of the
    features of a wide table, and the rest by importance.
    """
    if len(used := in_use(report)) <= MOST_SHOWN:
        return used
    ranked = [
        *_by_coefficient(pipeline)[: MOST_SHOWN // 2],
        *(f.name for f in by_importance(report)),
    ]
    chosen = set(list(dict.fromkeys(ranked))[:MOST_SHOWN])
    return [feature for feature in used if feature.name in chosen]


def _by_coefficient(pipeline: Pipeline) -> list[str]:
    if (effects := term_effects(pipeline)) is None:
        return []
    sizes, owners = np.ptp(effects, axis=1), pipeline.estimator.encoder.terms.features
    return list(dict.fromkeys(owners[term] for term in np.argsort(-sizes) if sizes[term]))


def term_effects(pipeline: Pipeline) -> Floats | None:
    """A linear model's weights, by term and class, on a scale that they share.

    Weights in the features' own units cannot be compared, so each becomes the change across its
    feature's training range. A category's level is measured from the first level. A number with
    powers or splines has no one slope, and gets zeros.
    """
    encoder, model = pipeline.estimator.encoder, pipeline.classifier
    if encoder.basis or not isinstance(model, Linear):
        return None
    weights, _ = encoder.design(pipeline.classes).weights(model.weights, model.intercepts)
    effects, first_level = weights * term_ranges(pipeline)[:, None], 0
    for term, kind in enumerate(encoder.terms.kinds):
        if kind == TermKind.BASELINE:
            first_level = term
        if kind in (TermKind.BASELINE, TermKind.LEVEL):
            effects[term] = weights[term] - weights[first_level]
        elif encoder.expansions and kind in (TermKind.NUMBER, TermKind.DERIVED):
            effects[term] = 0
    return effects


def term_ranges(pipeline: Pipeline) -> Floats:
    """The length of the training range of each term's feature, or 1 if it has none."""
    bounds = np.array([feature.bounds or (0, 1) for feature in pipeline.schema.features], float)
    return np.asarray(np.ptp(bounds, axis=1)[pipeline.estimator.encoder.owners])
