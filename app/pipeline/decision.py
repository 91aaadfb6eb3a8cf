"""From probabilities to one class."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from app.classifiers.arrays import Floats
from app.classifiers.verdict import Verdict
from app.pipeline.calibration import Calibrator
from app.values import Value


class Rule(Value):
    """With neither a threshold nor costs, the classifier's own choice stands."""

    positive: int | None = None
    """The position of the positive class, of two."""
    threshold: float | None = None
    costs: list[list[float]] | None = None
    """Truth by row, prediction by column."""

    @cached_property
    def cost_matrix(self) -> Floats | None:
        return None if self.costs is None else np.array(self.costs)

    def decide(self, verdict: Verdict) -> Verdict:
        if verdict.probabilities is None:
            return verdict
        if self.threshold is not None and self.positive is not None:
            wins = verdict.probabilities[:, self.positive] > self.threshold
            return replace(verdict, choices=np.where(wins, self.positive, 1 - self.positive))
        if self.cost_matrix is not None:
            risks = verdict.probabilities @ self.cost_matrix
            cheapest = risks <= risks.min(axis=1, keepdims=True) * (1 + 1e-12)
            own = cheapest[np.arange(len(risks)), verdict.choices]
            return replace(verdict, choices=np.where(own, verdict.choices, cheapest.argmax(axis=1)))
        return verdict


def calibrated(verdict: Verdict, calibrator: Calibrator | None) -> Verdict:
    if calibrator is None:
        return verdict
    probabilities = calibrator.probabilities(verdict.scores)
    return replace(verdict, probabilities=probabilities, choices=probabilities.argmax(axis=1))
