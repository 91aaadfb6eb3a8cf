"""What a request says beside the file that it uploads."""

from operator import not_
from typing import Annotated

from pydantic import Field

from app.tables.files.options import ReadOptions, ResultFormat
from app.training.request import TrainingSpec

MEDIA_TYPES: dict[ResultFormat, str] = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}


class FileDataset(ReadOptions):
    location: Annotated[str, Field(max_length=2_000)] | None = None
    """In place of `file`: a file or folder that the service may read, as a path or an s3:// URL."""


class FileTraining(ReadOptions, TrainingSpec):
    target: str
    """The label column."""


class FileScoring(ReadOptions):
    dataset: str | None = None
    """The id of a stored table, in place of `file`."""
    keep: Annotated[list[str], Field(fail_fast=True)] | None = None
    """The columns to copy into the result. Default: those that training found to be identifiers."""
    keep_types: bool = Field(default=False, exclude_if=not_)
    """Whether kept columns stay numbers, dates and booleans in a Parquet result, not text."""
    format: ResultFormat = "csv"
    """Of the result."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """Two classes: the positive one wins when its probability exceeds this."""

    @property
    def types_kept(self) -> bool:
        """CSV has no types, so there kept columns stay as they were written."""
        return self.keep_types and self.format == "parquet"
