"""Fitting the calibrator, the decision threshold and the conformal table to held-out rows.

Both calibrators use Platt's smoothed targets, (n₊ + 1)/(n₊ + 2) for the rows of a class and
1/(n₋ + 2) for the other rows, so that no probability is exactly 0 or 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Self

import numpy as np

from app.classifiers.base import Params, check_class_names
from app.classifiers.optimisers import LossEvaluation, newton
from app.classifiers.predictions import Predictions
from app.classifiers.weights import or_ones
from app.compute.arrays import Flags, Floats, Ints, take_optional
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import Label, as_text, listed
from app.pipeline.postprocessing import (
    Calibration,
    Calibrator,
    ClassConformal,
    Conformal,
    DecisionRule,
    Isotonic,
    Sigmoid,
    calibrate,
    margins,
)
from app.training.data.columns import find_positive_class
from app.training.held_out import HeldOut
from app.training.request import Decision, TrainingSpec
from app.training.thresholds import find_threshold

MAX_CUTOFFS = 2_000
LATEST_FOLDS = 2
"""In time order, the first folds are predicted by fits on few rows. Their probabilities spread
more widely than the final model's, so that a threshold from them would flag too small a share."""


@dataclass(frozen=True)
class Postprocessor:
    rule: DecisionRule
    calibration: Calibration | None
    goal: Decision | None
    """The decision, if its threshold is to be found on held-out rows."""
    is_ordered: bool = False
    """Whether the folds follow each other in time."""

    @classmethod
    def of(
        cls, spec: TrainingSpec, classes: Sequence[Label], *, probabilistic: bool, is_ordered: bool
    ) -> Self:
        positive, decision = find_positive_class(classes, spec.positive_class), spec.decision
        if decision is None:
            return cls(DecisionRule(positive=positive), spec.calibration, None)
        if not (probabilistic or spec.calibration):
            raise _invalid_decision(
                f"`{spec.algorithm}` gives no probabilities. Add a `calibration`"
            )
        if decision.costs is None and len(classes) > 2:
            raise _invalid_decision(
                f"a threshold is for two classes, and there are {len(classes)}. Use `costs`"
            )
        if decision.costs is None and positive is None:
            raise _invalid_decision(
                f"a threshold needs a `positive_class`, one of {listed(classes)}"
            )
        rule = DecisionRule(
            positive=positive,
            threshold=decision.threshold,
            costs=_build_cost_matrix(decision, classes),
        )
        return cls(rule, spec.calibration, decision if decision.is_tuned else None, is_ordered)

    def for_params(self, params: Params, classes: Sequence[Label], totals: Floats) -> Self:
        """Make the rule undo the class weights of `params`. A calibration does that by itself."""
        factors = params.class_factors(classes, totals)
        if factors is None or self.calibration or np.allclose(factors / factors[0], 1):
            return self
        correction = (factors.min() / factors).tolist()
        return replace(self, rule=self.rule.model_copy(update={"correction": correction}))

    @property
    def notices(self) -> list[Notice]:
        message = (
            "The classes were reweighted, so the probabilities overstate the favoured classes, and "
            "a `threshold` is on that scale. `costs` and the monitor's estimate use corrected "
            "ones. For true probabilities, add a `calibration`, or drop the class weights or "
            "uniform priors and set a `decision`. To undo down-sampling, give `sampling` "
            "instead, since `costs` would divide class weights out again."
        )
        return [Notice(code="weighted_probabilities", message=message)] * bool(self.rule.correction)

    @property
    def needs_fit(self) -> bool:
        """Whether a calibrator or a threshold must be fitted to held-out rows."""
        return self.calibration is not None or self.goal is not None

    def fit(
        self, folds: Sequence[HeldOut], *, strict: bool = True
    ) -> tuple[Calibrator | None, DecisionRule]:
        """Fit the calibrator, and then tune the threshold on the calibrated probabilities."""
        calibrator = None
        if self.calibration is not None:
            rows = _pool_known(folds)
            calibrator = fit_calibrator(
                self.calibration, rows.predictions.scores, rows.y, rows.weights
            )
        return calibrator, self.tune(folds, calibrator, strict=strict)

    def tune(
        self, folds: Sequence[HeldOut], calibrator: Calibrator | None, *, strict: bool = True
    ) -> DecisionRule:
        """A goal that cannot be reached is refused if `strict`, and else approached."""
        if self.goal is None:
            return self.rule
        if self.is_ordered and self.goal.share is not None:
            folds = [fold for fold in folds if fold.known.any()][-LATEST_FOLDS:]
        rows, positive = _pool_known(folds), self.rule.positive
        probabilities = calibrate(rows.predictions, calibrator).probabilities
        assert probabilities is not None
        threshold = find_threshold(
            probabilities[:, positive], rows.y == positive, rows.weights, self.goal, strict=strict
        )
        return self.rule.model_copy(update={"threshold": threshold})

    def apply(self, folds: Sequence[HeldOut]) -> list[HeldOut]:
        """Return each fold as it is decided, by nothing that was fitted to its own rows."""
        if not self.needs_fit:
            return [replace(fold, predictions=self.rule.decide(fold.predictions)) for fold in folds]
        decided = list(self.cross_fit(folds))
        return decided if len(folds) > 1 else [reduce(add, decided)]

    def cross_fit(self, folds: Sequence[HeldOut]) -> Iterator[HeldOut]:
        """Apply to each fold the calibration and threshold fitted on the other folds.

        A single holdout is split in two.
        """
        if len(folds) == 1:
            first = np.arange(len(folds[0].y)) % 2 == 0
            folds = [folds[0][first], folds[0][~first]]
        for fold in folds:
            others = reduce(add, (other for other in folds if other is not fold))
            calibrator, rule = self.fit([others if others.known.any() else fold], strict=False)
            predictions: Predictions = rule.decide(calibrate(fold.predictions, calibrator))
            yield replace(fold, predictions=predictions)


