"""Predict held-out rows, and collect their metrics and a sample of the predictions."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from app.classifiers.arrays import Flags, Ints, row_slices
from app.classifiers.sample import lots
from app.classifiers.verdict import Verdict
from app.partitions import Partitions
from app.pipeline.decision import Rule
from app.training.examples import Examples
from app.training.fitting import Fit
from app.training.study import Part
from app.training.tally import Tally

MAX_KEPT_CELLS = 1_000_000
MIN_TESTED = 2_000
MAX_SEARCH_WORK = 50_000_000_000


@dataclass(frozen=True)
class HeldOut:
    """Raw predictions for held-out rows, before any calibration or decision rule."""

    verdict: Verdict
    y: Ints
    known: Flags
    """Whether the row's class occurred in the training rows."""

    def __getitem__(self, chosen: Flags) -> "HeldOut":
        return HeldOut(self.verdict[chosen], self.y[chosen], self.known[chosen])

    def __add__(self, other: "HeldOut") -> "HeldOut":
        verdict = Verdict.joined([self.verdict, other.verdict])
        return HeldOut(verdict, np.append(self.y, other.y), np.append(self.known, other.known))


@dataclass(frozen=True)
class Outcome:
    """The result of one test fold: metric totals, and a bounded sample of its predictions."""

    tally: Tally
    kept: HeldOut

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(self.tally + other.tally, self.kept + other.kept)


def tested(fitted: Fit, test: Part, rule: Rule) -> Outcome:
    """Evaluate a fitted model on a test fold. A costly neighbour search is tested on a sample."""
    total, work = test.study.whole.n_rows, fitted.scorer.classifier.search_work
    examples = test.examples
    if (affordable := max(MIN_TESTED, MAX_SEARCH_WORK // max(1, work))) < total:
        sample = examples.fold(partial(Examples.drawn, share=affordable / total))
        examples = Partitions.of([sample], examples.tick)
    kept_share = MAX_KEPT_CELLS / len(fitted.present) / total
    return examples.fold(partial(_evaluate_partition, fitted, rule, kept_share))


def _evaluate_partition(fitted: Fit, rule: Rule, share: float, examples: Examples) -> Outcome:
    chunks = (examples[rows] for rows in row_slices(len(examples), 8 * len(fitted.present)))
    return reduce(add, (_evaluate_chunk(fitted, rule, share, chunk) for chunk in chunks))


def _evaluate_chunk(fitted: Fit, rule: Rule, share: float, examples: Examples) -> Outcome:
    predictions = fitted.judge(examples.batch)
    held_out = HeldOut(predictions, examples.y, fitted.present[examples.y])
    return Outcome(
        Tally.of(rule.decide(predictions), examples.y), held_out[lots(examples.rows) < share]
    )
