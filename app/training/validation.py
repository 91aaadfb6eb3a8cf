"""Cross-validate a model, and fit its calibration and threshold on the held-out predictions."""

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
    """The outputs of validation: the decision rule, calibration, metrics and warnings."""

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
        importance = Shuffles(self.study.schema, glance)
        outcomes, failures = self._run_folds(importance)
        if not outcomes:
            return self._report_no_folds(failures)
        folds, tallies = [o.kept for o in outcomes], [o.tally for o in outcomes]
        self._check_classes_held_out(reduce(add, folds))
        calibrator, rule = self.decider.fit(reduce(add, folds))
        if self.asked is None:
            return Findings(rule, [], calibrator)
        if self.decider.learns:
            folds = list(self.decider.cross_fitted(folds))
            tallies = [Tally.of(fold.verdict, fold.y) for fold in folds]
            tallies = tallies if len(outcomes) > 1 else [reduce(add, tallies)]
        method = self._describe_method(self.asked, outcomes, sum(tally.rows for tally in tallies))
        metrics = metrics_of(tallies, self.study.classes, rule, method)
        metrics = metrics.model_copy(update={"importance": importance.importances()})
        notices = self._collect_warnings(self.asked, failures)
        return Findings(rule, notices, calibrator, _fit_conformal(reduce(add, folds)), metrics)

    def _run_folds(self, importance: Shuffles) -> tuple[list[Outcome], list[Invalid]]:
        outcomes, failures = [], []
        for train, test in self.study.whole.splits():
            try:
                fitted = self.learn(train)
            except Invalid as failure:
                failures.append(failure.with_traceback(None))
                continue
            outcomes.append(tested(fitted, test, self.decider.rule))
            if self.asked is not None:
                importance.add(fitted, test)
            del fitted  # Free this model before the next is fitted.
        return outcomes, failures

    def _check_classes_held_out(self, rows: HeldOut) -> None:
        """Raise if calibration or threshold tuning has no held-out rows for some class."""
        covered = set(rows.y[rows.known].tolist())
        absent = [label for k, label in enumerate(self.study.classes) if k not in covered]
        if absent and self.decider.learns:
            raise Invalid(
                "too_few_rows",
                f"`calibration` and `optimize` need each class in both training and test rows, "
                f"and no split has {listed(absent)} in both. Add rows or groups of that class, "
                "or omit these settings.",
            )

    def _report_no_folds(self, failures: list[Invalid]) -> Findings:
        reason = f"{self.study.whole.n_rows:,} rows are too few to split into folds."
        if self.asked and (key := self.asked.group_by or self.asked.order_by) is not None:
            reason = (
                f"{quoted(key)} has too few distinct values to split by, or the rows are too few."
            )
        reason = f"no fold could be fitted. {failures[0]}" if failures else reason
        if self.decider.learns:
            detail = f"`calibration` and `optimize` need held-out rows, but {reason}"
            raise Invalid("too_few_rows", detail)
        notice = Notice(code="not_validated", message=f"There are no metrics: {reason}")
        return Findings(self.decider.rule, [notice])

    def _collect_warnings(self, validation: Validation, failures: list[Invalid]) -> list[Notice]:
        notices = []
        if failures:
            message = f"The metrics leave out {len(failures)} of the folds. {failures[0]}"
            notices.append(Notice(code="folds_skipped", message=message))
        splits = self.study.whole.splits()
        unseen = {k for a, b in splits for k in np.flatnonzero((a.counts == 0) & (b.counts > 0))}
        if labels := [label for k, label in enumerate(self.study.classes) if k in unseen]:
            message = (
                f"A fold was tested on {listed(labels)} without having been trained on it. Those "
                "rows count as errors, and each gets the maximum log loss."
            )
            notices.append(Notice(code="class_unseen_in_fold", message=message))
        if self.study.scheme.holdout and validation.holdout is None:
            message = "The table is very large, so one holdout is used instead of five folds."
            notices.append(Notice(code="holdout_used", message=message))
        return notices

    def _describe_method(
        self, validation: Validation, outcomes: list[Outcome], rows: int
    ) -> Method:
        holdout, total = self.study.scheme.holdout, self.study.whole.n_rows
        splits = f"A holdout of {100 * holdout:g}%" if holdout else f"{len(outcomes)} folds"
        strategy = "stratified by class" if validation.group_by is None else "each group kept whole"
        if validation.order_by is not None:
            strategy = "always later than the training rows"
        tuning_note = {
            "none": "",
            "nested": " Every choice was made again inside each fold.",
            "same_folds": " The same folds chose the winner, so it may do a little worse.",
        }[self.tuned]
        return Method(
            kind="holdout" if holdout else "folds",
            description=f"{splits}, {strategy}; {rows:,} of {total:,} rows tested.{tuning_note}",
            folds=None if holdout else len(outcomes),
            holdout=holdout,
            seed=validation.seed,
            group_by=validation.group_by,
            order_by=validation.order_by,
            tuning=self.tuned,
        )


def _fit_conformal(rows: HeldOut) -> Conformal | None:
    probabilities = rows.verdict.probabilities
    return (
        None if probabilities is None or not len(rows.y) else fit_conformal(probabilities, rows.y)
    )
