"""Reading what earlier releases stored.

Release 0.1.0 (artifact format 1) kept how a file was read only in the text of its warnings, and
its Gower distance imputed missing values. It stored no request, which is rebuilt from the report,
and no held-out scores, for which the monitor takes the report's calibration curves.

Release 0.2.0 (format 2) stored empty pairs and kernels, and scored a missing value under `ramps` as
the point at the features' means. Such a version keeps its answers.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.compute.arrays import Floats, Ints
from app.core.notices import Notice
from app.evaluation.schemas import Metrics
from app.evaluation.statistics import BINS
from app.pipeline.score_histogram import ScoreHistogram
from app.tables.files.profile import Profile
from app.training.like import Fields, inherited_fields
from app.training.report import Entry, Report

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


def stored_request(report: Report) -> tuple[Fields, list[Notice]]:
    """The fields that `like` inherits, and a warning if they had to be rebuilt."""
    if report.request is None:
        return _rebuild_request(report), [_rebuilt_warning(report)]
    return inherited_fields(report), []


def _rebuild_request(report: Report) -> Fields:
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


def held_out_tenths(metrics: Metrics) -> Floats | None:
    """The rows, summed probabilities and positives of the calibration curves, with the shape
    (3, classes, tenths). None without curves.

    A class without a curve gets the mean of the others, or of two classes the mirror image.
    """
    tables = {}
    for curves in metrics.curves:
        if curve := curves.calibration:
            rows = np.array(curve.rows, float)
            tables[curves.label] = _add_by_tenth(
                rows, rows * curve.predicted, rows * curve.observed
            )
    if not tables:
        return None
    other: Floats = np.mean(list(tables.values()), axis=0)
    if len(metrics.per_class) == 2:
        rows, sums, positives = next(iter(tables.values()))
        other = _add_by_tenth(rows, rows - sums, rows - positives)
    return np.stack([tables.get(each.label, other) for each in metrics.per_class], axis=1)


def served_tenths(scores: ScoreHistogram, held_out_rows: Floats) -> Ints:
    """The tenth of each of the histogram's bins. Rounding put a vote such as 1/5 on either side of
    its edge, so a bin on an edge takes the side that has more held-out rows."""
    below, above = (_tenths(scores.rows, scores.sums, by) for by in (-1e-3, 1e-3))
    classes = np.arange(len(held_out_rows))[:, None]
    return np.where(held_out_rows[classes, below] > held_out_rows[classes, above], below, above)


def _tenths(rows: Floats, sums: Floats, offset: float = 1e-9) -> Ints:
    """The tenth that holds each mean probability."""
    return np.asarray((sums / rows.clip(1) + offset) * BINS, np.int64).clip(0, BINS - 1)


def _add_by_tenth(rows: Floats, sums: Floats, positives: Floats) -> Floats:
    tenths = _tenths(rows, sums)
    return np.array([np.bincount(tenths, each, BINS) for each in (rows, sums, positives)], float)
