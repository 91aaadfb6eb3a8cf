"""Match the classes that a request names to those of the data, by the usual rule for cells."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from app.core.errors import Invalid
from app.core.values import Label, as_text, listed
from app.pipeline.cells import ClassMatcher
from app.training.request import TrainingSpec

T = TypeVar("T")


def match_class_names(spec: TrainingSpec, classes: Sequence[Label]) -> TrainingSpec:
    """Return the request with each class spelled as the data spells it.

    A name that matches no class stays as it is, for its setting's own check to refuse.
    """
    matcher = ClassMatcher(classes)

    def match(label: Label) -> Label:
        return label if (at := matcher.find(label)) is None else classes[at]

    def match_keys(loc: Sequence[str], named: Mapping[str, T]) -> dict[str, T]:
        matched = {as_text(match(name)): value for name, value in named.items()}
        if len(matched) < len(named):
            detail = f"`{loc[-1]}` names a class twice, among {listed(named)}. Keep one spelling."
            raise Invalid.at(loc, "invalid_params", detail)
        return matched

    def match_setting(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return match_keys(["params", name], value)
        return match(value) if name == "reference_class" and value is not None else value

    given = {name: getattr(spec.params, name) for name in spec.params.model_fields_set}
    changes: dict[str, Any] = {
        "params": spec.params.replace(**{n: match_setting(n, v) for n, v in given.items()})
    }
    if spec.search:
        changes["search"] = {n: [match_setting(n, v) for v in vs] for n, vs in spec.search.items()}
    if spec.decision and (costs := spec.decision.costs):
        loc = ["decision", "costs"]
        matched = match_keys(loc, {true: match_keys(loc, row) for true, row in costs.items()})
        changes["decision"] = spec.decision.model_copy(update={"costs": matched})
    return spec.model_copy(update=changes)
