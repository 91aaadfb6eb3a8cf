"""One ordinary row under a linear model, with as few NumPy calls as its formula allows.

For a single row, the general path spends its time entering NumPy and not computing. This is only a
shortcut: a row with a gap or an unusual value, and any other kind of model, takes that path.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from app.classifiers.arrays import Floats
from app.classifiers.base import Linear
from app.classifiers.verdict import Verdict
from app.pipeline.doubts import Expectations
from app.pipeline.model import Pipeline

MAX_CLASSES = 32
FAR_FROM_OVERFLOW = 1e300


@dataclass(frozen=True, slots=True)
class OneRow:
    lows: Floats
    highs: Floats
    centres: Floats
    gains: Floats
    classifier: Linear

    @classmethod
    def of(cls, pipeline: Pipeline, expected: Expectations) -> Self | None:
        encoder, classifier = pipeline.scorer.encoder, pipeline.classifier
        layout = encoder.layout
        if (
            not isinstance(classifier, Linear)
            or type(classifier).judge is not Linear.judge
            or pipeline.calibrator is not None
            or len(pipeline.classes) > MAX_CLASSES
            or not len(layout.number_terms) == layout.n_terms == len(pipeline.schema.features)
        ):
            return None
        shortcut = cls(expected.lows, expected.highs, encoder.centres, encoder.gains, classifier)
        return shortcut if shortcut._largest_score() < FAR_FROM_OVERFLOW else None

    @np.errstate(all="ignore")
    def _largest_score(self) -> float:
        """Over all rows within the bounds."""
        reach = np.maximum(abs(self.lows - self.centres), abs(self.highs - self.centres))
        scores = abs(reach * self.gains) @ abs(self.classifier.weights)
        return float((scores + abs(self.classifier.intercepts)).max())

    def judge(self, row: Floats) -> Verdict | None:
        # A NaN fails both comparisons. Looking for a zero byte is much cheaper than `all`.
        if 0 in (row >= self.lows).tobytes() or 0 in (row <= self.highs).tobytes():
            return None
        linear = self.classifier
        scores = ((row - self.centres) * self.gains).dot(linear.weights) + linear.intercepts
        listed = scores.tolist()
        best, probabilities = max(listed), None
        if linear.probabilistic:
            odds = [math.exp(score - best) for score in listed]
            total = sum(odds)
            probabilities = np.array([[share / total for share in odds]])
        return Verdict(scores[None], np.array([listed.index(best)]), probabilities)
