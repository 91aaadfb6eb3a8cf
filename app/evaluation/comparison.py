"""Whether the second of two versions is better than the first, on a labelled table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from app.compute.arrays import Floats
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import Label, quoted
from app.evaluation.definitions import METRICS
from app.evaluation.difference import MIN_ROWS, MIN_UNITS, PairedTest
from app.evaluation.pairing import ComparedVersion, Pairing
from app.evaluation.verdict import ComparedMetric, ComparisonResult
from app.pipeline.cells import ClassMatcher
from app.pipeline.model import Pipeline
from app.tables.features import FeatureColumns
from app.tables.reader import TableReader
from app.tables.table import Column

PASSES = 2
"""Over the table. Some metrics take one more."""


@dataclass(frozen=True)
class Criterion:
    """What a request asks of the verdict. The versions decide whatever it leaves open."""

    metric: ComparedMetric | None = None
    margin: float | None = None
    group_by: str | None = None
    order_by: str | None = None


def compare_predictions(
    first: ComparedVersion,
    second: ComparedVersion,
    reader: TableReader,
    target: Column,
    label_map: Mapping[str, Label],
    criterion: Criterion,
) -> ComparisonResult:
    old, new = first.pipeline, second.pipeline
    if not _have_same_classes(old, new):
        return ComparisonResult.inconclusive("The versions have different classes.")
    costs = _costs(old, new)
    metric = criterion.metric or _default_metric(old, new, costs)
    _check_metric(metric, old.probabilistic and new.probabilistic, costs is not None)
    group, order, warnings = _find_keys(first, second, criterion, reader)
    inputs = [FeatureColumns.match(each.schema, reader.table.columns) for each in (old, new)]
    pairs, left_out = Pairing((first, second), inputs, group, order).read(reader, target, label_map)
    candidates = second.held_out.candidates if second.held_out else 1
    difference = PairedTest(metric, criterion.margin, costs, bool(order), candidates).run(pairs)
    warnings += left_out
    if unknown := [
        version.name for version in (first, second) if not (version.fitted_on or version.held_out)
    ]:
        reason = (
            f"Release 0.1.0 kept no record of the rows that {' and '.join(unknown)} saw in "
            "training, so their overlap with this data is unknown. If you know that the data is "
            "new, read the difference and move the alias yourself."
        )
        warnings.append(Notice(code="overlap_unknown", message=reason))
        return ComparisonResult("inconclusive", difference, reason, warnings)
    if difference is None:
        groups = f" in {MIN_UNITS} groups" if group else ""
        reason = (
            f"A verdict needs {MIN_ROWS} labelled rows{groups} that neither version was fitted "
            "on, and the data has fewer, or they are all of one class."
        )
        return ComparisonResult.inconclusive(reason, warnings)
    return ComparisonResult.of(difference, warnings)


def _check_metric(metric: ComparedMetric, probabilistic: bool, has_costs: bool) -> None:
    if METRICS[metric].needs_probabilities and not probabilistic:
        detail = f"`{metric}` needs probabilities from both versions. Compare by `accuracy`."
        raise Invalid.at(["metric"], "not_supported", detail)
    if metric == "mean_cost" and not has_costs:
        detail = "`mean_cost` needs a version whose `decision` has `costs`."
        raise Invalid.at(["metric"], "not_supported", detail)


def _have_same_classes(old: Pipeline, new: Pipeline) -> bool:
    positions = list(map(ClassMatcher(old.classes).find, new.classes))
    return len(positions) == len(old.classes) and set(positions) == set(range(len(positions)))


def _costs(old: Pipeline, new: Pipeline) -> Floats | None:
    """The newer version's costs, or else the older one's, in the newer one's order of classes."""
    if new.rule.cost_matrix is not None or old.rule.cost_matrix is None:
        return new.rule.cost_matrix
    positions = np.array(list(map(ClassMatcher(old.classes).find, new.classes)))
    return np.asarray(old.rule.cost_matrix[np.ix_(positions, positions)])


def _default_metric(old: Pipeline, new: Pipeline, costs: Floats | None) -> ComparedMetric:
    if costs is not None:
        return "mean_cost"
    return "log_loss" if old.probabilistic and new.probabilistic else "accuracy"


def _find_keys(
    first: ComparedVersion, second: ComparedVersion, criterion: Criterion, reader: TableReader
) -> tuple[Column | None, Column | None, list[Notice]]:
    """The column of groups or of times: the request's, or that of either version's validation."""
    columns, warnings = {column.name: column for column in reader.table.columns}, []
    for source in (criterion, second, first):
        for field, name in _keys(source):
            column = columns.get(name)
            if column and field == "group_by":
                return column, None, []
            if column and column.type in ("numeric", "date"):
                return None, column, []
            kind = "column" if field == "group_by" else "column of numbers or dates"
            lack = f"`{field}` is {quoted(name)}, and the data has no such {kind}."
            if source is criterion:
                raise Invalid.at([field], "unknown_column", lack)
            message = f"{lack} The rows count as independent, so the interval may be too narrow."
            warnings = [Notice(code="independence_assumed", message=message)]
    return None, None, warnings


def _keys(source: Criterion | ComparedVersion) -> Iterator[tuple[str, str]]:
    named = {"group_by": source.group_by, "order_by": source.order_by}
    return ((field, name) for field, name in named.items() if name is not None)
