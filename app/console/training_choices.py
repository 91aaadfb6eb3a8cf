"""What a version's training request set, and which columns the version does without."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from app.console.features import in_use
from app.pipeline.schema import Schema
from app.tasks.specs import FileTraining
from app.training.report import Report

_SHOWN_ELSEWHERE = {
    *("target", "features", "exclude", "description", "data", "keep_dataset"),
    *("monotone", "feature_options"),
}
_UNUSED = {
    "constant": "The same in every row",
    "identifier": "Names the rows",
    "time": "Dates the rows",
    "empty": "Empty",
    "no_words": "Holds no usable words",
}


def given_settings(report: Report) -> dict[str, Any] | None:
    """The request's fields that are not at their defaults, such as `validation.folds`.

    None for a version of 0.1.0, which did not store its request.
    """
    if (request := report.request) is None:
        return None
    defaults = FileTraining(target="").model_dump(mode="json")
    given = {name: value for name, value in request.items() if name not in _SHOWN_ELSEWHERE}
    params = request.get("params", {})
    given["params"] = {name: params[name] for name in params if name in report.given_params}
    return dict(_changes(given, defaults))


def _changes(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in given.items():
        if value == (default := defaults.get(name)):
            continue
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", v) for key, v in _changes(value, default or {}))
        else:
            yield name, value


def left_out(report: Report, schema: Schema) -> dict[str, list[str]]:
    """The training table's columns on which no prediction depends, by the reason."""
    request = report.request or {}
    validation = request.get("validation") or {}
    roles: dict[Any, str] = {
        validation.get("group_by"): "Keeps rows together in validation",
        validation.get("order_by"): "Orders the rows in validation",
        request.get("weights"): "Holds the rows' weights",
        report.id_column: _UNUSED["identifier"],
        report.time_column: _UNUSED["time"],
    }
    roles |= dict.fromkeys(report.protected, "Protected")
    columns, used = defaultdict(list), {feature.name for feature in in_use(report)}
    for name in schema.others:
        columns[roles.get(name, "Left out on request")].append(name)
    for feature in report.features:
        if feature.name not in used:
            reason = _UNUSED.get(feature.unused_because or "", "Not among the strongest")
            columns["Used only by the costs" if feature.cost_only else reason].append(feature.name)
    return columns
