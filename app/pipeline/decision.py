"""Decision rules that turn probabilities into a predicted class."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from app.classifiers.arrays import Floats
from app.classifiers.verdict import Verdict
from app.pipeline.calibration import Calibrator
from app.values import Value


class Rule(Value):
    """A threshold or a cost matrix. With neither, the classifier's prediction is kept."""

    positive: int | None = None
    """The index of the positive class, in a two-class model."""
    threshold: float | None = None
    costs: list[list[float]] | None = None
    """The cost matrix: rows are true classes and columns are predicted classes."""

    @cached_property
    def cost_matrix(self) -> Floats | None:
        return None if self.costs is None else np.array(self.costs)

    def decide(self, verdict: Verdict) -> Verdict:
        """Apply the threshold, or pick the class with the lowest expected cost. If the
        classifier's prediction ties for the lowest cost, it is kept."""
        if verdict.probabilities is None:
            return verdict
        if self.threshold is not None and self.positive is not None:
            wins = verdict.probabilities[:, self.positive] > self.threshold
            return replace(verdict, choices=np.where(wins, self.positive, 1 - self.positive))
        if self.cost_matrix is not None:
            expected_costs = verdict.probabilities @ self.cost_matrix
            cheapest = expected_costs <= expected_costs.min(axis=1, keepdims=True) * (1 + 1e-12)
            keep = cheapest[np.arange(len(expected_costs)), verdict.choices]
            return replace(
                verdict, choices=np.where(keep, verdict.choices, cheapest.argmax(axis=1))
            )
        return verdict


def calibrated(verdict: Verdict, calibrator: Calibrator | None) -> Verdict:
    if calibrator is None:
        return verdict
    probabilities = calibrator.probabilities(verdict.scores)
    return replace(verdict, probabilities=probabilities, choices=probabilities.argmax(axis=1))
