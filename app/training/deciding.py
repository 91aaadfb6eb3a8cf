"""Fit the steps that follow the classifier: probability calibration and the decision rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from app.classifiers.arrays import Flags, Floats
from app.classifiers.by_class import check_named
from app.classifiers.ranking import Ranking
from app.classifiers.verdict import Verdict
from app.errors import Invalid
from app.pipeline.calibration import Calibration, Calibrator
from app.pipeline.decision import Rule, calibrated
from app.training.calibrating import fit_calibrator
from app.training.held_out import HeldOut
from app.training.labels import positive_of
from app.training.request import Decision, Goal, TrainingSpec
from app.values import Label, as_text, listed


@dataclass(frozen=True)
class Decider:
    rule: Rule
    calibration: Calibration | None
    goal: Goal | None

    @classmethod
    def of(cls, spec: TrainingSpec, classes: Sequence[Label], *, probabilistic: bool) -> Self:
        positive, decision = positive_of(classes, spec.positive_class), spec.decision
        if decision is None:
            return cls(Rule(positive=positive), spec.calibration, None)
        if not (probabilistic or spec.calibration):
            raise _invalid_decision(
                f"`{spec.algorithm}` gives no probabilities. Add a `calibration`"
            )
        if decision.costs is None and len(classes) > 2:
            raise _invalid_decision(
                f"a threshold is for two classes, and there are {len(classes)}. Use `costs`"
            )
        if decision.costs is None and positive is None:
            raise _invalid_decision(
                f"a threshold needs a `positive_class`, one of {listed(classes)}"
            )
        rule = Rule(
            positive=positive,
            threshold=decision.threshold,
            costs=_build_cost_matrix(decision, classes),
        )
        return cls(rule, spec.calibration, decision.optimize)

    @property
    def has_rule(self) -> bool:
        return (self.goal, self.rule.threshold, self.rule.costs) != (None, None, None)

    @property
    def learns(self) -> bool:
        """Whether a calibrator or a threshold must be fitted to held-out rows."""
        return self.calibration is not None or self.goal is not None

    def fit(self, rows: HeldOut) -> tuple[Calibrator | None, Rule]:
        """Fit the calibrator, and then tune the threshold on the calibrated probabilities."""
        calibrator, rows = None, rows[rows.known]
        if self.calibration is not None:
            calibrator = fit_calibrator(self.calibration, rows.verdict.scores, rows.y)
        if self.goal is None:
            return calibrator, self.rule
        probabilities = calibrated(rows.verdict, calibrator).probabilities
        positive = self.rule.positive
        assert probabilities is not None
        threshold = _find_best_threshold(probabilities[:, positive], rows.y == positive, self.goal)
        return calibrator, Rule(positive=positive, threshold=threshold)

    def cross_fitted(self, folds: Sequence[HeldOut]) -> Iterator[HeldOut]:
        """Apply to each fold the calibration and threshold fitted on the other folds.

        A single holdout is split in two.
        """
        if len(folds) == 1:
            first = np.arange(len(folds[0].y)) % 2 == 0
            folds = [folds[0][first], folds[0][~first]]
        for fold in folds:
            others = reduce(add, (other for other in folds if other is not fold))
            calibrator, rule = self.fit(others if others.known.any() else fold)
            predictions: Verdict = rule.decide(calibrated(fold.verdict, calibrator))
            yield HeldOut(predictions, fold.y, fold.known)


def _invalid_decision(reason: str) -> Invalid:
    return Invalid.at(["decision"], "invalid_decision", f"`decision` cannot apply: {reason}.")


def _build_cost_matrix(decision: Decision, classes: Sequence[Label]) -> list[list[float]] | None:
    if (costs := decision.costs) is None:
        return None
    named = {*costs, *(label for row in costs.values() for label in row)}
    check_named(["decision", "costs"], named, classes)
    texts = list(map(as_text, classes))
    return [
        [costs.get(true, {}).get(predicted, float(true != predicted)) for predicted in texts]
        for true in texts
    ]


def _find_best_threshold(probabilities: Floats, positive: Flags, goal: Goal) -> float:
    """Return the threshold that maximises `goal`.

    Candidates lie midway between consecutive distinct probabilities. Ties go to the one nearest
    0.5.
    """
    ranking = Ranking.of(probabilities, positive, len(positive))
    tp, fp = ranking.above()
    positives, negatives = max(1, tp[0]), max(1, fp[0])
    scores = {
        "f1": 2 * tp / (tp + fp + positives),
        "accuracy": (tp - fp) / len(positive),
        "balanced_accuracy": tp / positives - fp / negatives,
    }[goal]
    thresholds = (np.append(0, ranking.highs) + np.append(ranking.lows, 1)) / 2
    # A threshold must lie strictly below its bin, which is impossible at a probability of 0.
    reachable = np.append(thresholds[:-1] < ranking.lows, True)
    best = thresholds[reachable & (scores >= scores[reachable].max() - 1e-12)]
    return float(best[np.abs(best - 0.5).argmin()])
