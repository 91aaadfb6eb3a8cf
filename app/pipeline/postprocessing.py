"""From scores to an answer: probability calibration, the decision rule and conformal sets."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np

from app.classifiers.predictions import Predictions
from app.compute.arrays import Flags, Floats, Ints
from app.core.values import Value
from app.pipeline.costs import Costs

Calibration = Literal["sigmoid", "isotonic"]


def margins(scores: Floats) -> Floats:
    """Return each class's score minus the highest score of the other classes."""
    second, best = np.partition(scores, -2, axis=1)[:, -2:, None].transpose(1, 0, 2)
    return np.asarray(scores - np.where(scores == best, second, best))


def _normalise(curves: Floats) -> Floats:
    curves = curves.clip(1e-12)
    return np.asarray(curves / curves.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Sigmoid:
    """Platt scaling: a logistic function of each class's margin."""

    slopes: Annotated[Floats, "classes"]
    intercepts: Annotated[Floats, "classes"]

    def probabilities(self, scores: Floats) -> Floats:
        logits = margins(scores) * self.slopes + self.intercepts
        return _normalise(np.exp(-np.logaddexp(0, -logits)))


@dataclass(frozen=True)
class Isotonic:
    """Piecewise-linear isotonic curves. A shorter curve is padded with its last point."""

    margins: Annotated[Floats, "classes", "points"]
    shares: Annotated[Floats, "classes", "points"]

    def probabilities(self, scores: Floats) -> Floats:
        curves = map(np.interp, margins(scores).T, self.margins, self.shares)
        return _normalise(np.column_stack(list(curves)))


Calibrator = Sigmoid | Isotonic
CALIBRATORS: dict[Calibration, type[Calibrator]] = {"sigmoid": Sigmoid, "isotonic": Isotonic}


class DecisionRule(Value):
    """A threshold or a cost matrix. With neither, the classifier's prediction is kept."""

    positive: int | None = None
    """The index of the positive class, in a two-class model."""
    threshold: float | None = None
    costs: list[list[float | str]] | None = None
    """Rows are true classes and columns are predicted classes. A string names a column."""
    correction: list[float] | None = None
    """For a fit under class weights, the factors that turn its odds back into the true ones."""

    def corrected(self, probabilities: Floats) -> Floats:
        """Return the probabilities without the effect of class weights."""
        if self.correction is None:
            return probabilities
        odds = probabilities * self.correction
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    @cached_property
    def cost_matrix(self) -> Costs | None:
        return None if self.costs is None else Costs.of(self.costs)

    @property
    def amounts(self) -> list[str]:
        """The columns that the costs name."""
        return [] if self.cost_matrix is None else list(self.cost_matrix.per_unit)

    def decide(self, predictions: Predictions) -> Predictions:
        """Apply the threshold, or pick the class with the lowest expected cost. If the
        classifier's prediction ties for the lowest cost, it is kept."""
        if predictions.probabilities is None:
            return predictions
        if self.threshold is not None and self.positive is not None:
            wins = predictions.probabilities[:, self.positive] > self.threshold
            return replace(predictions, choices=np.where(wins, self.positive, 1 - self.positive))
        if self.cost_matrix is not None:
            probabilities = self.corrected(predictions.probabilities)
            expected = self.cost_matrix.expected(probabilities, predictions.amounts)
            least = expected.min(axis=1, keepdims=True)
            cheapest = expected <= least + np.abs(least) * 1e-12
            keep = cheapest[np.arange(len(expected)), predictions.choices]
            return replace(
                predictions, choices=np.where(keep, predictions.choices, cheapest.argmax(axis=1))
            )
        return predictions


def calibrate(predictions: Predictions, calibrator: Calibrator | None) -> Predictions:
    if calibrator is None:
        return predictions
    probabilities = calibrator.probabilities(predictions.scores)
    return replace(predictions, probabilities=probabilities, choices=probabilities.argmax(axis=1))


@dataclass(frozen=True)
class Conformal:
    """A quantile table of the probability that held-out rows gave to their true class."""

    cutoffs: Annotated[Floats, "cutoffs"]
    """Probability cutoffs, in descending order."""
    covered: Annotated[Ints, "cutoffs"]
    """The number of held-out rows at or above each cutoff."""

    def sets(self, probabilities: Floats, coverage: float) -> Flags:
        """Return a mask of the classes in each row's set.

        The cutoff is the highest one that covers ⌈(n + 1) · coverage⌉ of the n held-out rows.
        """
        needed = np.ceil((self.covered[-1] + 1) * coverage - 1e-9)
        cutoff = np.append(self.cutoffs, 0)[np.searchsorted(self.covered, needed)]
        return np.asarray(probabilities >= cutoff - 1e-12)


@dataclass(frozen=True)
class ClassConformal:
    """One conformal table for each class. A shorter one is padded with its last entry."""

    cutoffs: Annotated[Floats, "classes", "cutoffs"]
    covered: Annotated[Ints, "classes", "cutoffs"]

    def sets(self, probabilities: Floats, coverage: float) -> Flags:
        """Return a mask of the classes in each row's set, which covers every class's own rows."""
        tables = map(Conformal, self.cutoffs, self.covered)
        return np.column_stack(
            [table.sets(probabilities[:, k], coverage) for k, table in enumerate(tables)]
        )
