"""A fast path for predicting a single row with a linear model.

For one row, the general path is dominated by NumPy's call overhead, so this makes as few calls as
possible. Rows with missing or out-of-range values, and other models, use the general path.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from app.classifiers.arrays import Floats
from app.classifiers.base import Linear
from app.classifiers.predictions import Predictions
from app.pipeline.input_warnings import InputBounds
from app.pipeline.model import Pipeline

MAX_CLASSES = 32
MAX_SAFE_SCORE = 1e300


@dataclass(frozen=True, slots=True)
class OneRowPredictor:
    lows: Floats
    highs: Floats
    centres: Floats
    gains: Floats
    classifier: Linear

    @classmethod
    def of(cls, pipeline: Pipeline, expected: InputBounds) -> Self | None:
        """Return the fast path for this pipeline, or None if the pipeline does not qualify."""
        encoder, classifier = pipeline.estimator.encoder, pipeline.classifier
        layout = encoder.layout
        if (
            not isinstance(classifier, Linear)
            or type(classifier).predict is not Linear.predict
            or pipeline.calibrator is not None
            or len(pipeline.classes) > MAX_CLASSES
            or not len(layout.number_terms) == layout.n_terms == len(pipeline.schema.features)
        ):
            return None
        shortcut = cls(expected.lows, expected.highs, encoder.centres, encoder.gains, classifier)
        return shortcut if shortcut._compute_score_bound() < MAX_SAFE_SCORE else None

    @np.errstate(all="ignore")
    def _compute_score_bound(self) -> float:
        """Return an upper bound on the absolute score of any row within the expected range."""
        max_offsets = np.maximum(abs(self.lows - self.centres), abs(self.highs - self.centres))
        scores = abs(max_offsets * self.gains) @ abs(self.classifier.weights)
        return float((scores + abs(self.classifier.intercepts)).max())

    def predict(self, row: Floats) -> Predictions | None:
        """Predict one row, or return None if it has a missing or out-of-range value."""
        # A NaN fails both comparisons. Looking for a zero byte is much cheaper than `all`.
        if 0 in (row >= self.lows).tobytes() or 0 in (row <= self.highs).tobytes():
            return None
        linear = self.classifier
        scores = ((row - self.centres) * self.gains).dot(linear.weights) + linear.intercepts
        score_list = scores.tolist()
        best, probabilities = max(score_list), None
        if linear.probabilistic:
            odds = [math.exp(score - best) for score in score_list]
            total = sum(odds)
            probabilities = np.array([[share / total for share in odds]])
        return Predictions(scores[None], np.array([score_list.index(best)]), probabilities)
