"""Probability calibration: a monotonic one-vs-rest curve for each class, then normalisation."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from app.classifiers.arrays import Floats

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
