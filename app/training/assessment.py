"""The requests and answers of `evaluate` and `compare`."""

from typing import Annotated, Literal

from pydantic import Field

from app.notices import Notice
from app.tables.sources import Data
from app.training.metrics import Metrics
from app.training.request import LabelRenames
from app.values import Input, Label, Value


class EvaluationRequest(Input):
    data: Data
    """Arrays without `columns` follow the model's features, with the label last or in `labels`."""
    target: str | None = None
    """The label column. Default: the one that the model was trained on."""
    label_map: LabelRenames = {}
    """Renames labels before they are used, such as {">50K.": ">50K"}."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """In place of the stored decision."""


class Drift(Value):
    feature: str
    psi: float
    """The population stability index against the training rows."""
    level: Literal["stable", "moderate", "large"]
    """Beyond what chance gives so few rows: under 0.1, under 0.25, or more."""


class Evaluation(Value):
    model: str
    version: int
    classes: list[Label]
    metrics: Metrics
    drift: list[Drift]
    """Largest first."""
    warnings: list[Notice]


_Selector = (
    Annotated[int, Field(ge=1, le=2**53)] | Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,63}$")]
)


class ComparisonRequest(Input):
    versions: Annotated[list[_Selector], Field(min_length=2, max_length=2)]
    """The one in use, then its successor: numbers, aliases or `latest`."""
    data: Data | None = None
    """Rows to put to both, with or without labels. Arrays follow the first one's features."""
    target: str | None = None
    label_map: LabelRenames = {}
    """Renames labels before they are used, such as {">50K.": ">50K"}."""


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
    changes: Changes | None
    """Null without `data`, or if a version cannot read it."""
    metrics: list[Metrics | None]
    """One for each version: on `data` if it has labels, or else from the version's validation."""
    warnings: list[Notice]
