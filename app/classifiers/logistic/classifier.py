"""Logistic regression: log p(k | x)/p(reference | x) = w_kᵀx + b_k.

Fitted by maximum likelihood where the maximum exists, and otherwise under a penalty on the
weights of the z-scored terms. Word counts, the components of a vector and the indicators of a
category of many levels each share one unit, and are penalised as they are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidatorFunctionWrapHandler, field_validator, model_validator

from app.classifiers.base import (
    AutoCandidate,
    ByClass,
    Linear,
    Params,
    check_class_names,
    validate_by_class,
)
from app.classifiers.degeneracy import redundancy_notices
from app.classifiers.design import Design, Encoding, TermKind
from app.classifiers.effects import LinearParameters
from app.classifiers.logistic.coefficients import Coefficient, coefficient_table
from app.classifiers.logistic.loss import LogisticLoss, class_scores
from app.classifiers.logistic.maximum_likelihood import (
    MAX_NEWTON_SIZE,
    Estimate,
    NoMaximum,
    firth,
    maximum_likelihood,
)
from app.classifiers.logistic.penalised import PenalisedFit
from app.classifiers.logistic.sandwich import cluster_robust
from app.classifiers.predictions import Predictions
from app.classifiers.sample import ParamPath, Sample
from app.classifiers.weights import or_ones
from app.compute.arrays import Flags, Floats, Ints, Matrix
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import ColumnType, Label, as_text


class LogisticParams(Params):
    """Settings of `logistic`."""

    penalty: Literal["auto", "none", "l2", "l1", "elasticnet", "firth"] = "auto"
    """`auto` is `none` where the likelihood has a maximum, else `l2`. `ramps`, `bins`,
    `monotone`, or a category of over 200 levels, always get `l2`."""
    strength: Annotated[float, Field(ge=1e-12, le=1e12)] | Literal["auto"] | None = "auto"
    """The strength of an `l2`, `l1` or `elasticnet` penalty. `auto` is cross-validated."""
    l1_ratio: Annotated[float, Field(ge=0, le=1)] | None = None
    """The L1 share of an `elasticnet` penalty. Default: 0.5."""
    class_weight: Literal["balanced"] | ByClass | None = None
    """`balanced` gives all classes the same total weight. A class not listed has weight 1."""
    reference_class: Label | None = None
    """The class that coefficients are measured against. Default: the first."""

    @field_validator("class_weight", mode="wrap")
    @classmethod
    def _names_its_forms(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        return validate_by_class(given, validate, "`balanced`", "weight")

    @model_validator(mode="after")
    def _check_penalty_settings(self) -> Self:
        if self.l1_ratio is not None and self.penalty != "elasticnet":
            raise ValueError("`l1_ratio` needs the penalty `elasticnet`")
        if isinstance(self.strength, float) and self.penalty in ("none", "firth"):
            raise ValueError(f"the penalty `{self.penalty}` has no `strength`")
        return self

    def check(self, classes: Sequence[Label]) -> None:
        if isinstance(self.class_weight, dict):
            check_class_names(["params", "class_weight"], self.class_weight, classes)
        if self.reference_class is not None:
            check_class_names(
                ["params", "reference_class"], [as_text(self.reference_class)], classes
            )
        if self.penalty == "firth" and len(classes) > 2:
            detail = f"`firth` is for two classes, and there are {len(classes)}. Use `l2`."
            raise Invalid.at(["params", "penalty"], "invalid_params", detail)

    @property
    def is_plain(self) -> bool:
        """Whether this is unpenalised, unweighted maximum likelihood."""
        return self.penalty == "none" and self.class_weight is None

    def class_factors(self, classes: Sequence[Label], totals: Floats) -> Floats | None:
        if isinstance(named := self.class_weight, dict):
            return np.array([named.get(as_text(label), 1.0) for label in classes])
        return None if named is None else 1 / totals

    def class_weights(self, sample: Sample) -> Floats:
        return or_ones(self.class_factors(sample.design.classes, sample.totals), sample.n_classes)

    def reference(self, classes: Sequence[Label]) -> int:
        texts = list(map(as_text, classes))
        wanted = None if self.reference_class is None else as_text(self.reference_class)
        return texts.index(wanted) if wanted in texts else 0


class LogisticParameters(LinearParameters):
    reference_class: Label
    coefficients: list[Coefficient]
    log_likelihood: float
    """The log likelihood of the training rows, unweighted and without any penalty."""
    aic: float | None
    """Null under a penalty or class weights."""
    iterations: int
    converged: bool


_RIDGE = {"penalty": "l2"}


def _expanded(
    complexity: float, expand: dict[str, float], *, interpretable: bool = True
) -> AutoCandidate:
    return AutoCandidate(complexity, _RIDGE, expand, False, interpretable=interpretable, cost=1)


@dataclass(frozen=True)
class Logistic(Linear):
    name = "logistic"
    summary = "Logistic regression, with standard errors, or with an L2, L1 or Firth penalty."
    Params = LogisticParams
    Parameters = LogisticParameters
    probabilistic = True
    passes = 5
    metric = "log_loss"
    auto_candidates = (
        AutoCandidate(1, _RIDGE),
        AutoCandidate(3, {"penalty": "l1"}, suits_tall=False, cost=20),
        AutoCandidate(3.1, _RIDGE, suits_tall=False, top=10),
        AutoCandidate(3.2, _RIDGE, suits_tall=False, top=50),
        _expanded(6, {"ramps": 12}),
        _expanded(7, {"pairs": 20}),
        _expanded(7.5, {"rules": 500}, interpretable=False),
        _expanded(9, {"pairs": 20, "kernel": 300, "gamma": 2}, interpretable=False),
    )

    params: LogisticParams
    kept: Annotated[Flags, "terms"]
    covariance: Annotated[Floats, "estimates", "estimates"]
    log_likelihood: Annotated[Floats, ""]
    iterations: Annotated[Ints, ""]
    converged: Annotated[Flags, ""]

    @classmethod
    def encoding(cls, params: LogisticParams, types: set[ColumnType]) -> Encoding:
        return Encoding(sparse=True, sparse_levels=params.penalty not in ("none", "firth"))

    @classmethod
    def can_be_monotone(cls, params: LogisticParams) -> bool:
        return params.penalty in ("auto", "l2")

    @classmethod
    def memory(cls, params: LogisticParams, rows: int, terms: int, classes: int) -> int:
        size = classes * (terms + 1)
        return 8 * (10 * min(size, MAX_NEWTON_SIZE) ** 2 + 60 * size)

    @classmethod
    def path(cls, sample: Sample, params: LogisticParams) -> ParamPath | None:
        is_tuned = params.penalty in ("l1", "l2") and params.strength == "auto"
        return _build_strength_path(sample, params) if is_tuned else None

    @classmethod
    def fit(cls, sample: Sample, params: LogisticParams) -> tuple[Self, list[Notice]]:
        params, estimate, notices = _fit_coefficients(sample, params)
        if not estimate.converged:
            message = (
                f"The fit had not converged after {estimate.iterations:,} iterations, so its "
                "coefficients are approximate. A stronger `l2` penalty converges sooner."
            )
            notices.append(Notice(code="not_converged", message=message))
        classes, coefficients = sample.design.classes, estimate.coefficients
        loss = estimate.loss
        if not params.is_plain:
            plain = LogisticLoss(sample, len(classes) - 1, np.ones(len(classes)), sample.n_terms)
            loss = plain((coefficients[1:] - coefficients[0]).ravel(), False).value
        covariance = estimate.covariance if params.class_weight is None else None
        if covariance is not None and sample.clustered:
            covariance = cluster_robust(sample, coefficients, estimate.kept, covariance)
        fitted = cls(
            params.replace(reference_class=classes[params.reference(classes)]),
            coefficients[:, 1:].T,
            coefficients[:, 0],
            estimate.kept,
            np.zeros((0, 0)) if covariance is None else covariance,
            np.array(-loss * sample.total),
            np.array(estimate.iterations),
            np.array(estimate.converged),
        )
        return fitted, notices + redundancy_notices(estimate.kept, sample.design.terms)

    @property
    def _n_estimates(self) -> int:
        return (len(self.intercepts) - 1) * (1 + int(self.kept.sum()))

    def check(self) -> None:
        if len(self.covariance) not in (0, self._n_estimates):
            raise ValueError("the covariance does not fit the coefficients")

    def parameters(self, design: Design) -> LogisticParameters:
        base = self.params.reference(design.classes)
        table = coefficient_table(
            design, self.weights, self.intercepts, self.kept, self.covariance, base
        )
        aic = 2 * (self._n_estimates - float(self.log_likelihood))
        return LogisticParameters(
            reference_class=design.classes[base],
            coefficients=list(table),
            log_likelihood=float(self.log_likelihood),
            aic=aic if self.params.is_plain else None,
            iterations=int(self.iterations),
            converged=bool(self.converged),
        )


def _fit_coefficients(
    sample: Sample, params: LogisticParams
) -> tuple[LogisticParams, Estimate, list[Notice]]:
    """Resolve the `auto` settings and fit. On separation, the penalty `auto` falls back to L2."""
    class_weights, notices = params.class_weights(sample), []
    if params.penalty == "firth":
        return params.replace(strength=None), firth(sample, class_weights), []
    needs_penalty = (
        sample.constraints
        or np.isin(sample.design.terms.kinds, [TermKind.BASIS, TermKind.SPARSE_LEVEL]).any()
    )
    if params.penalty == "auto" and (needs_penalty or isinstance(params.strength, float)):
        params = params.replace(penalty="l2")
    if params.penalty in ("auto", "none"):
        try:
            estimate = maximum_likelihood(
                sample, class_weights, allow_unconverged=params.penalty == "none"
            )
            return params.replace(penalty="none", strength=None), estimate, []
        except NoMaximum as reason:
            cause = f"There is no maximum-likelihood fit, owing to separation: {reason}."
            if params.penalty == "none":
                remedy = "Use the penalty `l2`, or `firth` for two classes."
                raise Invalid.at(["params", "penalty"], "separation", f"{cause} {remedy}") from None
            params = params.replace(penalty="l2")
            notices = [Notice(code="separation", message=f"{cause} An l2 penalty was applied.")]
    if params.penalty == "elasticnet" and params.l1_ratio is None:
        params = params.replace(l1_ratio=0.5)
    if not isinstance(params.strength, float):
        params = params.replace(strength=sample.choose(_build_strength_path(sample, params)))
    assert isinstance(params.strength, float)
    return params, next(_build_penalised_fit(sample, params).fit_path([params.strength])), notices


def _build_penalised_fit(sample: Sample, params: LogisticParams) -> PenalisedFit:
    l1_ratio = 1.0 if params.penalty == "l1" else params.l1_ratio or 0.0
    return PenalisedFit(sample, params.class_weights(sample), l1_ratio)


def _build_strength_path(sample: Sample, params: LogisticParams) -> ParamPath:
    strengths = _build_penalised_fit(sample, params).strengths()

    def predict_each(train: Sample, x: Matrix) -> Iterator[Predictions]:
        penalised = replace(_build_penalised_fit(train, params), rough=True)
        for estimate in penalised.fit_path(strengths):
            yield Predictions.of_log_odds(class_scores(estimate.coefficients, x, train.n_classes).T)

    # On a basis the path has one clear minimum, and each step beyond it is slower than the last.
    patience = 1 if sample.design.terms.of_kind(TermKind.BASIS).any() else 3
    return ParamPath(
        "strength", strengths, min(0.1, 1 / sample.n_rows), predict_each, patience=patience
    )
