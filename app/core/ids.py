"""The ids that a client may give its rows, and those that are made for rows without any."""

import re
from decimal import Decimal
from hashlib import shake_128
from os import urandom
from time import time_ns
from typing import Annotated

from pydantic import Field, GetPydanticSchema
from pydantic_core import PydanticOmit
from pydantic_core import core_schema as core

MAX_ID_LENGTH = 256
MADE_ID_COLUMN = "prediction_id"
MADE_ID = re.compile("cfd_([0-9a-f]{32})")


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

# Not Excel's 1.23457E+11, nor a double of over 15 digits: both may have lost digits.
_DECIMAL_ID = re.compile(r"-?(0|[1-9][0-9]*)(\.0+|(\.[0-9]+)?e\+(0[0-9]|1[0-4]))")


def plain_id(row_id: RowId) -> str:
    """A whole number as its digits. pandas writes 7.0 for 7, and R writes 1e+05 for 100000."""
    text = str(row_id)
    if _DECIMAL_ID.fullmatch(text) and (number := Decimal(text)) == int(number):
        return str(int(number))
    return text


def make_ids(count: int, seed: bytes | None = None) -> list[str]:
    """New ids, of 12 hexadecimal digits of the time and 20 random ones.

    Ids in order of time are quicker to index. With a `seed`, the same ids are made each time.
    """
    if seed is None:
        start, random = f"{time_ns() // 1_000_000:012x}", urandom(10 * count)
    else:
        start, random = seed[:6].hex(), shake_128(seed).digest(10 * count)
    return [f"cfd_{start}{digits}" for digits in random.hex(" ", 10).split()]
