"""Check a request's `monotone` and `feature_options` against the features, and attach them."""

from collections.abc import Sequence
from math import isfinite

from app.core.errors import Invalid
from app.core.values import Cell, Label, listed, quoted
from app.pipeline.cells import TRUTHS, is_number, near_level_hint
from app.pipeline.feature_options import Direction, FeatureOptions
from app.pipeline.schema import Feature, Schema
from app.training.request import TrainingSpec


def attach_options(
    schema: Schema, spec: TrainingSpec, classes: Sequence[Label], positive: int | None
) -> Schema:
    features = []
    for feature in schema.features:
        if feature.used and (options := spec.feature_options.get(feature.name)):
            _check_options(schema, feature, options)
            codes = list(dict.fromkeys(options.special_values))
            options = options.model_copy(update={"special_values": codes})
            feature = feature.model_copy(update={"options": options})
        if feature.is_predictor and (given := spec.monotone.get(feature.name)):
            feature = feature.model_copy(update={"monotone": _resolve(schema, feature, given)})
        if feature.is_constrained and positive is None:
            field = "monotone" if feature.monotone else "feature_options"
            remedy = "Name the `positive_class`."
            if len(classes) > 2:
                remedy = "There must be two. If some mean the same, say so in `label_map`."
            detail = (
                f"`{'monotone' if feature.monotone else 'worst'}` is about the positive one of two "
                f"classes, and the classes are {listed(classes)}. {remedy}"
            )
            raise Invalid.at([field, feature.name], "invalid_request", detail)
        features.append(feature)
    return schema if features == schema.features else schema.with_features(features)


def _check_options(schema: Schema, feature: Feature, options: FeatureOptions) -> None:
    name, kind = quoted(feature.name), feature.type
    markers = [code for code in options.special_values if code in schema.markers.numbers]
    for field, is_wrong, detail in [
        (
            "special_values",
            options.special_values and kind != "numeric",
            f"`special_values` is for numbers, and {name} is {kind}.",
        ),
        (
            "special_values",
            markers,
            f"{listed(markers)} cannot be both special and among the `missing_values`. Choose one.",
        ),
        (
            "special_values",
            options.special_values and feature.name in schema.amounts,
            f"`costs` names {name}, so each of its values must be an amount, and none a code.",
        ),
        (
            "unseen",
            options.unseen != "impute" and kind != "categorical",
            f"`unseen` is for categories, and {name} is {kind}.",
        ),
        (
            "missing",
            options.missing == "worst" and kind in ("text", "vector"),
            f"{name} is a {kind}, which has no worst value. Use `impute` or `refuse`.",
        ),
    ]:
        if is_wrong:
            raise Invalid.at(["feature_options", feature.name, field], "invalid_request", detail)


def _resolve(
    schema: Schema, feature: Feature, given: Direction | list[Cell]
) -> Direction | list[str]:
    """Return a number's direction, or a category's levels from the lowest probability up."""
    name, levels = quoted(feature.name), feature.categories or []

    def invalid(detail: str) -> Invalid:
        return Invalid.at(["monotone", feature.name], "invalid_request", detail)

    if feature.type in ("text", "vector"):
        raise invalid(f"{name} is a {feature.type}, which has no order.")
    if feature.type != "categorical":
        if isinstance(given, list):
            raise invalid(f"{name} is {feature.type}. Give `increasing` or `decreasing`.")
        return given
    if isinstance(given, str):
        values = [float(x) if is_number(x) else TRUTHS.get(x.lower()) for x in levels]
        if None in values or not all(isfinite(value or 0) for value in values):
            raise invalid(
                f"{name} is a category of {listed(levels)}. List its levels in order, from the "
                "lowest probability to the highest."
            )
        ranked = sorted(zip(values, levels, strict=True), reverse=given == "decreasing")
        return [level for _, level in ranked]
    matcher, ordered = schema.matchers[feature.name], []
    for cell in given:
        if not 0 <= (code := matcher.code(cell)) < len(levels):
            hint = near_level_hint(matcher, [cell]) if code < 0 else ""
            raise invalid(f"{name} has no level {quoted(cell)} with enough rows to be used.{hint}")
        if levels[int(code)] in ordered:
            raise invalid(f"The level {quoted(cell)} of {name} is listed twice.")
        ordered.append(levels[int(code)])
    return ordered
