"""What training has to say about the model that it made."""

from typing import Any, Literal

from app.evaluation.schemas import Headline, Metric, Metrics
from app.notices import Notice
from app.pipeline.postprocessing import Calibration
from app.pipeline.preprocess import Expand, Preprocess
from app.pipeline.schema import Feature
from app.training.request import Decision
from app.values import Label, Value


class Tuning(Value):
    """The curve from which a setting was chosen."""

    setting: str
    metric: Metric
    method: Literal["leave_one_out", "folds"]
    values: list[int] | list[float]
    scores: list[float | None]
    chosen: int | float


class Entry(Value):
    """One candidate of `auto` or `search`."""

    algorithm: str
    params: dict[str, Any]
    expand: Expand | None
    chosen: bool
    metric: Metric
    score: float | None
    std_error: float | None
    metrics: Headline | None
    """On the folds that chose the winner, and so a little optimistic."""
    error: str | None
    """Why the candidate was not fitted."""


class Report(Value):
    algorithm: str
    params: dict[str, Any]
    """With every `auto` resolved."""
    preprocess: Preprocess
    target: str | None
    classes: list[Label]
    positive_class: Label | None
    decision: Decision | None
    """With `optimize` resolved to its threshold."""
    calibration: Calibration | None
    features: list[Feature]
    missing_values: list[str] | None = None
    """The cells that mean "no value", unless they are a level. Null for a version of 0.1.0."""
    metrics: Metrics | None
    tuning: Tuning | None
    leaderboard: list[Entry] | None
    """The chosen one, and then the others, best first."""
    warnings: list[Notice]
    rows: int
    """The labelled rows that it was trained on."""
    checksum: str
    """Of the training table."""
    description: str | None
    tags: dict[str, str] | list[str]
