"""Testing a way of learning on held-out rows, and learning from those rows how to decide."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Literal

import numpy as np

from app.errors import Invalid
from app.notices import Notice
from app.pipeline.calibration import Calibrator
from app.pipeline.conformal import Conformal
from app.pipeline.decision import Rule
from app.training.calibrating import fit_conformal
from app.training.deciding import Decider
from app.training.fitting import Fit
from app.training.glance import Glance
from app.training.held_out import HeldOut, Outcome, tested
from app.training.importance import Shuffles
from app.training.metrics import Method, Metrics
from app.training.request import Validation
from app.training.scoring import metrics_of
from app.training.study import Part, Study
from app.training.tally import Tally
from app.values import listed, quoted

Tuned = Literal["none", "nested", "same_folds"]


@dataclass(frozen=True)
class Findings:
    rule: Rule
    notices: list[Notice]
    calibrator: Calibrator | None = None
    conformal: Conformal | None = None
    metrics: Metrics | None = None


@dataclass(frozen=True)
class Validator:
    study: Study
    asked: Validation | None
    decider: Decider
    learn: Callable[[Part], Fit]
    tuned: Tuned

    def findings(self, glance: Glance) -> Findings:
        if self.asked is None and not self.decider.learns:
            return Findings(self.decider.rule, [])
        shuffles = Shuffles(self.study.schema, glance)
        outcomes, failures = self._outcomes(shuffles)
        if not outcomes:
            return self._without_outcomes(failures)
        folds, tallies = [o.kept for o in outcomes], [o.tally for o in outcomes]
        self._check_teachable(reduce(add, folds))
        calibrator, rule = self.decider.fit(reduce(add, folds))
        if self.asked is None:
            return Findings(rule, [], calibrator)
        if self.decider.learns:
            folds = list(self.decider.cross_fitted(folds))
            tallies = [Tally.of(fold.verdict, fold.y) for fold in folds]
            tallies = tallies if len(outcomes) > 1 else [reduce(add, tallies)]
        method = self._method(self.asked, outcomes, sum(tally.rows for tally in tallies))
        metrics = metrics_of(tallies, self.study.classes, rule, method)
        metrics = metrics.model_copy(update={"importance": shuffles.importances()})
        notices = self._caveats(self.asked, failures)
        return Findings(rule, notices, calibrator, _conformal(reduce(add, folds)), metrics)

    def _outcomes(self, shuffles: Shuffles) -> tuple[list[Outcome], list[Invalid]]:
        outcomes, failures = [], []
        for train, test in self.study.whole.splits():
            try:
                fitted = self.learn(train)
            except Invalid as failure:
                failures.append(failure.with_traceback(None))
                continue
            outcomes.append(tested(fitted, test, self.decider.rule))
            if self.asked is not None:
                shuffles.add(fitted, test)
            del fitted  # or two would be in memory at once
        return outcomes, failures

    def _check_teachable(self, rows: HeldOut) -> None:
        taught = set(rows.y[rows.known].tolist())
        absent = [label for k, label in enumerate(self.study.classes) if k not in taught]
        if absent and self.decider.learns:
            raise Invalid(
                "too_few_rows",
                f"`calibration` and `optimize` need each class on both sides of a split, and "
                f"{listed(absent)} never is. Add rows or groups of it, or leave them out.",
            )

    def _without_outcomes(self, failures: list[Invalid]) -> Findings:
        why = f"{self.study.whole.n_rows:,} rows like these are too few to split."
        if self.asked and (key := self.asked.group_by or self.asked.order_by) is not None:
            why = f"{quoted(key)} has too few distinct values to split by, or the rows are too few."
        why = f"no fold could be fitted. {failures[0]}" if failures else why
        if self.decider.learns:
            detail = f"`calibration` and `optimize` need held-out rows, but {why}"
            raise Invalid("too_few_rows", detail)
        notice = Notice(code="not_validated", message=f"There are no metrics: {why}")
        return Findings(self.decider.rule, [notice])

    def _caveats(self, asked: Validation, failures: list[Invalid]) -> list[Notice]:
        notices = []
        if failures:
            message = f"The metrics leave out {len(failures)} of the folds. {failures[0]}"
            notices.append(Notice(code="folds_skipped", message=message))
        splits = self.study.whole.splits()
        unseen = {k for a, b in splits for k in np.flatnonzero((a.counts == 0) & (b.counts > 0))}
        if labels := [label for k, label in enumerate(self.study.classes) if k in unseen]:
            message = (
                f"A fold was tested on {listed(labels)} without having been trained on it. Those "
                "rows count as errors, and each adds the most that it can to the log loss."
            )
            notices.append(Notice(code="class_unseen_in_fold", message=message))
        if self.study.scheme.holdout and asked.holdout is None:
            message = "The table is very large, so one holdout stands in for five folds."
            notices.append(Notice(code="holdout_used", message=message))
        return notices

    def _method(self, asked: Validation, outcomes: list[Outcome], rows: int) -> Method:
        holdout, total = self.study.scheme.holdout, self.study.whole.n_rows
        what = f"A holdout of {100 * holdout:g}%" if holdout else f"{len(outcomes)} folds"
        how = "stratified by class" if asked.group_by is None else "each group kept whole"
        how = how if asked.order_by is None else "always later than the training rows"
        choices = {
            "none": "",
            "nested": " Every choice was made again inside each fold.",
            "same_folds": " The same folds chose the winner, so it may do a little worse.",
        }[self.tuned]
        return Method(
            kind="holdout" if holdout else "folds",
            description=f"{what}, {how}; {rows:,} of {total:,} rows tested.{choices}",
            folds=None if holdout else len(outcomes),
            holdout=holdout,
            seed=asked.seed,
            group_by=asked.group_by,
            order_by=asked.order_by,
            tuning=self.tuned,
        )


def _conformal(rows: HeldOut) -> Conformal | None:
    probabilities = rows.verdict.probabilities
    return (
        None if probabilities is None or not len(rows.y) else fit_conformal(probabilities, rows.y)
    )
