"""`like`: a version's request as the base of a new one."""

from collections.abc import Mapping
from typing import Any

from app.tables.files.options import ReadOptions
from app.training.report import Report
from app.training.request import TrainingSpec

Fields = dict[str, Any]
"""The fields of a request, as JSON has them."""

READ_OPTIONS = ReadOptions.model_fields.keys() - TrainingSpec.model_fields.keys()
INHERITED = READ_OPTIONS | (TrainingSpec.model_fields.keys() - {"like", "append", "promote"})


def inherited_fields(report: Report) -> Fields:
    """What the version asked for. It must have stored its request."""
    assert report.request is not None
    fields = {name: value for name, value in report.request.items() if name in INHERITED}
    fields |= {"id_column": report.id_column, "time_column": report.time_column}
    # Some settings are chosen from the data unless they are given, even at their default.
    params = fields.get("params", {})
    return fields | {"params": {k: params[k] for k in params if k in report.given_params}}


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