def _pool_known(folds: Sequence[HeldOut]) -> HeldOut:
    rows = reduce(add, folds)
    return rows[rows.known]


def _invalid_decision(reason: str) -> Invalid:
    return Invalid.at(["decision"], "invalid_decision", f"`decision` cannot apply: {reason}.")


def _build_cost_matrix(
    decision: Decision, classes: Sequence[Label]
) -> list[list[float | str]] | None:
    if (costs := decision.costs) is None:
        return None
    named = {*costs, *(label for row in costs.values() for label in row)}
    check_class_names(["decision", "costs"], named, classes)
    texts = list(map(as_text, classes))
    return [
        [costs.get(true, {}).get(predicted, float(true != predicted)) for predicted in texts]
        for true in texts
    ]


def fit_calibrator(
    kind: Calibration, scores: Floats, y: Ints, weights: Floats | None = None
) -> Calibrator:
    """Fit a one-vs-rest calibration curve to each class. `scores` is rows by classes."""
    # Clip the margins so that their squares do not overflow.
    bounded = margins(scores).clip(-1e100, 1e100)
    weights = or_ones(weights, len(y))
    weights = weights / min(1, weights.mean())  # Smoothing must not outweigh the rows.
    classes = [
        (column, _compute_platt_targets(y == k, weights), weights)
        for k, column in enumerate(bounded.T)
    ]
    if kind == "sigmoid":
        return Sigmoid(*np.array([_fit_sigmoid(*each) for each in classes]).T)
    curves = [_fit_isotonic(*each) for each in classes]
    width = max(curve.shape[1] for curve in curves)
    padded = [np.pad(curve, [(0, 0), (0, width - curve.shape[1])], "edge") for curve in curves]
    return Isotonic(*np.stack(padded, axis=1))


def fit_conformal(probabilities: Floats, y: Ints, weights: Floats | None = None) -> Conformal:
    """Tabulate the quantiles of the probability that each row gave to its true class.

    Under weights, the covered share of the weight is expressed as a number of rows.
    """
    true_probabilities = probabilities[np.arange(len(y)), y]
    order = np.argsort(true_probabilities)
    true_probabilities = true_probabilities[order]
    above = or_ones(weights, len(y))[order][::-1].cumsum()[::-1]
    ranks = np.linspace(0, len(y) - 1, min(len(y), MAX_CUTOFFS)).round().astype(int)
    cutoffs = np.unique(true_probabilities[ranks])[::-1]
    covered = above[np.searchsorted(true_probabilities, cutoffs)] / above[0] * len(y)
    return Conformal(cutoffs, (covered + 1e-6).astype(np.int64))


def fit_class_conformal(probabilities: Floats, y: Ints, weights: Floats | None) -> ClassConformal:
    """Tabulate each class from its own rows. A class that has none is in every set."""
    tables = [
        fit_conformal(probabilities[rows], y[rows], take_optional(weights, rows))
        if (rows := y == k).any()
        else Conformal(np.zeros(1), np.zeros(1, np.int64))
        for k in range(probabilities.shape[1])
    ]
    width = max(len(table.cutoffs) for table in tables)
    padded = [np.minimum(np.arange(width), len(table.cutoffs) - 1) for table in tables]
    return ClassConformal(
        np.array([table.cutoffs[at] for table, at in zip(tables, padded, strict=True)]),
        np.array([table.covered[at] for table, at in zip(tables, padded, strict=True)]),
    )


def _compute_platt_targets(in_class: Flags, weights: Floats) -> Floats:
    positives, negatives = weights @ in_class, weights @ ~in_class
    return np.where(in_class, (positives + 1) / (positives + 2), 1 / (negatives + 2))


def _fit_sigmoid(margins: Floats, targets: Floats, weights: Floats) -> tuple[float, float]:
    """Return the slope and intercept of Platt scaling. A negative slope is treated as noise and
    replaced by the constant base rate."""
    centre, scale = float(margins.mean()), float(margins.std()) or 1.0
    terms = np.column_stack([(margins - centre) / scale, np.ones(len(margins))])
    shares = weights / weights.sum()
    base_log_odds = float(np.log((shares @ targets) / (shares @ (1 - targets))))
    loss = partial(_compute_cross_entropy, terms, targets, shares)
    slope, intercept = newton(loss, np.array([0, base_log_odds]), tolerance=1e-8).theta
    if slope > 0:
        return slope / scale, intercept - slope * centre / scale
    return 0.0, base_log_odds


def _compute_cross_entropy(
    terms: Floats, targets: Floats, shares: Floats, theta: Floats, with_hessian: bool
) -> LossEvaluation:
    logits = terms @ theta
    p = np.exp(-np.logaddexp(0, -logits))
    value = float(shares @ (np.logaddexp(0, logits) - targets * logits))
    return LossEvaluation(
        value, (shares * (p - targets)) @ terms, (terms.T * (shares * p * (1 - p))) @ terms
    )


def _fit_isotonic(margins: Floats, targets: Floats, weights: Floats) -> Floats:
    """Return the margins and fitted probabilities at both ends of each constant segment."""
    from scipy.optimize import isotonic_regression

    distinct, inverse = np.unique(margins, return_inverse=True)
    sizes = np.bincount(inverse, weights)
    result = isotonic_regression(np.bincount(inverse, weights * targets) / sizes, weights=sizes)
    ends = np.union1d(result.blocks[:-1], result.blocks[1:] - 1)
    return np.array([distinct[ends], result.x[ends]])
