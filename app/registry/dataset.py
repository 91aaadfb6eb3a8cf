"""The API's views of a dataset: in full, and as a list item."""

from datetime import datetime

from app.tables.files.profile import Findings
from app.values import Value


class Identity(Value):
    id: str
    name: str
    """The uploaded file's name, or the location that was read."""
    created_at: datetime


class Dataset(Findings, Identity):
    """A stored table: its columns, and how its file was read."""


class DatasetSummary(Identity):
    """A dataset in brief."""

    rows: int
    n_columns: int
