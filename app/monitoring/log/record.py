"""What a request hands to the log: its ids, and its rows as they were sent."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from app.classifiers.predictions import Predictions
from app.compute.arrays import Floats
from app.pipeline.schema import Distinct

_OBJECT_BYTES = 80
"""Roughly what a cell or a row takes in memory, besides its text."""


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


RawRows = SentRows | SentColumns


class RequestRecord(Struct, gc=False):
    ids: bytes
    """A compact JSON array, as in the response, so that no Python object is held for an id."""
    rows: int
    cells: RawRows | Floats
    """An array holds every feature of a numeric model, in order."""
    nbytes: int

    @classmethod
    def of(
        cls, ids: bytes, sent: RawRows | None, numbers: Floats, body_bytes: int
    ) -> "RequestRecord":
        """Without `sent`, the request was parsed straight into `numbers`."""
        rows = len(numbers)
        if sent is None:
            return cls(ids, rows, numbers, len(ids) + numbers.nbytes)
        if isinstance(sent, SentColumns):
            text_bytes = body_bytes - sent.key_bytes
            return cls(ids, rows, sent, len(ids) + text_bytes + sent.nbytes)
        return cls(ids, rows, sent, len(ids) + body_bytes + _OBJECT_BYTES * (numbers.size + rows))


class AnsweredRequest(Struct, gc=False):
    """Thousands wait to be written, in no cycle, so the garbage collector need not visit them."""

    time: float
    record: RequestRecord
    predictions: Predictions
