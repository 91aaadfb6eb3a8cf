"""A model's points and its cutoff, as the report and the card show them."""

import math
from collections import defaultdict
from typing import NamedTuple

from app.core.errors import Invalid
from app.export.points import tabulate_points
from app.export.request import USUAL_SCALE, PointsLine, PointsScale
from app.pipeline.model import Pipeline
from app.pipeline.postprocessing import DecisionRule


class Scorecard(NamedTuple):
    lines: dict[str, list[PointsLine]]
    """By feature."""
    scale: PointsScale
    cutoff: float | None
    """The total under which the positive class is predicted, if it is one for all rows."""


def find_scorecard(pipeline: Pipeline) -> Scorecard | None:
    """None unless the model's log odds are a sum over bins."""
    lines = defaultdict(list)
    try:
        for line in tabulate_points(pipeline, USUAL_SCALE):
            lines[line.feature].append(line)
    except Invalid:
        return None
    chance = find_cutoff(pipeline.rule)
    total = USUAL_SCALE.total_at(math.log(chance / (1 - chance))) if chance and chance < 1 else None
    return Scorecard(dict(lines), USUAL_SCALE, total)


def find_cutoff(rule: DecisionRule) -> float | None:
    """The probability over which the positive class is predicted, if it is one for all rows."""
    if rule.positive is None or rule.costs is None:
        return rule.threshold
    order = [1 - rule.positive, rule.positive]
    match [rule.costs[truth][predicted] for truth in order for predicted in order]:
        case float(passed), float(false_alarm), float(missed), float(caught) if (
            false_alarm > passed and missed > caught and rule.correction is None
        ):
            return (false_alarm - passed) / (false_alarm - passed + missed - caught)
    return None
