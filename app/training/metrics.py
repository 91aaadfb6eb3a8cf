"""The schemas of reported metrics. A value that is undefined or infinite is null."""

from typing import Literal

from app.values import Label, Value


class Headline(Value):
    accuracy: float | None
    balanced_accuracy: float | None
    macro_f1: float | None
    roc_auc: float | None
    """The mean over the folds. With more than two classes, the one-vs-rest macro average."""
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
    """The result of always predicting the most frequent class."""

    label: Label
    accuracy: float


class Method(Value):
    """How the metrics were estimated."""

    kind: Literal["folds", "holdout", "new_data"]
    description: str
    folds: int | None = None
    holdout: float | None = None
    seed: int | None = None
    group_by: str | None = None
    order_by: str | None = None
    tuning: Literal["none", "nested", "same_folds"] = "none"
    """`nested`: tuning was repeated inside each fold. `same_folds`: the same folds were used for
    tuning and for testing, so the metrics are slightly optimistic."""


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
    """The share of the class's rows that are among these top rows."""
    precision: float
    lift: float


class Curves(Value):
    """The one-vs-rest curves of one class."""

    label: Label
    roc: Roc
    precision_recall: PrecisionRecall
    calibration: CalibrationCurve | None
    lift: list[Lift]


class Importance(Value):
    feature: str
    importance: float | None
    """The increase in log loss (or in error rate, without probabilities) when the feature is
    shuffled. Null for the weaker features of a wide table, which are not shuffled."""
    alone: float | None
    """The share of the baseline's errors that this feature alone avoids. Null for text."""


class Metrics(Headline):
    rows: int
    brier: float | None
    confusion: list[list[int]]
    """Rows are true classes and columns are predicted classes, in the order of `classes`."""
    per_class: list[ClassMetrics]
    baseline: Baseline
    method: Method
    positive_class: Label | None
    precision: float | None
    """The precision of the positive class. `recall` and `f1` refer to the same class."""
    recall: float | None
    f1: float | None
    mean_cost: float | None
    """The mean cost per row, under the decision's `costs`."""
    roc_auc_error: float | None
    """An upper bound on the error in `roc_auc` that comes from binning the scores."""
    spread: Headline | None = None
    """The standard deviation of each metric over the folds."""
    curves: list[Curves]
    """The curves of the positive class if there is one, or else of the 20 largest classes."""
    importance: list[Importance] | None = None
    """Permutation importances, largest first."""
