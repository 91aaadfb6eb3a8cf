"""Reading what earlier releases stored.

Release 0.1.0 (artifact format 1) kept how a file was read only in the text of its warnings, and
its Gower distance imputed gaps.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from app.notices import Notice
from app.tables.files.profile import Profile
from app.training.report import Report

_NEEDED_OPTION = re.compile(r"The training file was read with `(\w+)` (.*), so scoring", re.DOTALL)


def upgrade_format_1(pipeline: dict[str, Any], report: Report) -> tuple[dict[str, Any], Report]:
    percentages = {each.feature for each in report.warnings if each.code == "percent_column"}
    scale = {"unit": "%", "percent_scale": "percent"}
    features = [f.model_copy(update=scale) if f.name in percentages else f for f in report.features]
    inputs = pipeline["inputs"] | _read_options(report.warnings)
    inputs["features"] = [f | scale if f["name"] in percentages else f for f in inputs["features"]]
    if pipeline["algorithm"] == "knn":
        pipeline = pipeline | {"params": pipeline["params"] | {"gaps": "impute"}}
    return pipeline | {"inputs": inputs}, report.model_copy(update={"features": features})


def upgrade_profile(profile: Profile) -> Profile:
    if "needed_options" in profile.model_fields_set:
        return profile
    return profile.model_copy(update=_read_options(profile.warnings))


def _read_options(warnings: Sequence[Notice]) -> dict[str, Any]:
    found = (_NEEDED_OPTION.match(w.message) for w in warnings if w.code.startswith("needs_"))
    options = {match[1]: json.loads(match[2]) for match in found if match}
    markers = options.pop("missing_values", None)
    return {"needed_options": options} | ({} if markers is None else {"missing_values": markers})
