"""Cross-validate a model, and fit its calibration and threshold on the held-out predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from typing import Literal

import numpy as np

from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import listed, quoted
from app.evaluation.fairness import measure_fairness
from app.evaluation.metrics import compute_metrics
from app.evaluation.schemas import GroupFairness, Method, Metrics, SegmentResult
from app.evaluation.segments import SegmentStats
from app.pipeline.postprocessing import Calibrator, ClassConformal, Conformal, DecisionRule
from app.training.data.training_data import Subset, TrainingData
from app.training.diagnostics import UnivariateStats
from app.training.fitting import FitResult
from app.training.held_out import FoldResult, HeldOut, evaluate_fold
from app.training.importance import LossRises, PermutationImportance
from app.training.parallel import FitRunner
from app.training.postprocessing import Postprocessor, fit_class_conformal, fit_conformal
from app.training.request import Validation

TuningMode = Literal["none", "nested", "nested_shortlist", "same_folds"]
"""`nested_shortlist` repeats the search among only some of its candidates."""


@dataclass(frozen=True)
class FoldFitting:
    """The function that fits each validation fold, how it treats tuning, and what runs it."""

    fit: Callable[[Subset], FitResult]
    tuned: TuningMode
    runner: FitRunner = field(default_factory=FitRunner)


@dataclass(frozen=True)
class ValidationResult:
    """The outputs of validation: the decision rule, calibration, metrics and warnings."""

    rule: DecisionRule
    notices: list[Notice]
    calibrator: Calibrator | None = None
    conformal: Conformal | None = None
    metrics: Metrics | None = None
    held_out: Sequence[HeldOut] = ()
    """By fold, before calibration and the decision rule."""
    decided: Sequence[HeldOut] = ()
    """The same rows, as the metrics count them."""
    segments: list[SegmentResult] | None = None
    class_conformal: ClassConformal | None = None
    fairness: list[GroupFairness] | None = None


@dataclass(frozen=True)
class CrossValidator:
    data: TrainingData
    spec: Validation | None
    postprocessor: Postprocessor
    fitting: FoldFitting

    def run(self, univariate: UnivariateStats) -> ValidationResult:
        if self.spec is None and not self.postprocessor.needs_fit:
            return ValidationResult(self.postprocessor.rule, [])
        importance = PermutationImportance(self.data.schema, univariate)
        outcomes, failures = self._run_folds(importance)
        if not outcomes:
            return self._report_no_folds(failures)
        folds, fold_stats = [o.kept for o in outcomes], [o.stats for o in outcomes]
        self._check_classes_held_out(reduce(add, folds))
        calibrator, rule = self.postprocessor.fit(folds)
        if self.spec is None:
            return ValidationResult(rule, [], calibrator)
        decided = self.postprocessor.apply(folds)
        rows, by_segment = reduce(add, decided), reduce(add, (o.segments for o in outcomes))
        if self.postprocessor.needs_fit:
            fold_stats, by_segment = [fold.stats() for fold in decided], SegmentStats.of(rows)
        method = self._describe_method(self.spec, outcomes, sum(stats.rows for stats in fold_stats))
        metrics = compute_metrics(fold_stats, self.data.classes, rule, method, rows)
        metrics = metrics.model_copy(update={"importance": importance.importances()})
        segments, weak = self.data.segmentation.report(by_segment, rows, metrics, rule.positive)
        fairness, disparities = measure_fairness(
            self.data.schema.protected, by_segment, rows, self.data.classes, rule.positive
        )
        notices = self._collect_warnings(self.spec, failures) + weak + disparities
        conformal, by_class = _fit_conformal(rows)
        return ValidationResult(
            rule,
            notices,
            calibrator,
            conformal,
            metrics,
            folds,
            decided,
            segments,
            by_class,
            fairness,
        )

    def _run_folds(
        self, importance: PermutationImportance
    ) -> tuple[list[FoldResult], list[Invalid]]:
        outcomes, failures = [], []
        tasks = [partial(self._run_fold, importance, *split) for split in self.data.whole.splits()]
        for result in self.fitting.runner.run(tasks):
            if isinstance(result, Invalid):
                failures.append(result)
                continue
            outcome, rises = result
            outcomes.append(outcome)
            if rises is not None:
                importance.add(rises)
        return outcomes, failures

    def _run_fold(
        self, importance: PermutationImportance, train: Subset, test: Subset
    ) -> tuple[FoldResult, LossRises | None] | Invalid:
        try:
            fitted = self.fitting.fit(train)
        except Invalid as failure:
            return failure.with_traceback(None)
        outcome = evaluate_fold(fitted, test, self.postprocessor.rule)
        return outcome, None if self.spec is None else importance.measure(fitted, test)

    def _check_classes_held_out(self, rows: HeldOut) -> None:
        """Raise if calibration or threshold tuning has no held-out rows for some class."""
        covered = set(rows.y[rows.known].tolist())
        absent = [label for k, label in enumerate(self.data.classes) if k not in covered]
        if absent and self.postprocessor.needs_fit:
            raise Invalid(
                "too_few_rows",
                "`calibration` and a tuned threshold need each class in both training and test "
                f"rows, and no split has {listed(absent)} in both. Add rows or groups of that "
                "class, or omit these settings.",
            )

    def _report_no_folds(self, failures: list[Invalid]) -> ValidationResult:
        reason = f"{self.data.whole.n_rows:,} rows are too few to split into folds."
        if self.spec and (key := self.spec.group_by or self.spec.order_by) is not None:
            reason = (
                f"{quoted(key)} has too few distinct values to split by, or the rows are too few."
            )
        reason = f"no fold could be fitted. {failures[0]}" if failures else reason
        if self.postprocessor.needs_fit:
            detail = f"`calibration` and a tuned threshold need held-out rows, but {reason}"
            raise Invalid("too_few_rows", detail)
        notice = Notice(code="not_validated", message=f"There are no metrics: {reason}")
        return ValidationResult(self.postprocessor.rule, [notice])

    def _collect_warnings(self, validation: Validation, failures: list[Invalid]) -> list[Notice]:
        notices = []
        if failures:
            message = f"The metrics leave out {len(failures)} of the folds. {failures[0]}"
            notices.append(Notice(code="folds_skipped", message=message))
        splits = self.data.whole.splits()
        unseen = {k for a, b in splits for k in np.flatnonzero((a.counts == 0) & (b.counts > 0))}
        if labels := [label for k, label in enumerate(self.data.classes) if k in unseen]:
            message = (
                f"A fold was tested on {listed(labels)} without having been trained on it. Those "
                "rows count as errors, and each gets the maximum log loss."
            )
            notices.append(Notice(code="class_unseen_in_fold", message=message))
        if self.data.splitter.holdout and validation.holdout is None:
            message = "The table is very large, so one holdout is used instead of five folds."
            notices.append(Notice(code="holdout_used", message=message))
        return notices

    def _describe_method(
        self, validation: Validation, outcomes: list[FoldResult], rows: int
    ) -> Method:
        holdout, total = self.data.splitter.holdout, self.data.whole.n_rows
        folds = "1 fold" if len(outcomes) == 1 else f"{len(outcomes)} folds"
        splits = f"A holdout of {100 * holdout:g}%" if holdout else folds
        strategy = "stratified by class" if validation.group_by is None else "each group kept whole"
        if validation.order_by is not None:
            strategy = "always later than the training rows"
        tuned = self.fitting.tuned
        tuning_note = {
            "none": "",
            "nested": " Every choice was made again inside each fold.",
            "nested_shortlist": (
                " The candidates were narrowed down on all rows, so the winner may do a little "
                "worse. Tuning and the choice among the rest were made again inside each fold."
            ),
            "same_folds": " The same folds chose the winner, so it may do a little worse.",
        }[tuned]
        return Method(
            kind="holdout" if holdout else "folds",
            description=f"{splits}, {strategy}; {rows:,} of {total:,} rows tested.{tuning_note}",
            folds=None if holdout else len(outcomes),
            holdout=holdout,
            seed=validation.seed,
            group_by=validation.group_by,
            order_by=validation.order_by,
            tuning="nested" if tuned == "nested_shortlist" else tuned,
        )


def _fit_conformal(rows: HeldOut) -> tuple[Conformal | None, ClassConformal | None]:
    if (probabilities := rows.predictions.probabilities) is None or not len(rows.y):
        return None, None
    arguments = probabilities, rows.y, rows.weights
    return fit_conformal(*arguments), fit_class_conformal(*arguments)
