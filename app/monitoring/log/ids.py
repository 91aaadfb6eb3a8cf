"""The ids that a client may give its rows, and those that are made for rows without any."""

import re
from decimal import Decimal
from os import urandom
from typing import Annotated

from pydantic import Field, GetPydanticSchema
from pydantic_core import PydanticOmit
from pydantic_core import core_schema as core

MAX_ID_LENGTH = 256
MADE_ID_COLUMN = "prediction_id"
MADE_ID_LENGTH = 24
STEM_PREFIX = b"cfd_"
STEM_LENGTH = 20
"""The length of the stem: in `cfd_3f9kq7bxe1d24m58-007`, the part before the hyphen."""
ROWS_PER_STEM = 1000


def _omit(*_: object) -> None:
    raise PydanticOmit


_ID = core.union_schema(
    [
        core.str_schema(strict=True, min_length=1, max_length=MAX_ID_LENGTH),
        core.int_schema(strict=True, ge=-(2**63), le=2**64 - 1),
        # JSON's 7.0, which is an integer to JSON Schema too.
        core.chain_schema(
            [core.float_schema(strict=True, gt=-(2**53), lt=2**53), core.int_schema(strict=False)],
            metadata={"pydantic_js_functions": [_omit]},
        ),
    ],
    custom_error_type="invalid_id",
    custom_error_message=f"An id is a string of 1 to {MAX_ID_LENGTH} characters, or an integer",
)
RowId = Annotated[str | int, GetPydanticSchema(lambda *_: _ID)]
"""7, "7" and "7.0" are one id. A URL and a CSV file could not tell them apart."""
RowIds = Annotated[list[RowId], Field(fail_fast=True)]

_INTEGER_ID = re.compile(r"-?(0|[1-9][0-9]*)")
# Not Excel's 1.23457E+11, nor a double of over 15 digits: both may have lost digits.
_DECIMAL_ID = re.compile(_INTEGER_ID.pattern + r"(\.0+|(\.[0-9]+)?e\+(0[0-9]|1[0-4]))")

_SYMBOLS = b"0123456789abcdefghjkmnpqrstvwxyz" * 8
"""Crockford's base 32, as a table for every byte."""
_TEMPLATE = b"".join(b',"*-%03d"' % row for row in range(ROWS_PER_STEM))
"""The JSON text of one stem's ids, with `*` in place of the stem."""
_TEMPLATE_BYTES_PER_ID = len(_TEMPLATE) // ROWS_PER_STEM


def plain_id(text: str) -> str:
    """A whole number as its digits. pandas writes 7.0 for 7, and R writes 1e+05 for 100000."""
    if _DECIMAL_ID.fullmatch(text) and (number := Decimal(text)) == int(number):
        return str(int(number))
    return text


def spellings(text: str) -> list[str]:
    """The texts under which the log may hold a row with this id."""
    plain = plain_id(text)
    if not _INTEGER_ID.fullmatch(plain):
        return [text]
    return [plain, f"{plain}.0"] if text in (plain, f"{plain}.0") else [plain, f"{plain}.0", text]


def make_ids(count: int) -> bytes:
    """A JSON array of new ids: a stem with 80 random bits, a hyphen and three digits.

    Rows that share a stem need only one entry in the index.
    """
    runs = []
    for start in range(0, count, ROWS_PER_STEM):
        stem = STEM_PREFIX + urandom(STEM_LENGTH - len(STEM_PREFIX)).translate(_SYMBOLS)
        runs.append(_TEMPLATE[1 : _TEMPLATE_BYTES_PER_ID * (count - start)].replace(b"*", stem))
    return b"[%b]" % b",".join(runs)
