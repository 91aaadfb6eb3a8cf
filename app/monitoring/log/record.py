"""What a request hands to the log: its ids, and its rows as they were sent."""

from binascii import hexlify
from collections.abc import Mapping, Sequence
from ssl import RAND_bytes
from typing import Annotated, Any

import numpy as np
from msgspec import Struct
from pydantic import Field, GetPydanticSchema
from pydantic_core import core_schema as core

from app.classifiers.arrays import Floats
from app.classifiers.predictions import Predictions
from app.pipeline.schema import Distinct

MAX_ID_LENGTH = 256
MADE_ID_COLUMN = "prediction_id"
MADE_ID_LENGTH = 24
MADE_ID_GAP = b'","'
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


class MadeIds(bytes):
    """Random ids of hexadecimal digits, joined by `MADE_ID_GAP`. They go into a response and into
    the log with no Python object for each."""

    __slots__ = ()

    @classmethod
    def draw(cls, count: int) -> "MadeIds":
        """OpenSSL's generator is as secure as the kernel's, and much quicker."""
        size = MADE_ID_LENGTH // 2
        return cls(hexlify(RAND_bytes(count * size), b" ", size).replace(b" ", MADE_ID_GAP))

    def as_json(self) -> bytes:
        return b'["%b"]' % self

    def as_list(self) -> list[str]:
        return self.decode().split(MADE_ID_GAP.decode())


class SentRows(Struct, gc=False):
    """Valid rows, as the request had them."""

    rows: Sequence[Any]
    columns: Sequence[str] | None
    """The names of the values in each array, if they are not the features in order."""


SentColumn = Floats | Distinct | Sequence[Any]


class SentColumns(Struct):
    """Many valid rows, by column, with no Python object for a number or a repeated cell."""

    columns: Mapping[str, SentColumn]
    key_bytes: int
    """How much of the body was surely keys, and not cells."""

    @property
    def nbytes(self) -> int:
        """Besides the cells' text."""
        columns = self.columns.values()
        objects = (
            c.cells if type(c) is Distinct else c for c in columns if type(c) is not np.ndarray
        )
        return 8 * sum(map(len, columns)) + _OBJECT_BYTES * sum(map(len, objects))


Sent = SentRows | SentColumns


class RequestRecord(Struct, gc=False):
    ids: list[RowId] | MadeIds
    rows: int
    cells: Sent | Floats
    """An array holds every feature of a numeric model, in order."""
    nbytes: int

    @classmethod
    def of(
        cls, ids: list[RowId] | MadeIds, sent: Sent | None, numbers: Floats, body_bytes: int
    ) -> "RequestRecord":
        """Without `sent`, the request was parsed straight into `numbers`."""
        rows = len(numbers)
        if sent is None:
            return cls(ids, rows, numbers, numbers.nbytes + _OBJECT_BYTES * rows)
        if isinstance(sent, SentColumns):
            text_bytes = body_bytes - sent.key_bytes
            return cls(ids, rows, sent, text_bytes + sent.nbytes + _OBJECT_BYTES * rows)
        return cls(ids, rows, sent, body_bytes + _OBJECT_BYTES * (numbers.size + 2 * rows))


class AnsweredRequest(Struct, gc=False):
    """Thousands wait to be written, in no cycle, so the garbage collector need not visit them."""

    time: float
    record: RequestRecord
    predictions: Predictions
