"""A model's schema, from what the passes over its training table found."""

from typing import Any

import numpy as np

from app.compute.arrays import Floats
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import listed, quoted
from app.pipeline import dates
from app.pipeline.schema import Feature, Schema
from app.tables.table import Column, Table
from app.training.data.columns import ColumnRoles, is_identifier
from app.training.data.levels import count_levels
from app.training.data.summaries import FeatureStats
from app.training.data.value_counts import Frequencies, ValueCounts
from app.training.request import TrainingSpec

MAX_POOLED = 10_000
MAX_WORDS = 20_000
MAX_MAGNITUDE = 1e100
"""Squares, and sums of them, stay far inside float64."""

_REASONS = {
    "constant": "for being constant: {}.",
    "empty": "for having no values: {}.",
    "no_words": "for having no words: {}.",
    "identifier": "for looking like an identifier: {}. A column named in `types` is used anyway.",
    "time": "for only counting up, so that new rows lie beyond it: {}. A column named in "
    "`features` is used anyway.",
}


def draft_schema(
    roles: ColumnRoles,
    value_counts: ValueCounts,
    table: Table,
    spec: TrainingSpec,
) -> Schema:
    """A schema that can read rows. `complete_schema` adds the numeric statistics later."""
    features, pooled, vocabularies = [], {}, {}
    rows = value_counts.label_counts.total()
    categories = {
        c.name: value_counts.columns[c.name] for c in roles.features if c.type == "categorical"
    }
    n_levels = count_levels(categories, spec, rows, len(value_counts.label_counts))
    for column in roles.features:
        found, kept = value_counts.columns.get(column.name), n_levels.get(column.name, 0)
        is_named = column.name in spec.types or column.name in spec.amounts
        identifies = not is_named and _identifies(column, found, table)
        feature = _draft(column, found, rows, kept, identifies)
        if column.name in roles.identifiers:
            feature = mark_unused(Feature(name=column.name, type=column.type), "identifier")
        elif column.follows_time or column.name in roles.other_times:
            feature = mark_unused(_draft(column, None, rows, 0, False), "time")
        if column.name in roles.cost_only:
            feature = feature.model_copy(update={"cost_only": True})
        features.append(feature)
        if found is not None and feature.used and feature.type == "text":
            vocabularies[feature.name] = sorted(found.most_common()[:MAX_WORDS])
        elif found is not None and feature.categories and found.distinct > kept:
            pooled[feature.name] = sorted(found.most_common()[kept : kept + MAX_POOLED])
    _check_amounts(features, spec.amounts)
    require_one_used(features)
    return Schema(
        features=features,
        target=roles.target_name,
        id_column=roles.id,
        time=_draft(roles.time, None, rows, 0, False) if roles.time else None,
        time_in_digits=roles.time_in_digits,
        others=roles.others,
        refuses_missing=spec.preprocess.missing == "refuse",
        amounts=spec.amounts,
        pooled=pooled,
        vocabularies=vocabularies,
        missing_values=list(table.missing_values),
        needed_options=dict(table.needed_options),
    )


def _identifies(column: Column, found: Frequencies | None, table: Table) -> bool:
    """The same ids may come again in each of several datasets, so only the largest counts."""
    if column.is_identifier or found is None or column.type not in ("numeric", "categorical"):
        return column.is_identifier
    most = max((dataset.rows for dataset in table.sources.datasets), default=0)
    cells = min(found.cells, most) if len(table.sources.datasets) > 1 else found.cells
    return is_identifier(column, found.most_common(), found.distinct, cells)


def _draft(
    column: Column, found: Frequencies | None, rows: int, n_levels: int, identifies: bool
) -> Feature:
    reading: dict[str, dict[str, Any]] = {
        "numeric": {
            "unit": column.unit,
            "percent_scale": column.percent_scale,
            "accepts_strings": column.accepts_strings,
        },
        "date": {"date_order": column.date_order},
    }
    feature = Feature(name=column.name, type=column.type, **reading.get(column.type, {}))
    if found is None:
        return feature
    if not found.cells:
        return mark_unused(feature, "no_words" if column.type == "text" else "empty")
    ranked = found.most_common()
    if column.type == "vector":
        return feature.model_copy(update={"length": int(ranked[0])})
    if identifies:
        return mark_unused(feature, "identifier")
    if column.type == "text":
        return feature.model_copy(update={"example": " ".join(ranked[:8])})
    if column.type == "numeric":
        return feature
    facts = {"categories": sorted(ranked[:n_levels]), "missing": rows - found.cells}
    feature = feature.model_copy(update=facts | {"example": ranked[0]})
    return (
        mark_unused(feature, "constant") if (found.distinct, found.cells) == (1, rows) else feature
    )


