"""The metrics as they are reported, and the requests and responses of `evaluate` and `compare`."""

from typing import Annotated, Literal

from pydantic import Field

from app.core.notices import Notice
from app.core.values import Input, Label, Value
from app.evaluation.verdict import ComparedMetric, Difference, Gate, Margin, Promotion, Verdict
from app.pipeline.protected import Proxy
from app.pipeline.sampling import SampledShares
from app.tables.request_data import Data
from app.tables.table import Sources

Metric = Literal[
    "accuracy", "balanced_accuracy", "macro_f1", "roc_auc", "log_loss", "average_precision"
]
DriftLevel = Literal["stable", "moderate", "large"]
LabelRenames = Annotated[dict[str, Label], Field(max_length=10_000, fail_fast=True)]
SegmentColumns = Annotated[list[str], Field(max_length=10)]
FOUR_FIFTHS = 0.8


class Headline(Value):
    accuracy: float | None
    balanced_accuracy: float | None
    macro_f1: float | None
    roc_auc: float | None
    """The mean over the folds. With more than two classes, the one-vs-rest macro average."""
    log_loss: float | None
    average_precision: float | None = None
    """Of the positive class, or else the mean over the classes."""


class Interval(Value):
    """A 95% confidence interval."""

    low: float
    high: float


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
    thresholds: list[float] | None = None
    """For each point, the probability that a row must exceed. Null without probabilities."""


class PrecisionRecall(Value):
    recall: list[float]
    precision: list[float]
    thresholds: list[float] | None = None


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
    threshold: float | None = None
    """The probability that these rows exceed. Null without probabilities."""


class OperatingPoint(Value):
    """What a threshold does. The rates are of the positive class."""

    threshold: float
    share: float
    """Of the rows that are predicted positive."""
    precision: float | None
    recall: float
    f1: float
    accuracy: float
    false_positives: float
    false_negatives: float
    mean_cost: float | None
    """Under the decision's `costs`, if it has any."""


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
    weight: float | None = None
    """The summed weight of the rows. Null without `weights`."""
    brier: float | None
    gini: float | None = None
    """For two classes, 2 · `roc_auc` − 1."""
    ks: float | None = None
    """For two classes, the Kolmogorov-Smirnov distance between their distributions of scores."""
    confusion: list[list[int]]
    """Rows are true classes and columns are predicted classes, in the order of `classes`.
    Under `weights`, this and the other counts are summed weights, rounded."""
    weighted_confusion: list[list[float]] | None = None
    """The exact summed weights. Null without `weights`."""
    per_class: list[ClassMetrics]
    baseline: Baseline
    method: Method
    positive_class: Label | None
    precision: float | None
    """The precision of the positive class. `recall` and `f1` refer to the same class."""
    recall: float | None
    f1: float | None
    predicted_positive: float | None = None
    """The share of the rows that are predicted positive."""
    intervals: dict[str, Interval] | None = None
    """By the name of each metric that is defined. Null for a version of 0.1.0."""
    mean_cost: float | None
    """The mean cost per row, under the decision's `costs`."""
    roc_auc_error: float | None
    """An upper bound on the error in `roc_auc` that comes from binning the scores."""
    spread: Headline | None = None
    """The standard deviation of each metric over the folds."""
    curves: list[Curves]
    """The curves of the positive class if there is one, or else of the 20 largest classes."""
    thresholds: list[OperatingPoint] | None = None
    """From 0 to 1 in steps of 0.01, and in finer ones if a class has under 5% of the rows. Null
    without a positive class or probabilities."""
    importance: list[Importance] | None = None
    """Permutation importances, largest first."""


class SegmentMetrics(Headline):
    precision: float | None
    recall: float | None
    f1: float | None
    predicted_positive: float | None
    """The share of the rows that are predicted positive. Null without a positive class."""
    actual: list[float]
    """The share of each class among the labels, in the order of `classes`."""
    predicted: list[float]
    """The same among the predictions."""
    intervals: dict[str, Interval]


class SegmentResult(Value):
    """The rows that have one value of a column."""

    column: str
    value: str | None
    """As the text of a category. Null for the rows that have no value."""
    rows: int
    metrics: SegmentMetrics


