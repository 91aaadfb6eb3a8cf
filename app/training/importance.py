"""Permutation importance of each feature, measured on held-out rows."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from app.classifiers.predictions import Predictions
from app.classifiers.weights import or_ones
from app.compute.arrays import Ints
from app.evaluation.definitions import ACCURACY, LOG_LOSS
from app.evaluation.schemas import Importance
from app.pipeline.batch import Batch
from app.pipeline.postprocessing import Calibrator, calibrate
from app.pipeline.schema import Schema
from app.training.data.training_data import Examples, Subset
from app.training.diagnostics import UnivariateStats
from app.training.fitting import FitResult
from app.training.postprocessing import fit_calibrator

MAX_SHUFFLED = 50
MAX_ROWS = 2_000
MAX_WORK = 500_000_000
MAX_CELLS = 20_000_000
MIN_CALIBRATION_GAIN = 0.1
"""The share of the loss that calibration must remove for the model to count as miscalibrated."""


class LossRises(NamedTuple):
    """One fold's increase in summed loss by feature position, and the weight of its rows."""

    by_feature: dict[int, float]
    total: float


@dataclass
class PermutationImportance:
    """Accumulates, over the folds, the increase in held-out loss when a feature is shuffled."""

    schema: Schema
    univariate: UnivariateStats
    rises: dict[int, float] = field(default_factory=dict)
    total: float = 0

    def add(self, fold: LossRises) -> None:
        for position, rise in fold.by_feature.items():
            self.rises[position] = self.rises.get(position, 0) + rise
        self.total += fold.total

    def measure(self, fitted: FitResult, test: Subset) -> LossRises:
        """Measure one fold. Only the features most associated with the label are shuffled."""
        used = np.flatnonzero([feature.is_predictor for feature in self.schema.features])
        tried = used[np.argsort(-self.univariate.association[used], kind="stable")]
        tried, work = tried[:MAX_SHUFFLED].tolist(), fitted.estimator.classifier.search_work
        max_predictions = min(MAX_WORK // max(1, work), MAX_CELLS // self.schema.width)
        affordable = max_predictions // len(tried)
        share = test.n_rows / test.data.whole.n_rows
        sample = test.balanced_sample(max(30, int(min(MAX_ROWS, affordable) * share)))
        order = np.random.default_rng(0).permutation(len(sample))
        unshuffled = fitted.predict(sample.batch)
        calibrator = _find_calibrator(unshuffled, sample)
        baseline_loss = _compute_loss(calibrate(unshuffled, calibrator), sample)
        rises = {}
        for position in tried:
            shuffled = fitted.predict(self._shuffle_feature(sample.batch, position, order))
            rises[position] = _compute_loss(calibrate(shuffled, calibrator), sample) - baseline_loss
        return LossRises(rises, or_ones(sample.batch.weights, len(sample)).sum())

    def _shuffle_feature(self, batch: Batch, position: int, order: Ints) -> Batch:
        values, words = batch.values.copy(), batch.words
        values[:, position] = values[order, position]
        if words is not None and (name := self.schema.names[position]) in self.schema.vocabularies:
            word_mask = np.concatenate(
                [np.full(len(v), key == name) for key, v in self.schema.vocabularies.items()]
            )
            words = (words.multiply(~word_mask) + words[order].multiply(word_mask)).tocsr()
        vectors = batch.vectors
        if vectors is not None and (columns := self.schema.vector_columns.get(position)):
            vectors = vectors.copy()
            vectors[:, columns] = vectors[order, columns]
        return replace(batch, values=values, words=words, vectors=vectors)

    def importances(self) -> list[Importance]:
        importances = [
            Importance(
                feature=feature.name,
                importance=self.rises[index] / (self.total or 1) if index in self.rises else None,
                alone=None
                if np.isnan(self.univariate.alone[index])
                else self.univariate.alone[index],
            )
            for index, feature in enumerate(self.schema.features)
            if feature.is_predictor
        ]
        return sorted(importances, key=lambda i: (i.importance is None, -(i.importance or 0)))


def _find_calibrator(predictions: Predictions, examples: Examples) -> Calibrator | None:
    """Return Platt scaling for a model whose probabilities need it.

    Shuffling a feature makes an overconfident model less sure, and so lowers its log loss. Its
    strongest features would then rank last, as they do for naive Bayes on correlated columns.
    """
    if predictions.probabilities is None or not np.isfinite(predictions.scores).all():
        return None
    calibrator = fit_calibrator("sigmoid", predictions.scores, examples.y, examples.batch.weights)
    calibrated = _compute_loss(calibrate(predictions, calibrator), examples)
    gains = calibrated < (1 - MIN_CALIBRATION_GAIN) * _compute_loss(predictions, examples)
    return calibrator if gains else None


def _compute_loss(predictions: Predictions, examples: Examples) -> float:
    """Return the summed log loss, or the number of errors if there are no probabilities."""
    weights = or_ones(examples.batch.weights, len(examples))
    if predictions.probabilities is None:
        return float(weights @ (1 - ACCURACY.terms(predictions, examples.y[:, None], None)[:, 0]))
    return float(weights @ LOG_LOSS.terms(predictions, examples.y[:, None], None)[:, 0])
