"""How well a model does, as it is reported. A figure that is undefined or infinite is null."""

from typing import Literal

from app.values import Label, Value


class Headline(Value):
    accuracy: float | None
    balanced_accuracy: float | None
    macro_f1: float | None
    roc_auc: float | None
    """The mean over the folds; with more than two classes, of each against the rest."""
    log_loss: float | None


class ClassMetrics(Value):
    label: Label
    support: int
    precision: float | None
    recall: float | None
    f1: float | None
    roc_auc: float | None
    average_precision: float | None


class Baseline(Value):
    """Always answering with the commonest class."""

    label: Label
    accuracy: float


class Method(Value):
    """How the figures were obtained."""

    kind: Literal["folds", "holdout", "new_data"]
    description: str
    folds: int | None = None
    holdout: float | None = None
    seed: int | None = None
    group_by: str | None = None
    order_by: str | None = None
    tuning: Literal["none", "nested", "same_folds"] = "none"
    """`nested`: every choice was made again inside each fold. `same_folds`: the rows that were
    held out also chose the settings, so the figures are slightly optimistic."""


class Roc(Value):
    false_positive_rate: list[float]
    true_positive_rate: list[float]


class PrecisionRecall(Value):
    recall: list[float]
    precision: list[float]


class CalibrationCurve(Value):
    """Rows in ten bins of predicted probability; empty bins are left out."""

    predicted: list[float]
    observed: list[float]
    rows: list[int]


class Lift(Value):
    """The top `share` of rows by score."""

    share: float
    captured: float
    """The share of all the class's rows that it holds."""
    precision: float
    lift: float


class Curves(Value):
    """One class against the rest."""

    label: Label
    roc: Roc
    precision_recall: PrecisionRecall
    calibration: CalibrationCurve | None
    lift: list[Lift]


class Importance(Value):
    feature: str
    importance: float | None
    """How much the log loss rises (without probabilities, the error rate) when the feature is
    shuffled. Null for the weaker features of a wide table, which are not tried."""
    alone: float | None
    """The share of the baseline's errors that this feature alone avoids. Null for text."""


class Metrics(Headline):
    rows: int
    brier: float | None
    confusion: list[list[int]]
    """Truth by row, prediction by column, in the order of `classes`."""
    per_class: list[ClassMetrics]
    baseline: Baseline
    method: Method
    positive_class: Label | None
    precision: float | None
    """Of the positive class, as are `recall` and `f1`."""
    recall: float | None
    f1: float | None
    mean_cost: float | None
    """For each row, under the decision's costs."""
    roc_auc_error: float | None
    """The most by which binning many scores can have moved `roc_auc`."""
    spread: Headline | None = None
    """The standard deviation over the folds."""
    curves: list[Curves]
    """For the positive class if there is one; else for each of the 20 largest classes."""
    importance: list[Importance] | None = None
    """Most important first."""
