"""The arguments of each kind of job. Servers import this, so it must not import PyArrow."""

from datetime import date, datetime
from operator import not_
from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from app.core.values import Day, Label, Moment
from app.evaluation.schemas import ComparisonRequest, EvaluationRequest
from app.jobs.job import RUN_KIND, JobSpec
from app.monitoring.log.schemas import FileOutcomes
from app.monitoring.schemas import DriftRequest
from app.pipeline.counterfactuals import Changeable
from app.pipeline.reasons import MAX_REASONS
from app.tables.files.options import ReadOptions, ResultFormat
from app.tables.request_data import (
    MAX_DATASETS,
    ExternalData,
    LogSelection,
    OutputTable,
    Query,
    QueryData,
)
from app.training.request import TrainingSpec, lacks_like

MEDIA_TYPES: dict[ResultFormat, str] = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}

NO_ROWS, UNCHANGED_DATA, SUSPECT_DATA = "no_rows", "unchanged_data", "suspect_data"
"""The codes of the refusals that a schedule takes as a step that is skipped or held."""


class FileDataset(ReadOptions):
    location: Annotated[str, Field(max_length=2_000)] | None = None
    """In place of `file`: a file or folder that the service may read, as a path or an s3:// URL."""
    dataset: str | None = None
    """In place of `file`: a dataset whose kept file is to be read again, under these options."""
    connection: str | None = None
    """In place of `file`: a name from `GET /connections`, with `query`."""
    query: Query | None = None
    """One read-only query, whose rows are the table."""
    as_of: Day | None = None
    """The date that `:as_of` stands for in the query or the location."""
    keep_file: bool = False
    """Store the file beside the table, so that it can be read again under other options."""


class FileTraining(ReadOptions, TrainingSpec):
    target: str | None = Field(default=None, validate_default=True)
    """The label column. Required, unless `like` supplies it."""
    keep_dataset: bool = False
    """Store the file as a dataset, so that a later version can `append` to it."""
    log: LogSelection | None = None
    """Train also on this model's logged predictions that have outcomes."""

    @property
    def keeps_file(self) -> bool:
        """A version names either all of its data or none, so a file among other sources stays."""
        return self.keep_dataset or self.append or self.log is not None

    @field_validator("target")
    @classmethod
    def _is_given(cls, target: str | None, info: ValidationInfo) -> str | None:
        if target is None and lacks_like(info):
            raise ValueError("Field required, unless `like` names a version")
        return target


class FileScoring(ReadOptions):
    dataset: str | None = None
    """The id of a stored table, in place of `file`."""
    data: ExternalData | None = Field(default=None, exclude_if=not_)
    """A query or a location, in place of `file`."""
    output: OutputTable | None = Field(default=None, exclude_if=not_)
    """A table to write the scores to. The answer is then their summary."""
    accept_data: bool = Field(default=False, exclude_if=not_)
    """Write the scores although the rows are suspect, because the world did change."""
    keep: Annotated[list[str], Field(fail_fast=True)] | None = None
    """The columns to copy into the result, besides the model's `id_column`. Default: the
    table's ids, which are the identifiers that training found, or else any columns named as ids."""
    keep_ids: bool = Field(default=False, exclude_if=not_)
    """Whether the table's ids are copied although `keep` is given."""
    keep_types: bool = Field(default=False, exclude_if=not_)
    """Whether kept columns stay numbers, dates and booleans in a Parquet result, not text."""
    id_column: str | None = Field(default=None, exclude_if=not_)
    """With the log on, the column of the rows' ids. Default: the model's id or identifier column.
    With none, the service makes ids, and adds them to the result as `prediction_id`."""
    time_column: str | None = Field(default=None, exclude_if=not_)
    """The column that says when each row was true. Default: the model's, if the table has it."""
    time: Moment | None = Field(default=None, exclude_if=not_)
    """The time of the rows that have none of their own. Default: now."""
    format: ResultFormat = "csv"
    """Of the result."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """Two classes: the positive one wins when its probability exceeds this."""
    top: Annotated[int, Field(ge=1)] | Annotated[float, Field(gt=0, le=1)] | None = Field(
        default=None, exclude_if=not_
    )
    """Only the likeliest rows, ranked: a count such as 500, or a share such as 0.1."""
    top_by: str | None = Field(default=None, exclude_if=not_)
    """A column of amounts: rank by probability times amount. Without `top`, all rows are ranked."""
    top_class: Label | None = Field(default=None, exclude_if=lambda label: label is None)
    """The class that `top` ranks by. Default: the positive one."""
    reasons: int | None = Field(default=None, ge=1, le=MAX_REASONS, exclude_if=not_)
    """The most reasons to give each row, as `reason_N`, `contribution_N` and `explanation_N`."""
    changeable: Changeable | None = Field(default=None, exclude_if=not_)
    """Add each row's `counterfactual`, which may change these features."""
    add_version: bool = Field(default=False, exclude_if=not_)
    """Whether each row gets the version that scored it."""

    @field_validator("top_class")
    @classmethod
    def _has_top(cls, label: Label | None, info: ValidationInfo) -> Label | None:
        if label is not None and info.data.get("top", True) is None and not info.data.get("top_by"):
            raise ValueError("It applies only with `top`")
        return label

    @property
    def types_kept(self) -> bool:
        """CSV has no types, so there kept columns stay as they were written."""
        return self.keep_types and self.format == "parquet"


