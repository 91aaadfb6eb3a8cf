"""What the `predict` role is shown of a version: nothing that comes from a few rows or people.

Everything that describes a model's inputs to that role is written from one redacted schema, which
`Predictor.schema_for` gives. It is derived from what every release has stored.
"""

import math
from collections.abc import Callable
from decimal import Decimal
from itertools import compress
from typing import Any

import numpy as np

from app.compute.arrays import Flags, Floats, Ints
from app.core.notices import Notice
from app.core.values import quoted
from app.evaluation.schemas import GroupFairness, SegmentResult
from app.jobs.job import ScoringSummary
from app.pipeline import dates
from app.pipeline.drift import level_counts
from app.pipeline.model import Pipeline
from app.pipeline.schema import MIN_PEOPLE, Feature, Schema
from app.registry.versions import Version

EXAMPLE_TEXT = "some text"
"""In place of the commonest words, which in a column of names are each one person's."""
WITHHELD = "The details can quote training rows, so they need a key with the role `train`."

_SHOWN_WARNINGS = frozenset(
    {
        *("constant_column", "empty_column", "identifier_column", "no_words_column"),
        *("missing_values", "rare_categories_pooled", "feature_order_changed", "possible_leakage"),
        *("no_better_than_baseline", "weak_version_serving", "weak_segment"),
        *("duplicate_rows", "unlabelled_rows", "holdout_used", "high_dimensionality"),
        "monotone_contradicted",
    }
)
"""The warnings that name only columns, classes and large segments. A new one is withheld."""


def redact_schema(pipeline: Pipeline, *, is_weighted: bool, inwards: bool = False) -> Schema:
    """The schema without rare levels and words, and with rounded ranges. It is only for showing.

    The ranges are rounded outwards, or `inwards` if values are to be proposed from them.
    """
    schema, features = pipeline.schema, []
    total = int(pipeline.reference.counts.sum()) // len(schema.features)
    by_feature = level_counts(schema, pipeline.reference)
    for feature, counts in zip(schema.features, by_feature, strict=True):
        if not feature.used:
            changes: dict[str, object] = dict.fromkeys(["categories", "range", "example"])
        elif feature.categories is not None:
            rows = _fewest_rows(counts, total) if is_weighted else counts
            personal = schema.personal_values.get(feature.name, [])
            changes = _common_levels(feature, rows >= MIN_PEOPLE, personal)
        elif feature.type == "text":
            changes = {"example": EXAMPLE_TEXT}
        else:
            changes = _rounded_range(feature, inwards)
        features.append(feature.model_copy(update=changes))
    shown = schema.model_dump(
        include={"target", "others", "refuses_missing", "amounts", "missing_values"}
    )
    return Schema(
        features=features, vocabularies={name: [] for name in schema.vocabularies}, **shown
    )


def _fewest_rows(counts: Ints, total: int) -> Floats:
    """A lower bound on the rows behind weighted counts, of which one heavy row can have many.

    If k rows hold the share s of the weight, Kish's effective total is at most k/s², by the
    Cauchy-Schwarz inequality. Each count may have been rounded up by one.
    """
    return np.asarray(np.maximum(counts - 1, 0) ** 2 / total)


def _common_levels(feature: Feature, is_common: Flags, personal: list[str]) -> dict[str, object]:
    levels = sorted(set(compress(feature.categories or (), is_common)) - set(personal))
    example = feature.example if feature.example in levels else next(iter(levels), None)
    order = [level for level in feature.monotone or () if level in levels]
    return {"categories": levels, "example": example, "monotone": order or None}


def _rounded_range(feature: Feature, inwards: bool) -> dict[str, object]:
    """The least, the median and the greatest value are each one row's, so they are blurred.

    They keep the two digits that the width of the range has.
    """
    if feature.bounds is None:
        return {}
    low, high = feature.bounds
    digits = 1 - math.floor(math.log10((high - low) or abs(high) or 1))
    is_date = feature.type == "date"
    step = Decimal(1).scaleb(-min(digits, 0) if is_date else -digits)

    def rounded(number: float, direction: Callable[[Decimal], int]) -> float | str:
        value = float(direction(Decimal(repr(number)) / step) * step)
        return dates.iso_text(value) if is_date else value

    median = dates.days(feature.example) if isinstance(feature.example, str) else feature.example
    down, up = (math.ceil, math.floor) if inwards else (math.floor, math.ceil)
    return {
        "range": (rounded(low, down), rounded(high, up)),
        "example": None if median is None else rounded(median, round),
    }


def redact_version(version: Version, schema: Schema, personal: dict[str, list[str]]) -> Version:
    """`schema` is the version's redacted one, and `personal` the whole one's `personal_values`."""

    def is_common(group: SegmentResult | GroupFairness) -> bool:
        return group.rows >= MIN_PEOPLE and group.value not in personal.get(group.column, ())

    segments, leaderboard, promotion = version.segments, version.leaderboard, version.promotion
    if promotion is not None and promotion.difference is None:
        # The sentences after the outcome may say which cell made a comparison fail.
        promotion = promotion.model_copy(update={"reason": promotion.reason.partition(". ")[0]})
    changes = {
        "features": schema.features,
        "warnings": list(map(_redact_warning, version.warnings)),
        "segments": segments and list(filter(is_common, segments)),
        "fairness": version.fairness and list(filter(is_common, version.fairness)),
        "leaderboard": leaderboard
        and [each.model_copy(update={"error": each.error and WITHHELD}) for each in leaderboard],
        "promotion": promotion,
        "request": version.request and _redact_request(version.request, schema),
    }
    return version.model_copy(update=changes)


def _redact_request(request: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """A query may quote cells, as in `where name <> 'Ada'`, and an order may list rare levels."""
    shown = dict(request)
    if "query" in (data := request.get("data") or {}):
        shown["data"] = data | {"query": WITHHELD}
    if monotone := request.get("monotone"):
        orders = {feature.name: feature.monotone for feature in schema.features}
        shown["monotone"] = {
            name: given if isinstance(given, str) else orders.get(name) or []
            for name, given in monotone.items()
        }
    return shown


def _redact_warning(warning: Notice) -> Notice:
    if warning.code in _SHOWN_WARNINGS:
        return warning
    message = f"Training gave the warning `{warning.code}`. {WITHHELD}"
    return Notice(code=warning.code, message=message, feature=warning.feature)


def redact_summary(summary: ScoringSummary) -> ScoringSummary:
    """A scored file's summary without its hints at near levels, which may be rare ones."""
    notices = [
        Notice(
            code=each.code,
            message=f"{quoted(each.feature)} holds a category that training never met.",
            feature=each.feature,
        )
        if each.code == "unseen_category"
        else each
        for each in summary.notices
    ]
    return summary.model_copy(update={"notices": notices})
