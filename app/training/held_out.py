"""What fits say of rows that they have not seen."""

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
    """The classifier's own verdicts, before any calibration or decision rule."""

    verdict: Verdict
    y: Ints
    known: Flags
    """Whether the fit had been shown the row's class."""

    def __getitem__(self, chosen: Flags) -> "HeldOut":
        return HeldOut(self.verdict[chosen], self.y[chosen], self.known[chosen])

    def __add__(self, other: "HeldOut") -> "HeldOut":
        verdict = Verdict.joined([self.verdict, other.verdict])
        return HeldOut(verdict, np.append(self.y, other.y), np.append(self.known, other.known))


@dataclass(frozen=True)
class Outcome:
    """One fit on one test part: a tally of its rows, and a bounded sample of them."""

    tally: Tally
    kept: HeldOut

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(self.tally + other.tally, self.kept + other.kept)


def tested(fitted: Fit, test: Part, rule: Rule) -> Outcome:
    """A method that searches its training rows is tested on as many rows as is affordable."""
    total, work = test.study.whole.n_rows, fitted.scorer.classifier.search_work
    examples = test.examples
    if (affordable := max(MIN_TESTED, MAX_SEARCH_WORK // max(1, work))) < total:
        drawn = examples.fold(partial(Examples.drawn, share=affordable / total))
        examples = Partitions.of([drawn], examples.tick)
    kept = MAX_KEPT_CELLS / len(fitted.present) / total
    return examples.fold(partial(_of_examples, fitted, rule, kept))


def _of_examples(fitted: Fit, rule: Rule, share: float, examples: Examples) -> Outcome:
    runs = (examples[rows] for rows in row_slices(len(examples), 8 * len(fitted.present)))
    return reduce(add, (_of_run(fitted, rule, share, run) for run in runs))


def _of_run(fitted: Fit, rule: Rule, share: float, examples: Examples) -> Outcome:
    verdict = fitted.judge(examples.batch)
    held_out = HeldOut(verdict, examples.y, fitted.present[examples.y])
    return Outcome(
        Tally.of(rule.decide(verdict), examples.y), held_out[lots(examples.rows) < share]
    )
