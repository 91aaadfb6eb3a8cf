"""What a job is asked, how it stands, and how it ends."""

from datetime import datetime
from typing import ClassVar, Literal, Self

from app.errors import (
    ClassifydError,
    Conflict,
    Fault,
    Forbidden,
    Invalid,
    NotFound,
    TooLarge,
    Unavailable,
)
from app.notices import Notice
from app.storage.blobs import Blob
from app.values import Value

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED: tuple[State, ...] = ("queued", "running")

# From the specific to the general: a failure is filed under the first that fits.
CATEGORIES: dict[str, type[ClassifydError]] = {
    category.__name__: category
    for category in (Invalid, TooLarge, Forbidden, NotFound, Conflict, Unavailable, ClassifydError)
}


class Order(Value):
    """The arguments of a job. Each kind of task has its subclass."""

    kind: ClassVar[str]
    model: str | None = None
    """The model concerned, by which jobs can be listed."""
    dataset: str | None = None
    """The dataset that the job reads, which cannot be deleted until the job ends."""

    def asked(self) -> str:
        """What a repeated request must have in common with the first."""
        return self.model_dump_json()


class Progress(Value):
    fraction: float = 0
    stage: str | None = None


class Document(Value):
    """A result in JSON."""

    text: str
    created: str | None = None
    """The path, within the API, of what the job created."""


class ErrorCount(Value):
    message: str
    rows: int
    """How many rows have this error."""


class ScoringSummary(Value):
    """How the rows of a scored table fared."""

    rows: int
    errors: int
    """How many rows have an error, and so no prediction."""
    warnings: int
    """How many rows have a warning."""
    commonest_errors: list[ErrorCount]
    """The commonest first."""
    notices: list[Notice] = []
    """Warnings about the file or the request as a whole."""


class File(Value):
    """A result to download."""

    blob: Blob
    media_type: str
    filename: str
    summary: ScoringSummary | None = None


Result = Document | File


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
    state: State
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
    failure: Failure | None
