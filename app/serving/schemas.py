"""The request and response schemas for prediction."""

from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, ValidationInfo, field_validator

from app.core.ids import RowId, RowIds
from app.core.notices import Notice
from app.core.values import Cell, Input, Label, Value
from app.pipeline.counterfactuals import Changeable
from app.pipeline.reasons import MAX_REASONS
from app.pipeline.row_keys import RowTimes
from app.pipeline.rows import RowFormat
from app.tables.request_data import Row

Extra = Literal[
    "records", "scores", "neighbors", "contributions", "sets", "reasons", "counterfactual"
]


class Outputs(NamedTuple):
    """All that the size of a row's answer, and its work, take from a request."""

    include: frozenset[Extra] = frozenset()
    reasons: int = 0
    changeable: int = 0


NO_OUTPUTS = Outputs()


class ProjectRequest(Input):
    rows: list[Row] = Field(min_length=1)
    """Objects by feature name, or arrays with one value for each feature, in order."""
    columns: Annotated[list[str], Field(min_length=1, fail_fast=True)] | None = None
    """The names of the values in each array, if they are not the features in order."""
    unknown_keys: Literal["refuse", "ignore"] = "refuse"
    missing_keys: Literal["refuse", "impute"] = "refuse"

    @property
    def form(self) -> RowFormat:
        columns = None if self.columns is None else tuple(self.columns)
        return RowFormat(columns, self.unknown_keys == "ignore", self.missing_keys == "impute")


class PredictRequest(ProjectRequest):
    ids: RowIds | None = None
    """One for each row. The response repeats them, and the log keeps each row under its id. A
    row's own cell in the model's `id_column` comes first."""
    times: RowTimes | None = None
    """When each row was true, in ISO 8601. The monitor and the log go by it. A row's own cell in
    the model's `time_column` comes first. Default: now."""
    include: list[Extra] = Field(default_factory=list, fail_fast=True)
    """Optional outputs to add to the response, each with one entry per row."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """Predict the positive class when its probability exceeds this. Overrides the stored
    decision."""
    coverage: float = Field(default=0.9, gt=0, lt=1)
    """The target rate at which `sets` contain the true label."""
    coverage_by: Literal["all", "class"] = "all"
    """Whether that rate holds over all rows, or for the rows of each class."""
    contributions_by: Literal["feature", "word"] = "feature"
    """With `word`, each of `contributions` gains `words`, and lists only what is not zero."""
    reasons: int = Field(default=4, ge=1, le=MAX_REASONS)
    """The most `reasons` that a row gets."""
    changeable: Changeable | None = Field(default=None, validate_default=True)
    """The features that a `counterfactual` may change."""

    @field_validator("changeable")
    @classmethod
    def _is_given(cls, names: list[str] | None, info: ValidationInfo) -> list[str] | None:
        if names is None and "counterfactual" in info.data.get("include", ()):
            raise ValueError("A `counterfactual` needs the names of the features that may change")
        return names

    @cached_property
    def outputs(self) -> Outputs:
        changeable = len(self.changeable or ()) if "counterfactual" in self.include else 0
        return Outputs(frozenset(self.include), self.reasons, changeable)


class Record(Value):
    prediction: Label
    probabilities: dict[str, float] | None


class Neighbor(Value):
    row: int
    """The row's index in the training table, from 0."""
    id: Cell = None
    """The row's value in the training table's identifier column. Absent if it has none."""
    label: Label
    distance: float


class Contribution(Value):
    """`base` and `values` add up to the score of `class` minus the score of `against`."""

    label: Label = Field(alias="class")
    against: Label
    base: float
    values: dict[str, float]
    words: dict[str, dict[str, float]] | None = None
    """With `"contributions_by": "word"`: each text's value, split over the words that it holds.
    The largest in size comes first."""


class Reason(Value):
    """A feature that counts towards the positive class, or without one the predicted class."""

    feature: str
    """Or its `group`."""
    value: Cell
    """As it was sent. Of a group, that of the feature which counts most. Null for a vector."""
    contribution: float
    """How much more it adds to the score than in an average training row. Always positive."""
    text: str


class Counterfactual(Value):
    """The row with these `changes` gets this `prediction`."""

    changes: dict[str, Cell]
    prediction: Label
    probability: float | None
    """Of the positive class, or without one of `prediction`. Null if the model gives none."""


class _Response(Value):
    model: str
    version: int
    warnings: list[Notice]
    """At most one warning for each code and feature, and at most 50 in all."""
    warning_count: int


class ProjectResponse(_Response):
    coordinates: list[list[float]]


class PredictResponse(_Response):
    classes: list[Label]
    predictions: list[Label]
    probabilities: list[list[float]] | None
    """One column for each of `classes`. Null if the model gives no probabilities."""
    ids: list[RowId] | None = None
    """The rows' own, those of the request or, with the log on, ones made by the service."""
    id_column: str | None = None
    """The model's id column, if `ids` came from it."""
    records: list[Record] | None = None
    scores: list[list[float]] | None = None
    neighbors: list[list[Neighbor]] | None = None
    contributions: list[Contribution] | None = None
    sets: list[list[Label]] | None = None
    reasons: list[list[Reason]] | None = None
    """The largest first."""
    counterfactual: list[Counterfactual | None] | None = None
    """Null for a row for which no change was found."""
