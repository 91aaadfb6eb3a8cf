"""What comes after the classifier: a calibration, and the rule that picks a class."""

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
            raise _unfit(f"`{spec.algorithm}` gives no probabilities. Add a `calibration`")
        if decision.costs is None and len(classes) > 2:
            raise _unfit(
                f"a threshold is for two classes, and there are {len(classes)}. Use `costs`"
            )
        if decision.costs is None and positive is None:
            raise _unfit(f"a threshold needs a `positive_class`, one of {listed(classes)}")
        rule = Rule(
            positive=positive, threshold=decision.threshold, costs=_costs(decision, classes)
        )
        return cls(rule, spec.calibration, decision.optimize)

    @property
    def has_rule(self) -> bool:
        return (self.goal, self.rule.threshold, self.rule.costs) != (None, None, None)

    @property
    def learns(self) -> bool:
        return self.calibration is not None or self.goal is not None

    def fit(self, rows: HeldOut) -> tuple[Calibrator | None, Rule]:
        calibrator, rows = None, rows[rows.known]
        if self.calibration is not None:
            calibrator = fit_calibrator(self.calibration, rows.verdict.scores, rows.y)
        if self.goal is None:
            return calibrator, self.rule
        probabilities, positive = (
            calibrated(rows.verdict, calibrator).probabilities,
            self.rule.positive,
        )
        assert probabilities is not None
        threshold = _best_threshold(probabilities[:, positive], rows.y == positive, self.goal)
        return calibrator, Rule(positive=positive, threshold=threshold)

    def cross_fitted(self, folds: Sequence[HeldOut]) -> Iterator[HeldOut]:
        """Each fold as decided by what the others teach. A lone fold is taken in two halves."""
        if len(folds) == 1:
            first = np.arange(len(folds[0].y)) % 2 == 0
            folds = [folds[0][first], folds[0][~first]]
        for fold in folds:
            others = reduce(add, (other for other in folds if other is not fold))
            calibrator, rule = self.fit(others if others.known.any() else fold)
            verdict: Verdict = rule.decide(calibrated(fold.verdict, calibrator))
            yield HeldOut(verdict, fold.y, fold.known)


def _unfit(why: str) -> Invalid:
    return Invalid.at(["decision"], "invalid_decision", f"`decision` cannot apply: {why}.")


def _costs(decision: Decision, classes: Sequence[Label]) -> list[list[float]] | None:
    if (costs := decision.costs) is None:
        return None
    named = {*costs, *(label for row in costs.values() for label in row)}
    check_named(["decision", "costs"], named, classes)
    texts = list(map(as_text, classes))
    return [
        [costs.get(true, {}).get(said, float(true != said)) for said in texts] for true in texts
    ]


def _best_threshold(probabilities: Floats, positive: Flags, goal: Goal) -> float:
    """Midway between two distinct probabilities; of equally good ones, the nearest to a half."""
    ranking = Ranking.of(probabilities, positive, len(positive))
    hits, alarms = ranking.above()
    positives, negatives = max(1, hits[0]), max(1, alarms[0])
    scores = {
        "f1": 2 * hits / (hits + alarms + positives),
        "accuracy": (hits - alarms) / len(positive),
        "balanced_accuracy": hits / positives - alarms / negatives,
    }[goal]
    cuts = (np.append(0, ranking.highs) + np.append(ranking.lows, 1)) / 2
    reachable = np.append(cuts[:-1] < ranking.lows, True)  # nothing lies below a probability of 0
    best = cuts[reachable & (scores >= scores[reachable].max() - 1e-12)]
    return float(best[np.abs(best - 0.5).argmin()])
