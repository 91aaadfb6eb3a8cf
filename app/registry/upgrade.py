"""Reading what earlier releases stored.

Release 0.1.0 (artifact format 1) kept how a file was read only in the text of its warnings, and
its Gower distance imputed missing values.

Release 0.2.0 (format 2) stored empty pairs and kernels, and scored a missing value under `ramps` as
the point at the features' means. Such a version keeps its answers.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.core.notices import Notice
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


@np.errstate(all="ignore")
def upgrade_format_2(
    pipeline: dict[str, Any], arrays: dict[str, NDArray[Any]]
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    pipeline = pipeline | {"encoding_rules": {"pools_unseen": False, "averages_missing": False}}
    prefix = "encoder.layout."
    old = {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
    if not old:
        return pipeline, arrays
    means, scores, lows = arrays["encoder.means"], old["ramps.scores"], old["pairs.lows"]
    heights = np.where(np.diff(scores) > 0, -scores[:, :-1] / np.diff(scores), 0)
    factors = (means[old["pairs.inputs"]] - lows) / (old["pairs.highs"] - lows)
    point = means[: len(old["kernel.weights"])] * old["kernel.weights"]
    old["ramps.if_missing"] = heights.clip(0, 1)
    old["pairs.if_missing"] = factors.clip(0, 1) - old["pairs.means"]
    old["kernel.if_missing"] = -((point - old["kernel.landmarks"]) ** 2)
    sizes = {"ramps": 1, "pairs": old["pairs.left"].size, "kernel": len(old["kernel.landmarks"])}
    basis = [name for name, size in sizes.items() if size]
    kept = {name: a for name, a in arrays.items() if not name.startswith(prefix)}
    kept |= {prefix + name: a for name, a in old.items() if name.partition(".")[0] in basis}
    return pipeline | {"basis": basis}, kept


def upgrade_profile(profile: Profile) -> Profile:
    if "needed_options" in profile.model_fields_set:
        return profile
    return profile.model_copy(update=_read_options(profile.warnings))


def _read_options(warnings: Sequence[Notice]) -> dict[str, Any]:
    found = (_NEEDED_OPTION.match(w.message) for w in warnings if w.code.startswith("needs_"))
    options = {match[1]: json.loads(match[2]) for match in found if match}
    markers = options.pop("missing_values", None)
    return {"needed_options": options} | ({} if markers is None else {"missing_values": markers})
