"""Whether a new version's decisions are no worse, by what the old version's rule aims at.

Log loss and ROC AUC ignore the threshold, so by them alone a version that flags nobody could win.
"""

from typing import Literal

import numpy as np

from app.compute.arrays import Ints
from app.evaluation.difference import PairedTest
from app.evaluation.pairing import ComparedVersion
from app.pipeline.costs import Costs
from app.pipeline.model import Pipeline

RuleChange = Literal["refitted", "replaced"]
"""`refitted`: the same `decision` was asked for, but it gave another threshold, or applies to
probabilities on another scale."""


def find_rule_change(first: ComparedVersion, second: ComparedVersion) -> RuleChange | None:
    old, new = first.pipeline, second.pipeline
    if (old.rule.threshold, old.rule.costs) != (new.rule.threshold, new.rule.costs):
        return "refitted" if first.decision == second.decision else "replaced"
    scales = [(each.rule.correction, type(each.calibrator)) for each in (old, new)]
    return "refitted" if scales[0] != scales[1] else None


def decision_test(first: ComparedVersion, positions: Ints, change: RuleChange) -> PairedTest:
    """`positions` gives each of the second version's classes its position among the first's."""
    asked, positive = first.decision, positive_class(first.pipeline, positions)
    if (costs := cost_matrix(first.pipeline, positions)) is not None:
        return PairedTest("mean_cost", costs=costs)
    if asked.get("optimize") == "f1":
        return PairedTest("f1", positive=positive)
    if asked.keys() & {"min_recall", "min_precision"}:
        enough = asked.get("min_recall") if change == "refitted" else None
        return PairedTest("recall", positive=positive, enough=enough)
    return PairedTest("balanced_accuracy")


def cost_matrix(pipeline: Pipeline, positions: Ints) -> Costs | None:
    costs = pipeline.rule.cost_matrix
    return None if costs is None else costs.reorder(positions)


def positive_class(pipeline: Pipeline, positions: Ints) -> int | None:
    positive = pipeline.rule.positive
    return None if positive is None else int(np.argsort(positions)[positive])
