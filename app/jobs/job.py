"""A job's arguments, status and result."""

from collections.abc import Sequence
from datetime import datetime
from operator import not_
from typing import ClassVar, Literal, Self

from pydantic import Field

from app.core.errors import (
    ClassifydError,
    Conflict,
    Fault,
    Forbidden,
    Invalid,
    NotFound,
    TooLarge,
    Unavailable,
)
from app.core.notices import Notice
from app.core.values import Value
from app.storage.blobs import Blob

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED: tuple[JobState, ...] = ("queued", "running")
SCORING_KIND = "score"
"""The one kind of job whose result has a `summary`, and may be a `FileResult`."""
RUN_KIND = "run"
"""A schedule's run, which only queues other jobs, and which no worker claims."""
MEASURING_KINDS = ("evaluate", "drift", "compare")
"""The jobs that store nothing, so that no backup needs their input once they have ended."""

# The keys are stored in job rows, so they must not change when a class is renamed.
# An error gets the first category that fits it, so the base class comes last.
CATEGORIES: dict[str, type[ClassifydError]] = {
    "Invalid": Invalid,
    "TooLarge": TooLarge,
    "Forbidden": Forbidden,
    "NotFound": NotFound,
    "Conflict": Conflict,
    "Unavailable": Unavailable,
    "ClassifydError": ClassifydError,
}


class JobSpec(Value):
    """The arguments of a job. Each kind of task has its subclass."""

    kind: ClassVar[str]
    model: str | None = None
    """The model concerned, by which jobs can be listed."""
    dataset: str | None = None
    """The dataset that the job reads, which cannot be deleted until the job ends."""
    more_datasets: list[str] = Field(default=[], exclude_if=lambda ids: not ids)
    """The others that it reads, which are protected alike."""
    notices: list[Notice] = Field(default=[], exclude_if=lambda notices: not notices)
    """The query parameters that release 0.2.0 ignored. It is here so that its jobs still open."""
    roles: str | None = Field(default=None, exclude_if=lambda roles: roles is None)
    """Its submitter's, unless they may use all data. They bound the data that it may read."""
    needs_approval: bool = Field(default=False, exclude_if=lambda is_needed: not is_needed)
    """Its server asks for a second approver. That binds a worker which lacks the setting too."""
    trace: dict[str, str] = Field(default={}, exclude_if=lambda headers: not headers)
    """The trace of the request that submitted the job. The queue adds it."""

    def reading(self, datasets: Sequence[str]) -> Self:
        """A copy that protects these datasets."""
        first = datasets[0] if datasets else None
        return self.model_copy(update={"dataset": first, "more_datasets": list(datasets[1:])})

    def fingerprint(self) -> str:
        """The text that must be equal in two requests that share an idempotency key."""
        return self.model_dump_json()


class Progress(Value):
    fraction: float = 0
    stage: str | None = None


class ErrorCount(Value):
    message: str
    rows: int
    """How many rows have this error."""


class WrittenScores(Value):
    """What was written to a database."""

    connection: str
    table: str
    key: list[str]
    """The columns by which a row replaced an earlier one."""
    rows: int
    replaced: int
    """How many earlier rows were deleted for them."""


class ScoringSummary(Value):
    """Counts of the rows in a scored table, and of their errors and warnings."""

    rows: int
    errors: int
    """How many rows have an error, and so no prediction."""
    warnings: int
    """How many rows have a warning."""
    commonest_errors: list[ErrorCount]
    """The commonest first."""
    notices: list[Notice] = []
    """Warnings about the file or the request as a whole."""
    checks: list[Notice] = []
    """What is suspect about the rows, by the check that a gate makes. They were scored anyway."""
    output: WrittenScores | None = Field(default=None, exclude_if=not_)


class JsonResult(Value):
    """A result in JSON."""

    text: str
    created: str | None = None
    """The path, within the API, of what the job created."""
    summary: ScoringSummary | None = Field(default=None, exclude_if=not_)


class ResultPreview(Value):
    """The first rows of a result, as text."""

    columns: list[str]
    hidden_columns: int
    rows: list[list[str | None]]


class FileResult(Value):
    """A result to download."""

    blob: Blob
    media_type: str
    filename: str
    summary: ScoringSummary | None = None
    preview: ResultPreview | None = None


JobResult = JsonResult | FileResult


class Failure(Value):
    """An error in a form that can be stored, and raised again by another process."""

    category: str
    code: str
    detail: str
    errors: list[Fault]

    @classmethod
    def of(cls, error: ClassifydError) -> Self:
        category = next(name for name, base in CATEGORIES.items() if isinstance(error, base))
        return cls(category=category, code=error.code, detail=error.detail, errors=error.errors)

    def as_error(self) -> ClassifydError:
        return CATEGORIES[self.category](self.code, self.detail, self.errors)


class JobStatus(Value):
    id: str
    kind: str
    model: str | None
    filename: str | None
    """The file or location that the job reads."""
    state: JobState
    progress: float
    """From 0 to 1."""
    stage: str | None
    """What the job is doing now."""
    attempt: int
    """How many times the job has been started."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.state not in UNFINISHED


class Job(JobStatus):
    actor: str | None
    failure: Failure | None
    summary: ScoringSummary | None
