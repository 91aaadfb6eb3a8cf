"""What differs between two versions: requests that would break, and how they decide."""

from collections.abc import Collection, Iterator
from textwrap import shorten

from app.classifiers.base import SupportsProjection
from app.core.notices import Notice
from app.core.values import Label, listed, quoted
from app.pipeline.model import Pipeline
from app.pipeline.schema import Schema


def breaking_changes(old: Pipeline, new: Pipeline, optional: Collection[str] = ()) -> list[Notice]:
    """Return one warning for each change from `old` to `new` that can break a client.

    Losing one of the `optional` outputs does not count.
    """
    lost = sorted(_list_optional_outputs(old) - _list_optional_outputs(new) - {*optional})
    warnings = list(_find_feature_changes(old.schema, new.schema))
    old_positive, new_positive = _format_positive_class(old), _format_positive_class(new)
    for code, applies, message in [
        (
            "feature_order_changed",
            old.schema.names != new.schema.names,
            f"Arrays without `columns` must follow {listed(new.schema.names)} in place of "
            f"{listed(old.schema.names)}.",
        ),
        (
            "missing_refused",
            not _list_refusals(new.schema) <= _list_refusals(old.schema),
            "Null values or unseen levels are now refused instead of imputed.",
        ),
        (
            "classes_changed",
            list(map(repr, old.classes)) != list(map(repr, new.classes)),
            f"The classes are {listed(new.classes)} in place of {listed(old.classes)}.",
        ),
        (
            "probabilities_lost",
            old.probabilistic and not new.probabilistic,
            "`probabilities` is null, and a `threshold` is refused.",
        ),
        (
            "positive_class_changed",
            old_positive not in (None, new_positive),
            f"A `threshold` was for {old_positive}, and is for {new_positive or 'no class'}.",
        ),
        (
            "outputs_lost",
            bool(lost),
            f"This version cannot give the output {listed(lost)}, so a request for it is refused.",
        ),
    ]:
        warnings += [Notice(code=code, message=message)] * applies
    return warnings


def decision_changes(old: Pipeline, new: Pipeline) -> list[Notice]:
    """Return a warning for each of the threshold, the costs and the calibration that differs."""
    before, after = (
        {
            "threshold": each.rule.threshold,
            "costs": _name_costs(each),
            "calibration": each.calibrator and type(each.calibrator).__name__.lower(),
        }
        for each in (old, new)
    )
    return [
        Notice(
            code=f"{name}_changed",
            message=f"`{name}`: {_format_setting(after[name])} in the new version, and "
            f"{_format_setting(before[name])} in the old one.",
        )
        for name in before
        if before[name] != after[name]
    ]


def loses_decision(old: Pipeline, new: Pipeline) -> bool:
    """Whether `old` has a threshold or costs, and `new` has neither."""
    had, has = ((each.rule.threshold, each.rule.costs) != (None, None) for each in (old, new))
    return had and not has


def _name_costs(pipeline: Pipeline) -> dict[tuple[Label, Label], float | str] | None:
    """By truth and prediction, without the cells that cost 0."""
    if (costs := pipeline.rule.costs) is None:
        return None
    return {
        (truth, label): cost
        for truth, row in zip(pipeline.classes, costs, strict=True)
        for label, cost in zip(pipeline.classes, row, strict=True)
        if cost
    }


def _format_setting(value: object) -> str:
    if value is None:
        return "not set"
    if isinstance(value, dict):
        cells = (
            f"{_format_setting(cost)} for {quoted(truth)} answered {quoted(label)}"
            for (truth, label), cost in value.items()
        )
        return shorten(", ".join(cells), 300, placeholder=" …")
    return f"{value:.4g}" if isinstance(value, float) else quoted(value)


def _format_positive_class(pipeline: Pipeline) -> str | None:
    position = pipeline.rule.positive
    return None if position is None else quoted(pipeline.classes[position])


def _list_optional_outputs(pipeline: Pipeline) -> set[str]:
    offered = {
        "sets": pipeline.conformal is not None,
        "neighbors": pipeline.classifier.keeps_rows,
        "contributions": pipeline.estimator.has_contributions,
        "project": isinstance(pipeline.classifier, SupportsProjection),
    }
    return {name for name, is_offered in offered.items() if is_offered}


def _find_feature_changes(old: Schema, new: Schema) -> Iterator[Notice]:
    old_features = {feature.name: feature for feature in old.features}
    accepted = {*new.names, *new.ignored}
    for feature in new.features:
        old_feature, name = old_features.get(feature.name), feature.name
        if feature.used and not (old_feature and old_feature.used):
            yield Notice(
                code="feature_added", message=f"{quoted(name)} is now required.", feature=name
            )
        elif old_feature and old_feature.type != feature.type:
            message = f"{quoted(name)} is now {feature.type}, not {old_feature.type}."
            yield Notice(code="type_changed", message=message, feature=name)
        elif old_feature and old_feature.accepts_strings and not feature.accepts_strings:
            message = f"{quoted(name)} no longer takes a number that is sent as a string."
            yield Notice(code="type_changed", message=message, feature=name)
        elif old_feature and old_feature.length != feature.length:
            message = f"{quoted(name)} now has {feature.length} numbers, not {old_feature.length}."
            yield Notice(code="type_changed", message=message, feature=name)
    for name in old.names:
        if name not in accepted:
            message = f"{quoted(name)} is now refused as an unknown key."
            yield Notice(code="feature_removed", message=message, feature=name)


def _list_refusals(schema: Schema) -> set[tuple[str, str]]:
    missing = {(each.name, "missing") for each in schema.features if schema.needs_value(each)}
    return missing | {(f.name, "unseen") for f in schema.features if f.options.unseen == "refuse"}
