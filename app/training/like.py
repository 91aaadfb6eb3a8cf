"""`like`: a version's request as the base of a new one."""

from collections.abc import Mapping
from typing import Any

from app.core.notices import Notice
from app.tables.files.options import ReadOptions
from app.training.report import Entry, Report
from app.training.request import TrainingSpec

Fields = dict[str, Any]
"""The fields of a request, as JSON has them."""

READ_OPTIONS = ReadOptions.model_fields.keys() - TrainingSpec.model_fields.keys()
INHERITED = READ_OPTIONS | (TrainingSpec.model_fields.keys() - {"like", "append", "promote"})


def inherited_fields(report: Report) -> tuple[Fields, list[Notice]]:
    """What the version asked for, and a warning if some of it had to be guessed."""
    if report.request is None:
        return _rebuild(report), [_rebuilt_warning(report)]
    fields = {name: value for name, value in report.request.items() if name in INHERITED}
    fields |= {"id_column": report.id_column, "time_column": report.time_column}
    # Some settings are chosen from the data unless they are given, even at their default.
    params = fields.get("params", {})
    return fields | {"params": {k: params[k] for k in params if k in report.given_params}}, []


def override(inherited: Mapping[str, Any], given: Mapping[str, Any]) -> Fields:
    """Each given field replaces its namesake whole, and drops whatever would contradict it."""
    fields = dict(inherited)
    if "algorithm" in given and given["algorithm"] != fields.get("algorithm"):
        fields |= {"params": {}, "search": None}
    if search := fields.get("search"):
        fixed = given.get("params", {})
        fields["search"] = {name: tried for name, tried in search.items() if name not in fixed}
    wanted = set(given.get("features") or ())
    fields["exclude"] = [name for name in fields.get("exclude", []) if name not in wanted]
    return fields | dict(given)


def _rebuild(report: Report) -> Fields:
    """Release 0.1.0 stored what came of a request, but not the request."""
    found = report.model_dump(mode="json")
    names = ("algorithm", "params", "target", "preprocess", "decision", "positive_class")
    fields = {name: found[name] for name in (*names, "calibration", "description", "tags")}
    fields["features"] = [feature.name for feature in report.features]
    fields["types"] = {feature.name: feature.type for feature in report.features if feature.used}
    fields["validation"] = _rebuild_validation(report)
    entries = report.leaderboard or []
    if len({entry.algorithm for entry in entries}) > 1:
        preprocess = fields["preprocess"] | {"scale": "auto", "range": None, "expand": None}
        return fields | {"algorithm": "auto", "params": {}, "preprocess": preprocess}
    search = _rebuild_search(entries)
    if report.tuning is not None:
        fields["params"][report.tuning.setting] = "auto"
        search.pop(report.tuning.setting, None)
    return fields | {"search": search or None}


def _rebuild_validation(report: Report) -> Fields | None:
    if report.metrics is None:
        was_too_small = any(warning.code == "not_validated" for warning in report.warnings)
        return {} if was_too_small else None
    chosen_by = report.leaderboard[0] if report.leaderboard else report.tuning
    scheme = {"folds", "holdout", "seed", "group_by", "order_by"}
    fields = report.metrics.method.model_dump(include=scheme, exclude_none=True)
    if fields.get("folds") == 1:  # The others could not be fitted.
        del fields["folds"]
    return fields | {"metric": chosen_by.metric if chosen_by else None}


def _rebuild_search(entries: list[Entry]) -> dict[str, list[Any]]:
    """The settings that differ between the candidates, each with the values that were tried."""
    tried: dict[str, list[Any]] = {}
    for entry in entries:
        for name, value in entry.params.items():
            if value not in tried.setdefault(name, []):
                tried[name].append(value)
    return {name: values for name, values in tried.items() if len(values) > 1}


def _rebuilt_warning(report: Report) -> Notice:
    message = (
        "Release 0.1.0 did not store its requests, so this one was rebuilt from the version's "
        "results; check `request`. A `label_map`, a file's layout options and the settings of "
        "`auto` are lost, and the types and the scaling are now fixed."
    )
    if report.decision and report.decision.threshold is not None:
        message += " So is the threshold: if it was optimised, give `decision` again."
    return Notice(code="request_rebuilt", message=message)
