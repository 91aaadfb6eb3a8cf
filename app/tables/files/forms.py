"""The ways in which a single cell could be read. Which way holds is decided by its column."""

from enum import IntFlag, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.tables.cells import NO_NUMBER
from app.tables.files import datelines, numerals


class Form(IntFlag):
    """A missing cell has no flag."""

    WORD = auto()
    """Neither a number nor a date."""
    PLACEHOLDER = auto()
    """Missing among numbers or dates, but a category among words, like None."""
    POINT = auto()
    """A number, if the decimal mark is a point."""
    COMMA = auto()
    DAY_FIRST = auto()
    """A date, if days come before months."""
    MONTH_FIRST = auto()
    TWO_WAYS = auto()
    """Both readings are possible, and they differ: 1,234 or 03/04/2025."""
    PLAIN = auto()
    """A number that needs no rewriting."""
    INTEGER = auto()
    PADDED = auto()
    """Digits with a zero in front, like 007."""
    LONG = auto()
    """Too many digits for 64 bits."""
    UNIT = auto()
    SHORT_YEAR = auto()
    MONTH = auto()
    """A date with no day, like 2024-03."""

    NUMBER = POINT | COMMA
    DATE = DAY_FIRST | MONTH_FIRST


Forms = NDArray[np.uint16]

_INTEGER = r"^-?(?:0|[1-9]\d{0,17}|[1-8]\d{18}|9[01]\d{17}|92[01]\d{16})$"
_DECIMAL = r"^-?\d*\.\d+(?:[eE][-+]?\d+)?$"
_PLAIN_INTEGER = Form.NUMBER | Form.PLAIN | Form.INTEGER


def forms_of(cells: pa.Array, date_format: str | None) -> Forms:
    """The forms of cleaned cells. Plain numbers, the bulk of large files, are told first."""
    present = np.asarray(cells.is_valid())
    if not pa.types.is_string(cells.type):
        is_integer = pa.types.is_integer(cells.type)
        return _flag(present, _PLAIN_INTEGER if is_integer else Form.NUMBER | Form.PLAIN)
    forms = _plain_forms(cells)
    if (rest := present & (forms == 0)).any():
        encoded = cells.filter(pa.array(rest)).dictionary_encode()
        forms[rest] = _rarer_forms(encoded.dictionary, date_format)[encoded.indices.to_numpy()]
    return forms


def _plain_forms(texts: pa.Array) -> Forms:
    """A pattern is slow, so each sees only the cells whose point is where it needs it."""
    point = np.asarray(pc.find_substring(texts, ".").fill_null(-1))
    decimals = np.asarray(pc.binary_length(texts).fill_null(0)) - point - 1
    is_decimal = _among(point >= 0, texts, _DECIMAL)
    like_thousands = _among(is_decimal & (decimals == 3), texts, numerals.LIKE_THOUSANDS)
    return (
        _flag(_among(point < 0, texts, _INTEGER), _PLAIN_INTEGER)
        | _flag(is_decimal, Form.POINT | Form.PLAIN)
        | _flag(like_thousands, Form.COMMA | Form.TWO_WAYS)
    )


def _rarer_forms(texts: pa.Array, date_format: str | None) -> Forms:
    forms = _number_forms(texts)
    maybe_date = (forms == 0) & _matches(texts, r"\d")
    if date_format is None:
        maybe_date &= _matches(texts, datelines.MAYBE_DATE)
    if maybe_date.any():
        forms[maybe_date] = _date_forms(texts.filter(pa.array(maybe_date)), date_format)
    forms |= _flag(np.asarray(pc.is_in(texts, pa.array(NO_NUMBER))), Form.PLACEHOLDER)
    return forms | _flag(forms == 0, Form.WORD)


def _number_forms(texts: pa.Array) -> Forms:
    point = _matches(texts, numerals.pattern("."))
    comma = _matches(texts, numerals.pattern(","))
    if not (point | comma).any():
        return np.zeros(len(texts), np.uint16)
    comma &= ~(point & _matches(texts, r"^[-(]?[$£¥₹].*,"))  # nobody means 40 dollars by $40,000
    return (
        _flag(point, Form.POINT)
        | _flag(comma, Form.COMMA)
        | _flag(point & comma & _matches(texts, r"\d[.,]"), Form.TWO_WAYS)
        | _flag((point | comma) & _matches(texts, numerals.any_of(numerals.UNITS)), Form.UNIT)
        | _flag(_matches(texts, r"^0\d+$"), Form.PADDED)
        | _flag(_matches(texts, r"^[1-9]\d{18,}$"), Form.LONG)
    )


def _date_forms(texts: pa.Array, date_format: str | None) -> Forms:
    by_day = datelines.read_dates(texts, "day_first", date_format)
    by_month = datelines.read_dates(texts, "month_first", date_format)
    forms = (
        _flag(np.asarray(by_day.is_valid()), Form.DAY_FIRST)
        | _flag(np.asarray(by_month.is_valid()), Form.MONTH_FIRST)
        | _flag(np.asarray(pc.not_equal(by_day, by_month).fill_null(False)), Form.TWO_WAYS)
    )
    forms |= _flag((forms > 0) & _matches(texts, datelines.MONTH), Form.MONTH)
    return forms | _flag((forms > 0) & _matches(texts, datelines.SHORT_YEAR), Form.SHORT_YEAR)


def _matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def _among(candidates: NDArray[np.bool_], texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    found = candidates.copy()
    found[candidates] = _matches(texts.filter(pa.array(candidates)), pattern)
    return found


def _flag(where: NDArray[np.bool_], form: Form) -> Forms:
    return where * np.uint16(form)
