"""Testing a way of learning on held-out rows, and learning from those rows how to decide."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Literal

from app.classifiers.arrays import Floats
from app.errors import Invalid
from app.notices import Notice
from app.pipeline.calibration import Calibrator
from app.pipeline.conformal import Conformal
from app.pipeline.decision import Rule
from app.training.calibrating import fit_conformal
from app.training.cautions import baseline_notices
from app.training.deciding import Decider
from app.training.fitting import Fit
from app.training.held_out import HeldOut, Outcome, tested
from app.training.importance import Shuffles
from app.training.metrics import Method, Metrics
from app.training.request import Validation
from app.training.scoring import metrics_of
from app.training.study import Part, Study
from app.training.tally import Tally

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

    def findings(self, alone: Floats) -> Findings:
        if self.asked is None and not self.decider.learns:
            return Findings(self.decider.rule, [])
        shuffles = Shuffles(self.study.schema, alone)
        outcomes, failures = self._outcomes(shuffles)
        if not outcomes:
            return self._without_outcomes(failures)
        folds, tallies = [o.kept for o in outcomes], [o.tally for o in outcomes]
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
        notices = self._caveats(self.asked, failures) + baseline_notices(
            metrics, trades_accuracy=rule.threshold is not None or rule.costs is not None
        )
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

    def _without_outcomes(self, failures: list[Invalid]) -> Findings:
        why = f"{self.study.whole.n_rows:,} rows like these are too few to split."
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
        if self.study.scheme.holdout and asked.holdout is None:
            message = "The table is very large, so one holdout stands in for five folds."
            notices.append(Notice(code="holdout_used", message=message))
        return notices

    def _method(self, asked: Validation, outcomes: list[Outcome], rows: int) -> Method:
        holdout, total = self.study.scheme.holdout, self.study.whole.n_rows
        what = f"A holdout of {100 * holdout:g}%" if holdout else f"{len(outcomes)} folds"
        how = "stratified by class"
        if asked.group_by is not None or asked.order_by is not None:
            how = (
                "each group kept whole"
                if asked.order_by is None
                else "always after the training rows"
            )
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