def complete_schema(draft: Schema, summary: FeatureStats, subsample: Floats) -> Schema:
    """Add each number's range and its median in `subsample` rows, and mark constants unused."""
    spread = summary.spread
    lows, highs = spread.lows.copy(), spread.highs.copy()
    for position, columns in draft.vector_columns.items():
        assert summary.vectors is not None
        low, high = summary.vectors.lows[columns].min(), summary.vectors.highs[columns].max()
        _check_magnitude(draft.names[position], low, high, MAX_MAGNITUDE)
        lows[position], highs[position] = low, high
    ordered, known = np.sort(subsample, axis=0), (~np.isnan(subsample)).sum(axis=0)
    middles = ordered[[(known - 1) // 2, known // 2], np.arange(len(known))]
    medians = np.where(known > 0, middles[0] / 2 + middles[1] / 2, spread.means)
    facts = (each.tolist() for each in (lows, highs, medians, spread.missing))
    features = [_complete_feature(*each) for each in zip(draft.features, *facts, strict=True)]
    _check_amounts(features, draft.amounts)
    require_one_used(features)
    _require_complete([feature for feature in features if draft.needs_value(feature)])
    return draft.with_features(features)


def _complete_feature(
    feature: Feature, low: float, high: float, median: float, missing: int
) -> Feature:
    if not feature.used or feature.type == "categorical":
        return feature
    feature = feature.model_copy(update={"missing": missing})
    if feature.type == "vector" and low <= high:
        return feature.model_copy(update={"range": (low, high)})
    if feature.type in ("text", "vector"):
        return feature
    if low > high and feature.options.special_values:
        detail = f"{quoted(feature.name)} has only special values. Make it a category in `types`."
        raise Invalid.at(["feature_options", feature.name], "invalid_request", detail)
    if low > high:
        return mark_unused(feature, "empty")
    _check_magnitude(feature.name, low, high, MAX_MAGNITUDE)
    shown = dates.iso_text if feature.type == "date" else float
    facts = {"range": (shown(low), shown(high)), "example": shown(median)}
    feature = feature.model_copy(update=facts)
    is_constant = low == high and not feature.options.special_values
    return mark_unused(feature, "constant") if is_constant else feature


def check_powers(schema: Schema, degree: int) -> None:
    """The parameters of a polynomial are reported for the user's own powers, which must fit too."""
    for feature in schema.features:
        if feature.used and feature.bounds and not feature.length:
            _check_magnitude(feature.name, *feature.bounds, MAX_MAGNITUDE ** (1 / degree))


def _check_magnitude(name: str, low: float, high: float, most: float) -> None:
    if max(-low, high) > most or 0 < high - low < 1 / most:
        detail = (
            f"The column {quoted(name)} runs from {low:g} to {high:g}. Rescale it: values must "
            f"stay within ±{most:.0e}, and span at least {1 / most:.0e}."
        )
        raise Invalid("invalid_data", detail)


def mark_unused(feature: Feature, reason: str) -> Feature:
    return feature.model_copy(update={"used": False, "unused_because": reason})


def require_one_used(features: list[Feature]) -> None:
    if not any(feature.is_predictor for feature in features):
        reasons = " ".join(notice.message for notice in _unused_notices(features))
        raise Invalid("no_features", f"No column can be a feature. {reasons}")


def _check_amounts(features: list[Feature], amounts: list[str]) -> None:
    for feature in (each for each in features if each.name in amounts):
        if feature.unused_because == "constant":
            fault = "is the same in every row. Give the number itself"
        elif feature.type != "numeric":
            fault = f"is {feature.type}. Name a column of numbers"
        elif feature.unused_because == "identifier":
            fault = "is the id column. Name a column of amounts"
        elif not feature.used:
            fault = "has no values. Name a column of amounts"
        else:
            continue
        detail = f"`costs` names {quoted(feature.name)}, which {fault}."
        raise Invalid.at(["decision", "costs"], "invalid_decision", detail)


def _require_complete(features: list[Feature]) -> None:
    if incomplete := [feature for feature in features if feature.missing]:
        detail = (
            f"`missing` is refuse, but values are missing in {listed(f.name for f in incomplete)} "
            f"({incomplete[0].missing:,} in the first). Fill them in, or set `missing` to impute."
        )
        raise Invalid.at(["preprocess", "missing"], "missing_values", detail)


def schema_notices(schema: Schema) -> list[Notice]:
    keys = schema.id_column, schema.time_column
    incomplete = [feature.name for feature in schema.features if feature.used and feature.missing]
    missing = "Missing in some rows: {}. A missing value is imputed, or gets an effect of its own."
    pooled = (
        "The rarest categories count as one, in {}. Each feature's `categories` lists the others."
    )
    return [
        *_unused_notices([f for f in schema.features if f.name not in keys]),
        *feature_notice(incomplete, "missing_values", missing),
        *feature_notice(list(schema.pooled), "rare_categories_pooled", pooled),
    ]


def _unused_notices(features: list[Feature]) -> list[Notice]:
    notices = []
    for reason, why in _REASONS.items():
        names = [feature.name for feature in features if feature.unused_because == reason]
        notices += feature_notice(names, f"{reason}_column", f"Not used, {why}")
    return notices


def feature_notice(names: list[str], code: str, template: str) -> list[Notice]:
    message, feature = template.format(listed(names, 30)), names[0] if len(names) == 1 else None
    return [Notice(code=code, message=message, feature=feature)] if names else []
