"""How a dataset is shown: in full, or as a line of a list."""

from datetime import datetime

from app.tables.files.profile import Findings
from app.values import Value


class Identity(Value):
    id: str
    name: str
    """Of the uploaded file, or its location."""
    created_at: datetime


class Dataset(Findings, Identity):
    """A stored table: its columns, and how its file was read."""


class DatasetSummary(Identity):
    """A dataset in brief."""

    rows: int
    n_columns: int
