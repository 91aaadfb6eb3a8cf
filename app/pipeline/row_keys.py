"""Who each row of a request is about, and when: from its own columns, or from the request."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from app.core.errors import Invalid
from app.core.ids import MAX_ID_LENGTH, RowId
from app.core.values import quoted
from app.pipeline import dates
from app.pipeline.cells import clean_text
from app.pipeline.rows import RawRows
from app.pipeline.schema import Schema

EARLIEST, LATEST = dates.microseconds("0001-01-02"), dates.microseconds("9999-12-31")
MAX_TIME_LENGTH = 64
_TIME = "a date or a time in ISO 8601, such as 2026-03-01"
_DIGITS = "a month or a day in digits, such as 202603 or 20260301"


@lru_cache(maxsize=1_024)
def row_time(text: str) -> int:
    """In microseconds since the epoch. Raises ValueError unless it is a date or a time."""
    return min(max(dates.microseconds(text), EARLIEST), LATEST)


def _check_time(text: str) -> str:
    try:
        row_time(text)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not {_TIME}") from None
    return text


_Time = Annotated[str, Field(max_length=MAX_TIME_LENGTH), AfterValidator(_check_time)]
RowTimes = Annotated[list[_Time | None], Field(fail_fast=True)]


def parse_times(texts: Sequence[str | None] | None) -> list[int | None] | None:
    """Of valid `RowTimes`."""
    return None if texts is None else [None if x is None else row_time(x) for x in texts]


def own_ids(schema: Schema, sent: RawRows) -> list[RowId | None] | None:
    """The cells of the model's id column. None if no row has one."""
    if (name := schema.id_column) is None:
        return None
    ids = [_as_id(cell, row, name) for row, cell in enumerate(sent.column(name, schema))]
    return ids if ids.count(None) < len(ids) else None


def own_times(schema: Schema, sent: RawRows) -> list[int | None] | None:
    """The cells of the model's time column, if that is of dates. None if no row has one."""
    if (name := schema.time_column) is None or not schema.has_dated_rows:
        return None
    read, wanted = (_from_digits, _DIGITS) if schema.time_in_digits else (_from_text, _TIME)
    times: list[int | None] = []
    for row, cell in enumerate(sent.column(name, schema)):
        if cell is None or (type(cell) is str and cell in schema.markers):
            times.append(None)
            continue
        try:
            times.append(read(cell))
        except ValueError:
            raise _refusal(row, name, wanted, cell) from None
    return times if times.count(None) < len(times) else None


def _from_text(cell: Any) -> int:
    return row_time(cell if type(cell) is str and len(cell) <= MAX_TIME_LENGTH else "")


def _from_digits(cell: Any) -> int:
    return min(dates.from_digits(float(str(cell)[:MAX_TIME_LENGTH])), LATEST)


def _as_id(cell: Any, row: int, name: str) -> RowId | None:
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    if cell is None or (type(cell) is int and -(2**63) <= cell < 2**64):
        return cell
    if type(cell) not in (str, int, float) or len(text := clean_text(str(cell))) > MAX_ID_LENGTH:
        raise _refusal(row, name, f"a number or a string of up to {MAX_ID_LENGTH} characters", cell)
    return text or None


def _refusal(row: int, name: str, wanted: str, cell: Any) -> Invalid:
    detail = f"Row {row}: {quoted(name)} must be {wanted}, not {quoted(cell)}."
    return Invalid.at(["rows", row, name], "invalid_rows", detail)
