"""How requests that suit one version would fail, or mislead, with another."""

from collections.abc import Iterator

from app.classifiers.base import Explains, Projects
from app.notices import Notice
from app.pipeline.model import Pipeline
from app.pipeline.schema import Schema
from app.values import listed, quoted


def breaks(old: Pipeline, new: Pipeline) -> list[Notice]:
    found = list(_feature_breaks(old.schema, new.schema))
    for code, happened, message in [
        (
            "feature_order_changed",
            old.schema.names != new.schema.names,
            f"Arrays without `columns` must follow {listed(new.schema.names)} in place of "
            f"{listed(old.schema.names)}.",
        ),
        (
            "missing_refused",
            new.schema.refuses_missing and not old.schema.refuses_missing,
            "A null is no longer imputed, but refused.",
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
            _positive(old) not in (None, _positive(new)),
            f"A `threshold` was for {_positive(old)}, and is for {_positive(new) or 'no class'}.",
        ),
        (
            "outputs_lost",
            bool(lost := sorted(_outputs(old) - _outputs(new))),
            f"Asking for {listed(lost)} is now refused.",
        ),
    ]:
        found += [Notice(code=code, message=message)] * happened
    return found


def _positive(pipeline: Pipeline) -> str | None:
    position = pipeline.rule.positive
    return None if position is None else quoted(pipeline.classes[position])


def _outputs(pipeline: Pipeline) -> set[str]:
    offered = {
        "sets": pipeline.conformal is not None,
        "neighbors": pipeline.classifier.keeps_rows,
        "contributions": isinstance(pipeline.classifier, Explains),
        "project": isinstance(pipeline.classifier, Projects),
    }
    return {name for name, is_offered in offered.items() if is_offered}


def _feature_breaks(old: Schema, new: Schema) -> Iterator[Notice]:
    before, accepted = (
        {feature.name: feature for feature in old.features},
        {*new.names, *new.ignored},
    )
    for feature in new.features:
        earlier, name = before.get(feature.name), feature.name
        if feature.used and not (earlier and earlier.used):
            yield Notice(
                code="feature_added", message=f"{quoted(name)} is now required.", feature=name
            )
        elif earlier and earlier.type != feature.type:
            message = f"{quoted(name)} is now {feature.type}, not {earlier.type}."
            yield Notice(code="type_changed", message=message, feature=name)
    for name in old.names:
        if name not in accepted:
            message = f"{quoted(name)} is now refused as an unknown key."
            yield Notice(code="feature_removed", message=message, feature=name)
