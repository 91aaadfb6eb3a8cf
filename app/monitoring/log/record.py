"""What a request hands to the log: its ids, and its rows as they were sent."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field, GetPydanticSchema
from pydantic_core import core_schema as core

from app.classifiers.arrays import Floats
from app.classifiers.predictions import Predictions

MAX_ID_LENGTH = 256
MADE_ID_COLUMN = "prediction_id"
_MADE_ID_BYTES = 12
_OBJECT_BYTES = 80
"""Roughly what a cell or an id takes in memory, besides its text."""

_ID = core.union_schema(
    [
        core.str_schema(strict=True, min_length=1, max_length=MAX_ID_LENGTH),
        core.int_schema(strict=True, ge=-(2**63), le=2**64 - 1),
    ],
    custom_error_type="invalid_id",
    custom_error_message=f"An id is a string of 1 to {MAX_ID_LENGTH} characters, or an integer",
)
RowId = Annotated[str | int, GetPydanticSchema(lambda *_: _ID)]
"""Ids are compared as text, so 7 and "7" are one id. A URL and a CSV file could not tell them."""
RowIds = Annotated[list[RowId], Field(fail_fast=True)]


class SentRows(NamedTuple):
    """Valid rows, as the request had them."""

    rows: Sequence[Any]
    columns: Sequence[str] | None
    """The names of the values in each array, if they are not the features in order."""


class RequestRecord(NamedTuple):
    ids: Sequence[RowId]
    cells: SentRows | Floats
    """An array holds every feature of a numeric model, in order."""
    nbytes: int

    @classmethod
    def of(
        cls, ids: Sequence[RowId], sent: SentRows | None, numbers: Floats, body_bytes: int
    ) -> "RequestRecord":
        """Without `sent`, the request was parsed straight into `numbers`."""
        if sent is None:
            return cls(ids, numbers, numbers.nbytes + _OBJECT_BYTES * len(ids))
        return cls(ids, sent, body_bytes + _OBJECT_BYTES * (numbers.size + 2 * len(ids)))


class AnsweredRequest(NamedTuple):
    time: float
    record: RequestRecord
    predictions: Predictions


def make_ids(count: int) -> list[str]:
    """Random ids of 24 hexadecimal digits."""
    return os.urandom(count * _MADE_ID_BYTES).hex(" ", _MADE_ID_BYTES).split()
