"""The ids that a client may give its rows, and those that are made for rows without any."""

from os import urandom
from typing import Annotated

from pydantic import Field, GetPydanticSchema
from pydantic_core import core_schema as core

MAX_ID_LENGTH = 256
MADE_ID_COLUMN = "prediction_id"
MADE_ID_LENGTH = 24
STEM_PREFIX = b"cfd_"
STEM_LENGTH = 20
"""The length of the stem: in `cfd_3f9kq7bxe1d24m58-007`, the part before the hyphen."""
ROWS_PER_STEM = 1000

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

_SYMBOLS = b"0123456789abcdefghjkmnpqrstvwxyz" * 8
"""Crockford's base 32, as a table for every byte."""
_TEMPLATE = b"".join(b',"*-%03d"' % row for row in range(ROWS_PER_STEM))
"""The JSON text of one stem's ids, with `*` in place of the stem."""
_TEMPLATE_BYTES_PER_ID = len(_TEMPLATE) // ROWS_PER_STEM


def make_ids(count: int) -> bytes:
    """A JSON array of new ids: a stem with 80 random bits, a hyphen and three digits.

    Rows that share a stem need only one entry in the index.
    """
    runs = []
    for start in range(0, count, ROWS_PER_STEM):
        stem = STEM_PREFIX + urandom(STEM_LENGTH - len(STEM_PREFIX)).translate(_SYMBOLS)
        runs.append(_TEMPLATE[1 : _TEMPLATE_BYTES_PER_ID * (count - start)].replace(b"*", stem))
    return b"[%b]" % b",".join(runs)
