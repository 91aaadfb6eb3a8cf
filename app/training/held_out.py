"""Predict held-out rows, and collect their metrics and a sample of the predictions."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from app.classifiers.arrays import Flags, Floats, Ints, row_slices, stack_optional, take_optional
from app.classifiers.predictions import Predictions
from app.classifiers.sample import hash_uniform
from app.evaluation.statistics import PredictionStats
from app.partitions import Partitions
from app.pipeline.postprocessing import DecisionRule
from app.training.data.training_data import Examples, Subset
from app.training.fitting import FitResult

MAX_KEPT_CELLS = 1_000_000
MIN_TESTED = 2_000
MAX_SEARCH_WORK = 50_000_000_000


@dataclass(frozen=True)
class HeldOut:
    """Raw predictions for held-out rows, before any calibration or decision rule."""

    predictions: Predictions
    y: Ints
    known: Flags
    """Whether the row's class occurred in the training rows."""
    weights: Floats | None = None
    groups: Ints | None = None
    segments: Ints | None = None
    """This and `groups` are as in `Examples`."""
    rows: Ints | None = None
    """Each row's position in the table."""

    def __getitem__(self, chosen: Flags) -> "HeldOut":
        return HeldOut(
            self.predictions[chosen],
            self.y[chosen],
            self.known[chosen],
            take_optional(self.weights, chosen),
            take_optional(self.groups, chosen),
            take_optional(self.segments, chosen),
            take_optional(self.rows, chosen),
        )

    def __add__(self, other: "HeldOut") -> "HeldOut":
        predictions = Predictions.concatenate([self.predictions, other.predictions])
        return HeldOut(
            predictions,
            np.append(self.y, other.y),
            np.append(self.known, other.known),
            stack_optional([self.weights, other.weights]),
            stack_optional([self.groups, other.groups]),
            stack_optional([self.segments, other.segments]),
            stack_optional([self.rows, other.rows]),
        )

    def stats(self, positive: int | None = None) -> PredictionStats:
        return PredictionStats.of(self.predictions, self.y, self.weights, positive=positive)


@dataclass(frozen=True)
class FoldResult:
    """The result of one test fold: metric totals, and a bounded sample of its predictions."""

    stats: PredictionStats
    kept: HeldOut

    def __add__(self, other: "FoldResult") -> "FoldResult":
        return FoldResult(self.stats + other.stats, self.kept + other.kept)


def evaluate_fold(fitted: FitResult, test: Subset, rule: DecisionRule) -> FoldResult:
    """Evaluate a fitted model on a test fold. A costly neighbour search is tested on a sample."""
    total, work = test.data.whole.n_rows, fitted.estimator.classifier.search_work
    examples = test.examples
    if (affordable := max(MIN_TESTED, MAX_SEARCH_WORK // max(1, work))) < total:
        sample = examples.fold(partial(Examples.draw, share=affordable / total))
        examples = Partitions.of([sample], examples.tick)
    kept_share = MAX_KEPT_CELLS / len(fitted.present) / total
    return examples.fold(partial(_evaluate_partition, fitted, rule, kept_share))


def _evaluate_partition(
    fitted: FitResult, rule: DecisionRule, share: float, examples: Examples
) -> FoldResult:
    chunks = (examples[rows] for rows in row_slices(len(examples), 8 * len(fitted.present)))
    return reduce(add, (_evaluate_chunk(fitted, rule, share, chunk) for chunk in chunks))


def _evaluate_chunk(
    fitted: FitResult, rule: DecisionRule, share: float, examples: Examples
) -> FoldResult:
    predictions = fitted.predict(examples.batch)
    held_out = HeldOut(
        predictions,
        examples.y,
        fitted.present[examples.y],
        examples.batch.weights,
        examples.groups,
        examples.segments,
        examples.rows,
    )
    return FoldResult(
        replace(held_out, predictions=rule.decide(predictions)).stats(rule.positive),
        held_out[hash_uniform(examples.rows) < share],
    )
