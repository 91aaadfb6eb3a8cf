"""Predict held-out rows, and collect their metrics and a sample of the predictions."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

from app.classifiers.sample import hash_uniform
from app.classifiers.weights import sampling_shares
from app.compute.arrays import Flags, Floats, Ints, row_slices
from app.compute.partitions import Partitions
from app.evaluation.scored_rows import MAX_KEPT_CELLS, ScoredRows
from app.evaluation.segments import SegmentStats
from app.evaluation.statistics import PredictionStats
from app.pipeline.postprocessing import DecisionRule
from app.training.data.training_data import Examples, Subset
from app.training.fitting import FitResult

MIN_TESTED = 2_000
MAX_SEARCH_WORK = 50_000_000_000


@dataclass(frozen=True)
class HeldOut(ScoredRows):
    """Raw predictions for held-out rows, before any calibration or decision rule."""

    known: Flags
    """Whether the row's class occurred in the training rows."""
    rows: Ints | None = None
    """Each row's position in the table."""


@dataclass(frozen=True)
class FoldResult:
    """The result of one test fold: metric totals, and a bounded sample of its predictions."""

    stats: PredictionStats
    kept: HeldOut
    segments: SegmentStats

    def __add__(self, other: "FoldResult") -> "FoldResult":
        return FoldResult(
            self.stats + other.stats, self.kept + other.kept, self.segments + other.segments
        )


def evaluate_fold(fitted: FitResult, test: Subset, rule: DecisionRule) -> FoldResult:
    """Evaluate a fitted model on a test fold. A costly neighbour search is tested on a sample."""
    total, work = test.data.whole.n_rows, fitted.estimator.classifier.search_work
    examples = test.examples
    if (affordable := max(MIN_TESTED, MAX_SEARCH_WORK // max(1, work))) < total:
        sample = examples.map_reduce(partial(Examples.draw, share=affordable / total))
        examples = Partitions.of([sample], examples.tick)
    data = test.data
    tested = sum(each.n_rows for _, each in data.whole.splits()) or total
    shares = sampling_shares(data.whole.counts, MAX_KEPT_CELLS / len(data.classes) * total / tested)
    return examples.map_reduce(partial(_evaluate_partition, fitted, rule, shares))


def _evaluate_partition(
    fitted: FitResult, rule: DecisionRule, shares: Floats, examples: Examples
) -> FoldResult:
    chunks = (examples[rows] for rows in row_slices(len(examples), 8 * len(fitted.present)))
    return reduce(add, (_evaluate_chunk(fitted, rule, shares, chunk) for chunk in chunks))


def _evaluate_chunk(
    fitted: FitResult, rule: DecisionRule, shares: Floats, examples: Examples
) -> FoldResult:
    schema = fitted.estimator.encoder.layout.schema
    predictions = schema.attach_amounts(fitted.predict(examples.batch), examples.batch)
    held_out = HeldOut(
        predictions,
        examples.y,
        fitted.present[examples.y],
        examples.rows,
        weights=examples.batch.weights,
        groups=examples.groups,
        segments=examples.segments,
    )
    decided = replace(held_out, predictions=rule.decide(predictions))
    return FoldResult(
        decided.stats(rule.positive),
        held_out.draw(hash_uniform(examples.rows), shares),
        SegmentStats.of(decided),
    )