class FileRows(ReadOptions):
    """The rows on which to measure: an uploaded file's, with any stored ones."""

    data: None = None
    """The file takes its place."""
    datasets: list[str] = Field(default=[], max_length=MAX_DATASETS - 1, fail_fast=True)
    """The ids of stored tables whose rows come before the file's."""
    log: LogSelection | None = None
    """This model's logged predictions, which come after the file's rows."""

    @field_validator("datasets")
    @classmethod
    def _are_distinct(cls, ids: list[str]) -> list[str]:
        if len(set(ids)) < len(ids):
            raise ValueError("A dataset is named twice, which would double its rows")
        return ids


class FileEvaluation(FileRows, EvaluationRequest):
    pass


class FileDrift(FileRows, DriftRequest):
    pass


class FileComparison(FileRows, ComparisonRequest):
    pass


class TrainJob(JobSpec):
    """Train a version from the job's input: a training request, or with `form` a table's file."""

    kind = "train"
    model: str
    form: str | None = None
    """A `FileTraining` as JSON, which keeps what was given apart from the defaults."""
    filename: str = Field(default="", exclude_if=not_)
    """The name of the dataset, if the file is to be kept."""
    request: str | None = Field(default=None, exclude_if=not_)
    """A `TrainingRequest` as JSON, in place of the job's input."""
    data: ExternalData | None = Field(default=None, exclude_if=not_)
    """With `form`, in place of the file."""
    is_scheduled: bool = Field(default=False, exclude_if=not_)
    """Unchanged rows are then refused, and a dataset lasts only while a version needs it."""


class ImportJob(JobSpec):
    """Add as a version the exported model that is the job's input."""

    kind = "import"
    model: str


class IngestJob(JobSpec):
    """Store as a dataset the rows of `query` or `location`, the file of `dataset`, or the input."""

    kind = "ingest"
    name: str
    location: str | None = None
    query: QueryData | None = Field(default=None, exclude_if=not_)
    options: ReadOptions
    keep_file: bool = Field(default=False, exclude_if=not_)


class ScoreJob(JobSpec):
    """Predict every row of `dataset`, of the form's `data`, or of the job's input."""

    kind = "score"
    model: str
    version: int
    selector: str | None
    form: FileScoring
    is_scheduled: bool = Field(default=False, exclude_if=not_)
    """Suspect rows are then refused even without an `output`."""
    is_redacted: bool = Field(default=False, exclude_if=not_)
    """Whether reasons and counterfactuals are for a caller with only the role `predict`."""

    def fingerprint(self) -> str:
        """A retry is the same request even if the selector now means another version."""
        return self.model_dump_json(exclude={"version"})


class MeasureJob(JobSpec):
    """A job whose input is its request or, with `form`, a table's file."""

    model: str
    form: str | None = Field(default=None, exclude_if=not_)
    """The request as JSON, with the file's read options."""


class EvaluateJob(MeasureJob):
    """Measure a version on labelled rows."""

    kind = "evaluate"
    version: int
    selector: str | None

    def fingerprint(self) -> str:
        return self.model_dump_json(exclude={"version"})


class DriftJob(EvaluateJob):
    """Summarise rows for a version, as its monitor would."""

    kind = "drift"


class CompareJob(MeasureJob):
    """Compare the versions that the request names."""

    kind = "compare"


class OutcomesJob(JobSpec):
    """Join to the model's log the labels in the form's `data`, or in the job's input."""

    kind = "outcomes"
    model: str
    form: FileOutcomes


class RunJob(JobSpec):
    """One run of the model's schedule. No worker claims it: see `schedule/runs.py`."""

    kind = RUN_KIND
    model: str
    as_of: date
    due_at: datetime | None = None