class GroupFairness(Value):
    """How the rows with one value of a protected column are treated."""

    column: str
    value: str | None
    """A level, or a band of numbers or dates. Null for the rows that have no value."""
    rows: int
    base_rate: float | None
    """The share of its labelled rows that are labelled positive. Null if it has none."""
    selection_rate: float
    """The share of the rows that are predicted positive."""
    favourable_ratio: float | None
    """Its share of negative predictions, over that of the group with the most. Null if no group
    has any."""
    false_positive_rate: float | None = None
    """Null if none of its rows is labelled negative."""
    false_negative_rate: float | None = None
    """Null if none of its rows is labelled positive."""
    intervals: dict[str, Interval]
    """By the name of each of the last four figures that is defined."""
    proxies: list[Proxy] = []
    """The features that best tell this group from the others, if any do so beyond chance. The
    monitor leaves them out."""

    @property
    def is_under(self) -> bool:
        return self.favourable_ratio is not None and self.favourable_ratio < FOUR_FIFTHS

    @property
    def is_clearly_under(self) -> bool:
        interval = self.intervals.get("favourable_ratio")
        return interval is not None and interval.high < FOUR_FIFTHS


class EvaluationRequest(Input):
    data: Data
    """Arrays without `columns` follow the model's features, with the label last or in `labels`."""
    target: str | None = None
    """The label column. Default: the one that the model was trained on."""
    label_map: LabelRenames = {}
    """Renames labels before they are used, such as {">50K.": ">50K"}."""
    weights: str | None = None
    """A column of row weights. A row of weight 3 counts as three rows."""
    sampling: SampledShares = {}
    """By class, the share of its rows that this data holds. The version's own does not apply."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """In place of the stored decision."""
    segments: SegmentColumns = []
    """Columns for each of whose values the metrics are given apart. They need not be features."""


class Drift(Value):
    feature: str
    psi: float
    """The population stability index against the training rows."""
    level: DriftLevel
    """`stable` unless the change is beyond chance. Then, less what sampling adds to the index:
    under 0.1, under 0.25, or more."""
    missing: float | None = None
    """The share of the rows with no value. This and the next two are null in a result that
    release 0.1.0 stored."""
    unseen: float | None = None
    """The share with a category that training never met."""
    out_of_range: float | None = None
    """The share with a number or date outside the training range by more than its width."""


class Evaluation(Value):
    model: str
    version: int
    classes: list[Label]
    metrics: Metrics
    metrics_without_training_rows: Metrics | None = None
    """Of the other rows, if some are rows that the version was trained on and some are not."""
    drift: list[Drift]
    """Largest first."""
    segments: list[SegmentResult] | None = None
    fairness: list[GroupFairness] | None = None
    """Null unless the rows have a `protected` column of the version."""
    warnings: list[Notice]


VersionSelector = (
    Annotated[int, Field(ge=1, le=2**53)] | Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,63}$")]
)


class ComparisonRequest(Input):
    versions: Annotated[list[VersionSelector], Field(min_length=2, max_length=2)]
    """The one in use, then its successor: numbers, aliases or `latest`."""
    data: Data | None = None
    """Rows to put to both, with or without labels. Arrays follow the first one's features."""
    target: str | None = None
    label_map: LabelRenames = {}
    """Renames labels before they are used, such as {">50K.": ">50K"}."""
    weights: str | None = None
    """A column of row weights, for the metrics. A row of weight 3 counts as three rows."""
    sampling: SampledShares = {}
    """By class, the share of its rows that this data holds. The versions' own do not apply."""
    metric: ComparedMetric | None = None
    """Default: mean cost under `costs`; else log loss, or accuracy without probabilities."""
    margin: Margin | None = None
    """The largest loss that does not matter. Default: 2% of the first version's loss or error."""
    group_by: str | None = None
    """A column whose rows are not independent. Default: that of the versions' validation."""
    order_by: str | None = None
    """A column of times, for rows that depend on their neighbours. The default is as above."""
    accept_data: bool = False
    """Give a verdict although the data is suspect, because the world did change."""
    promote: Gate | None = None
    """Move an alias from the first version to the second, if the verdict allows it."""


class Transition(Value):
    before: Label
    after: Label
    rows: int


class ChangedRow(Value):
    row: int
    before: Label
    after: Label


class Changes(Value):
    rows: int
    changed: int
    share: float
    transitions: list[Transition]
    """Commonest first."""
    examples: list[ChangedRow]
    """The first 100."""


class Comparison(Value):
    model: str
    versions: list[int]
    breaks: list[Notice]
    """How requests that suit the first version would fail, or mislead, with the second."""
    data: Sources | None = None
    """The stored data that was put to both. Null without `data`."""
    changes: Changes | None
    """Null without `data`, or if a version cannot read it."""
    metrics: list[Metrics | None]
    """One for each version: on `data` if it has labels, or else from the version's validation."""
    difference: Difference | None = None
    """Null without labels, or if too few rows are new to both versions."""
    decision_difference: Difference | None = None
    """By what the first version's decision rule aims at. Null if the rules are the same."""
    checks: list[Notice] = []
    """What is suspect about `data`. Unless it is accepted, the verdict is then `inconclusive`."""
    verdict: Verdict | None = None
    """On the second version. Null without labels."""
    promotion: Promotion | None = None
    warnings: list[Notice]
