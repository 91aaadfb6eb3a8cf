"""The requests and responses of the prediction log's routes."""

from collections.abc import Sequence
from datetime import datetime
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from app.compute.arithmetic import omitted_if_null
from app.core.errors import Invalid
from app.core.ids import MADE_ID_COLUMN, RowId, RowIds
from app.core.notices import Notice
from app.core.values import Cell, Input, Label, Value, listed
from app.evaluation.schemas import LabelRenames
from app.pipeline.row_keys import RowTimes
from app.pipeline.schema import Schema
from app.tables.files.options import ReadOptions
from app.tables.request_data import ExternalData

Match = Literal["unique", "latest"]


class Replay(Value):
    """What a logged row's version answers to it now, under the logged threshold."""

    prediction: Label
    probabilities: list[float] | None
    matches: bool
    """Whether that is the logged answer."""


class LoggedPrediction(Value):
    """A row that was served, its answer, and its true label if that has come."""

    id: RowId
    time: datetime
    """When the row was true: its own time, or else `served_at`."""
    served_at: datetime
    actor: str | None
    """The key that asked."""
    job: str | None
    """The job that scored it, if it came in a file."""
    version: int
    row: dict[str, Any]
    """The cells as they were sent, by column."""
    classes: list[Label]
    prediction: Label
    probabilities: list[float] | None
    """One for each of `classes`. Null if the version gives none."""
    threshold: float | None
    """The one that was applied. Null if the class was chosen without one."""
    outcome: Label | None
    superseded: bool
    """Whether the same id and time were scored again, so that this row no longer counts."""
    replay: Replay | None = omitted_if_null()
    """Only with `?replay=true`, and only while the version exists."""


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
    times: RowTimes | None = None
    """The time of the row that each label is about, in ISO 8601."""
    match: Match = "unique"
    """A label that fits several rows is left out or, with `latest`, given to the newest."""
    label_map: LabelRenames = {}
    """Renames labels before they are matched to the model's classes."""

    @model_validator(mode="after")
    def _pair_up(self) -> Self:
        for name, given in ("labels", self.labels), ("times", self.times):
            if given is not None and len(given) != len(self.ids):
                raise ValueError(f"there are {len(self.ids):,} `ids` but {len(given):,} `{name}`")
        return self


class FileOutcomes(ReadOptions):
    data: ExternalData | None = Field(default=None, exclude_if=not_)
    """A query or a location, in place of `file`."""
    id_column: str | None = None
    """The column of ids. Default: `prediction_id`, the model's id or identifier column, or `id`."""
    time_column: str | None = None
    """The column of the rows' times. Default: the model's, if the file has it."""
    match: Match = "unique"
    """A label that fits several rows is left out or, with `latest`, given to the newest."""
    target: str | None = None
    """The column of true labels. Default: the model's target."""
    label_map: LabelRenames = {}
    """Renames labels before they are matched to the model's classes, as a JSON object."""

    def columns(self, names: Sequence[str], schema: Schema) -> dict[str, str]:
        """The `id_column` and the `target`, given or found, of a table with these columns."""
        identifiers = [f.name for f in schema.features if f.unused_because == "identifier"]
        usual = {
            "id_column": [MADE_ID_COLUMN, schema.id_column, *identifiers, "id"],
            "target": [schema.target],
        }
        present, found = {name.casefold() for name in names}, {}
        for field, choices in usual.items():
            known = (name for name in choices if name and name.casefold() in present)
            if (name := getattr(self, field) or next(known, None)) is None:
                detail = f"Name the file's `{field}`. Its columns are {listed(names)}."
                raise Invalid.at([field], "missing_column", detail)
            found[field] = name
        return found


class OutcomesReceipt(Value):
    """What became of each id that was sent."""

    matched: int
    unmatched: int
    """Labels that fit no logged row."""
    ambiguous: int = 0
    """Labels that fit several rows, and so were given to none."""
    skipped: int
    """Entries with no id or no label, or with a class that the row's version does not have."""
    changed: int
    """Logged rows whose outcome is new or different."""
    unmatched_ids: list[RowId]
    """The first few."""
    warnings: list[Notice]
