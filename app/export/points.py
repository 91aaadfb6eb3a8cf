"""A model on `bins` as a credit scorecard: whole points for each bin, higher for safer.

A row's points add up to `base_points + pdo * log2(odds / base_odds)`, where the odds are those
against the positive class. The intercept is shared equally among the features.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from app.classifiers.base import Linear
from app.compute.arrays import Floats
from app.core.values import as_text, quoted
from app.export.request import PointsLine, PointsScale
from app.pipeline.batch import UNSEEN
from app.pipeline.dates import iso_text
from app.pipeline.effects import Effects
from app.pipeline.encoder import Encoder
from app.pipeline.model import Pipeline
from app.pipeline.postprocessing import Sigmoid
from app.pipeline.schema import Feature
from app.pipeline.steps import not_supported
from app.pipeline.terms.bins import Bins

MISSING, OTHER = "(missing)", "(any other value)"


class _Bin(NamedTuple):
    name: str
    cell: float
    """One value that falls into it."""
    low: float | None = None
    high: float | None = None


def tabulate_points(pipeline: Pipeline, scale: PointsScale) -> list[PointsLine]:
    """Raises `Invalid` unless the model's log odds are a sum over bins."""
    encoder, model, schema = pipeline.estimator.encoder, pipeline.classifier, pipeline.schema
    if not (isinstance(bins := encoder.basis.get("bins"), Bins) and isinstance(model, Linear)):
        raise not_supported(
            'Points need a model on bins. Train it with "preprocess": {"expand": {"bins": 8}}.'
        )
    if (positive := pipeline.rule.positive) is None:
        raise not_supported("Points need two classes, and a `positive_class`: the risky one.")
    for feature in schema.features:
        if feature.used and feature.type in ("text", "vector"):
            raise not_supported(f"{quoted(feature.name)} is a {feature.type}, which has no bins.")
    slope, intercept = _find_log_odds(pipeline, positive)
    per_log_odds, spans = scale.pdo / math.log(2), bins.spans(encoder.layout)
    contrast = np.array([1, -1] if positive else [-1, 1]) * slope * per_log_odds
    base = scale.total_at(intercept)
    share, effects = (base + model.intercepts @ contrast) / len(spans), Effects(encoder, model)
    lines = []
    for at, span in spans.items():
        feature, own = schema.features[at], list(_list_bins(encoder, bins, at))
        points = share + effects.own_effects(at, np.array([each.cell for each in own])) @ contrast
        totals = bins.totals[span][:, [1 - positive, positive]]
        refused = {MISSING: schema.needs_value(feature), OTHER: feature.options.unseen == "refuse"}
        lines += [
            PointsLine(
                feature=feature.name,
                bin=each.name,
                low=each.low,
                high=each.high,
                **figures,
                points=round(amount),
            )
            for each, figures, amount in zip(own, _measure(totals), points.tolist(), strict=True)
            if not refused.get(each.name)
        ]
    return lines


def _find_log_odds(pipeline: Pipeline, positive: int) -> tuple[float, float]:
    """Return the slope and intercept that turn the positive class's margin into its log odds."""
    if isinstance(calibrator := pipeline.calibrator, Sigmoid):
        return calibrator.slopes[positive], calibrator.intercepts[positive]
    if calibrator is None and pipeline.classifier.probabilistic:
        return 1, 0
    raise not_supported(
        "Points add up to log odds, which this model does not have. Train it with `logistic` "
        "and no `calibration`, or with the calibration `sigmoid`."
    )


def _list_bins(encoder: Encoder, bins: Bins, at: int) -> Iterator[_Bin]:
    """In the order of `Bins.spans`."""
    layout, feature = encoder.layout, encoder.layout.schema.features[at]
    if category := next((each for each in layout.categories if each.feature == at), None):
        yield from map(_Bin, category.levels, category.first_codes.tolist())
        yield from (_Bin(MISSING, np.nan), _Bin(OTHER, UNSEEN))
        return
    number = layout.number_features.tolist().index(at)
    cuts = bins.cuts(number).tolist()
    cells = feature.avoid_codes(np.array([bins.knots[number, 0], *cuts])).tolist()
    for cell, low, high in zip(cells, [None, *cuts], [*cuts, None], strict=True):
        yield _Bin(_name_range(feature, low, high), cell, low, high)
    yield _Bin(MISSING, np.nan)
    for code in feature.options.special_values:
        yield _Bin(f"special value {as_text(code)}", code, code, code)


def _name_range(feature: Feature, low: float | None, high: float | None) -> str:
    show = iso_text if feature.type == "date" else as_text
    ends = [f"{word} {show(x)}" for word, x in [("from", low), ("under", high)] if x is not None]
    return " to ".join(ends) or "any value"


def _measure(totals: Floats) -> Iterator[dict[str, float | None]]:
    """`totals` has the negative and positive rows of each bin. In a bin that lacks a class, the
    weight of evidence counts half a row more of each."""
    shares = totals / totals.sum(axis=0)
    padded = (totals + 0.5 * (totals == 0).any(axis=1, keepdims=True)) / totals.sum(axis=0)
    woe = np.log(padded[:, 0] / padded[:, 1]) * totals.any(axis=1)
    iv = woe * (shares[:, 0] - shares[:, 1])
    for (negatives, positives), evidence, information in zip(totals.tolist(), woe, iv, strict=True):
        rows = negatives + positives
        yield {
            "rows": round(rows, 2),
            "positive_rate": round(positives / rows, 6) if rows else None,
            "woe": round(evidence, 6) + 0.0,
            "iv": round(information, 6) + 0.0,
        }
