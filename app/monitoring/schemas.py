"""What served rows say about a version, as the monitor and the `drift` job answer it."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from app.core.notices import Notice
from app.core.values import Input, Label, Value
from app.evaluation.schemas import Drift, DriftLevel, GroupFairness, Metrics
from app.tables.request_data import Data

PeriodLength = Literal["hour", "day", "week", "month"]


class ClassShare(Value):
    label: Label
    share: float
    """The share of the rows that were given this class."""
    training_share: float | None
    """The share of the training rows that belong to it. Null without validation."""
    held_out_share: float | None
    """The share of the validation's held-out rows that were given it."""


class ScoreDrift(Value):
    """The drift of the probabilities from those of held-out rows, or else of the classes given."""

    psi: float
    level: DriftLevel


class Predicted(Value):
    classes: list[ClassShare]
    scores: ScoreDrift | None
    """Null without validation."""


class EstimatedFigure(Value):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


class Estimated(Value):
    """The performance that the probabilities imply. It follows a change in which rows are sent,
    and cannot see a change in how their outcomes arise."""

    accuracy: EstimatedFigure
    roc_auc: EstimatedFigure | None
    """Null if the rows are expected to be all of one class."""
    corrected: bool
    """Whether the probabilities were corrected by held-out rows. Without validation they cannot
    be, and the intervals run from 0 to 1."""


class Distribution(Value):
    """The shares of rows in a feature's bins."""

    feature: str
    bins: list[str]
    training: list[float]
    live: list[float]


class Summary(Value):
    rows: int
    drift: list[Drift]
    """Largest first. A period of a model with over 50 features lists only the leading ones."""
    predicted: Predicted | None
    """Null without rows."""
    estimated: Estimated | None
    """Null without rows, or without probabilities."""
    alerts: list[Notice]
    """Those about features are ordered by how much the model relies on the feature."""
    distributions: list[Distribution] = Field(default=[], exclude_if=lambda found: not found)
    """Of up to 24 features: those that drifted, then those that the model relies on most. Absent
    from a period."""


class Dropped(Value):
    """Rows that were served, but lost to an outage or an overload before they were stored."""

    counts: int
    """Missing from `rows`, `drift`, `predicted` and `estimated`."""
    log: int
    """Missing from the prediction log."""


class Period(Summary):
    """A summary of the rows whose time is from `since` until just before `until`."""

    since: datetime
    until: datetime
    outcomes: int
    """How many logged rows have a true label."""
    metrics: Metrics | None
    """On those rows. Only the whole span's have `curves`."""
    fairness: list[GroupFairness] | None = None
    """Of the logged rows, if they were sent with a `protected` column. The error rates are of
    those that have a true label."""
    dropped: Dropped


class VersionTraffic(Value):
    version: int
    rows: int


class CanarySide(Period):
    version: int
    share: float
    """The share of the alias's requests that it is set to answer."""


class CanaryReport(Value):
    alias: str
    versions: list[CanarySide]
    """The alias's own version and then its canary, each over the whole span."""


class MonitorReport(Period):
    model: str
    version: int
    all_versions: bool
    """True if the figures are of every version together. `version` is then the serving one."""
    by: PeriodLength
    versions: list[VersionTraffic]
    """Every version that served in the span, newest first."""
    canary: CanaryReport | None
    """Null unless `version` has a canary, or is one."""
    periods: list[Period]
    """Oldest first, including those without rows."""
    recent_alerts: list[Notice]
    """Those of the latest period, and of the model's latest rows, that are not among `alerts`. A
    change that began lately may be too small a part of the span to show there."""


class DriftRequest(Input):
    data: Data
    """Labels are not needed, and are ignored. Arrays follow the model's features."""


class DriftReport(Summary):
    model: str
    version: int
    warnings: list[Notice]
