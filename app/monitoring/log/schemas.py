"""The requests and responses of the prediction log's routes."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from app.core.ids import RowId, RowIds
from app.core.notices import Notice
from app.core.values import Cell, Input, Label, Value
from app.evaluation.schemas import LabelRenames
from app.tables.files.options import ReadOptions


class LoggedPrediction(Value):
    """A row that was served, its answer, and its true label if that has come."""

    id: RowId
    time: datetime
    version: int
    row: dict[str, Any]
    """The cells as they were sent, by column."""
    classes: list[Label]
    prediction: Label
    probabilities: list[float] | None
    """One for each of `classes`. Null if the version gives none."""
    outcome: Label | None


class Erasure(Value):
    id: str
    erased: int
    """How many stored rows had the id. Rows that a replica had yet to store are erased too."""
    deleted_jobs: list[str]
    """The scoring jobs that were deleted, because their results held one of those rows."""
    trained_versions: list[int]
    """The versions that were trained on the log, which may still hold the row."""


class OutcomesRequest(Input):
    ids: Annotated[RowIds, Field(min_length=1)]
    labels: Annotated[list[Cell], Field(fail_fast=True)]
    """The true label for each id. Null is skipped."""
    label_map: LabelRenames = {}
    """Renames labels before they are matched to the model's classes."""

    @model_validator(mode="after")
    def _pair_up(self) -> Self:
        if len(self.ids) != len(self.labels):
            raise ValueError(f"there are {len(self.ids):,} `ids` but {len(self.labels):,} `labels`")
        return self


class FileOutcomes(ReadOptions):
    id_column: str | None = None
    """The column of ids. Default: `prediction_id`, the model's identifier column, or `id`."""
    target: str | None = None
    """The column of true labels. Default: the model's target."""
    label_map: LabelRenames = {}
    """Renames labels before they are matched to the model's classes, as a JSON object."""


class OutcomesReceipt(Value):
    """What became of each id that was sent."""

    matched: int
    unmatched: int
    """Ids that no logged row has."""
    skipped: int
    """Entries with no id or no label, or with a class that the row's version does not have."""
    changed: int
    """Logged rows whose outcome is new or different."""
    unmatched_ids: list[RowId]
    """The first few."""
    warnings: list[Notice]
