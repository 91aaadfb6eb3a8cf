"""From margins to probabilities: one rising curve for each class, and then normalised."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from app.classifiers.arrays import Floats

Calibration = Literal["sigmoid", "isotonic"]


def margins(scores: Floats) -> Floats:
    """Each class's score less the best of the others."""
    second, best = np.partition(scores, -2, axis=1)[:, -2:, None].transpose(1, 0, 2)
    return np.asarray(scores - np.where(scores == best, second, best))


def _normalised(curves: Floats) -> Floats:
    curves = curves.clip(1e-12)
    return np.asarray(curves / curves.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Sigmoid:
    slopes: Annotated[Floats, "classes"]
    intercepts: Annotated[Floats, "classes"]

    def probabilities(self, scores: Floats) -> Floats:
        logits = margins(scores) * self.slopes + self.intercepts
        return _normalised(np.exp(-np.logaddexp(0, -logits)))


@dataclass(frozen=True)
class Isotonic:
    """Straight lines between points; a class with fewer repeats its last."""

    margins: Annotated[Floats, "classes", "points"]
    shares: Annotated[Floats, "classes", "points"]

    def probabilities(self, scores: Floats) -> Floats:
        curves = map(np.interp, margins(scores).T, self.margins, self.shares)
        return _normalised(np.column_stack(list(curves)))


Calibrator = Sigmoid | Isotonic
CALIBRATORS: dict[Calibration, type[Calibrator]] = {"sigmoid": Sigmoid, "isotonic": Isotonic}
