"""What training has to say about the model that it made."""

from typing import Any, Literal

from app.core.notices import Notice
from app.core.values import Label, Value
from app.evaluation.schemas import GroupFairness, Headline, Metric, Metrics, SegmentResult
from app.evaluation.verdict import Promotion
from app.pipeline.postprocessing import Calibration
from app.pipeline.preprocess import Expand, Preprocess, Select
from app.pipeline.schema import Feature
from app.tables.table import Sources
from app.training.request import Decision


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
    select: Select | None = None
    chosen: bool
    metric: Metric
    score: float | None
    std_error: float | None
    metrics: Headline | None
    """On the folds that chose the winner, and so a little optimistic."""
    error: str | None
    """Why the candidate was not fitted, or was dropped before its last fold."""


class Report(Value):
    algorithm: str
    params: dict[str, Any]
    """With every `auto` resolved."""
    preprocess: Preprocess
    target: str | None
    id_column: str | None = None
    """Who a row is about, as named or as inferred."""
    time_column: str | None = None
    """When a row was true, as named or as inferred."""
    window_days: float | None = None
    sampling: dict[str, float] = {}
    """By class, the share of its rows that the training table held."""
    classes: list[Label]
    positive_class: Label | None
    decision: Decision | None
    """With `optimize` resolved to its threshold."""
    calibration: Calibration | None
    features: list[Feature]
    missing_values: list[str] | None = None
    """The cells that mean "no value", unless they are a level. Null for a version of 0.1.0."""
    metrics: Metrics | None
    segments: list[SegmentResult] | None = None
    """The held-out metrics for each value of the validation's `segments`."""
    protected: list[str] = []
    """The columns that are never features."""
    fairness: list[GroupFairness] | None = None
    """How the held-out rows of each of their groups are treated."""
    selected: list[str] | None = None
    """The features that `select` kept. Null if it left none out."""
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
    request: dict[str, Any] | None = None
    """As asked, with its defaults and without inline rows. Null for a version of 0.1.0."""
    given_params: list[str] = []
    """Those of the request's `params` that were given, and are not mere defaults."""
    data: Sources | None = None
    """The stored data that it was trained on. Null for a version of 0.1.0."""
    parent: int | None = None
    """The version that `like` named."""
    created_by: str | None = None
    """The name or fingerprint of the API key. Null if the service has no keys."""
    earlier_authors: list[str] = []
    """Those who made the version that it was imported from, or whose fit it took before that fit
    had been promoted. None of them can be its second approver."""
    promotion: Promotion | None = None
    """What the request's gate decided."""

    @property
    def authors(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.created_by, *self.earlier_authors])))

    @property
    def is_weighted(self) -> bool:
        return bool(self.sampling) or (self.request or {}).get("weights") is not None

    @property
    def is_no_better_than_baseline(self) -> bool:
        return any(warning.code == "no_better_than_baseline" for warning in self.warnings)
