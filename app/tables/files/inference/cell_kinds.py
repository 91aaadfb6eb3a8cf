"""The ways in which a single cell could be read. Which way holds is decided by its column."""

from enum import IntFlag, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.tables.casts import NO_NUMBER
from app.tables.files.inference import date_parsing, numbers


class CellKind(IntFlag):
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


CellKinds = NDArray[np.uint16]

_INTEGER = r"^-?(?:0|[1-9]\d{0,17}|[1-8]\d{18}|9[01]\d{17}|92[01]\d{16})$"
_DECIMAL = r"^-?\d*\.\d+(?:[eE][-+]?\d+)?$"
_ANY_NUMBER = f"{numbers.pattern('.')}|{numbers.pattern(',')}"
_PLAIN_INTEGER = CellKind.NUMBER | CellKind.PLAIN | CellKind.INTEGER


def classify_cells(cells: pa.Array, date_format: str | None) -> CellKinds:
    """Classify cleaned cells. Plain numbers, the bulk of large files, take a fast path."""
    present = np.asarray(cells.is_valid())
    if pa.types.is_timestamp(cells.type):
        return _flag(present, CellKind.DATE)
    if not pa.types.is_string(cells.type):
        is_integer = pa.types.is_integer(cells.type)
        return _flag(present, _PLAIN_INTEGER if is_integer else CellKind.NUMBER | CellKind.PLAIN)
    cell_kinds = _classify_plain(cells)
    if (rest := present & (cell_kinds == 0)).any():
        cell_kinds[rest] = _classify_others(_where(rest, cells), date_format)
    return cell_kinds


def _classify_plain(texts: pa.Array) -> CellKinds:
    """Regular expressions are slow, so cells are first filtered by the position of their point."""
    point = np.asarray(pc.find_substring(texts, ".").fill_null(-1))
    decimals = np.asarray(pc.binary_length(texts).fill_null(0)) - point - 1
    is_decimal = _among(point >= 0, texts, _DECIMAL)
    like_thousands = _among(is_decimal & (decimals == 3), texts, numbers.LIKE_THOUSANDS)
    return (
        _flag(_among(point < 0, texts, _INTEGER), _PLAIN_INTEGER)
        | _flag(is_decimal, CellKind.POINT | CellKind.PLAIN)
        | _flag(like_thousands, CellKind.COMMA | CellKind.TWO_WAYS)
    )


def _classify_others(texts: pa.Array, date_format: str | None) -> CellKinds:
    """One pass finds the texts that could be a number or a date, which few words could."""
    like_date = r"\d" if date_format else date_parsing.MAYBE_DATE
    cell_kinds = np.zeros(len(texts), np.uint16)
    if (maybe := _matches(texts, f"{_ANY_NUMBER}|{like_date}")).any():
        is_iso = np.asarray(date_parsing.read_iso(_where(maybe, texts)).is_valid())
        cell_kinds[maybe] = _flag(is_iso, CellKind.DATE)
        maybe = maybe & (cell_kinds == 0)
        cell_kinds[maybe] = _classify_numbers(_where(maybe, texts))
        if (maybe := _among(maybe & (cell_kinds == 0), texts, r"\d")).any():
            cell_kinds[maybe] = _classify_dates(_where(maybe, texts), date_format)
    cell_kinds |= _flag(np.asarray(pc.is_in(texts, pa.array(NO_NUMBER))), CellKind.PLACEHOLDER)
    return cell_kinds | _flag(cell_kinds == 0, CellKind.WORD)


def _classify_numbers(texts: pa.Array) -> CellKinds:
    point = _matches(texts, numbers.pattern("."))
    comma = _matches(texts, numbers.pattern(","))
    if not (point | comma).any():
        return np.zeros(len(texts), np.uint16)
    comma &= ~(point & _matches(texts, r"^[-(]?[$£¥₹].*,"))  # nobody means 40 dollars by $40,000
    return (
        _flag(point, CellKind.POINT)
        | _flag(comma, CellKind.COMMA)
        | _flag(point & comma & _matches(texts, r"\d[.,]"), CellKind.TWO_WAYS)
        | _flag((point | comma) & _matches(texts, numbers.any_of(numbers.UNITS)), CellKind.UNIT)
        | _flag(_matches(texts, r"^0\d+$"), CellKind.PADDED)
        | _flag(_matches(texts, r"^[1-9]\d{18,}$"), CellKind.LONG)
    )


def _classify_dates(texts: pa.Array, date_format: str | None) -> CellKinds:
    by_day = date_parsing.read_dates(texts, "day_first", date_format)
    by_month = date_parsing.read_dates(texts, "month_first", date_format)
    cell_kinds = (
        _flag(np.asarray(by_day.is_valid()), CellKind.DAY_FIRST)
        | _flag(np.asarray(by_month.is_valid()), CellKind.MONTH_FIRST)
        | _flag(np.asarray(pc.not_equal(by_day, by_month).fill_null(False)), CellKind.TWO_WAYS)
    )
    cell_kinds |= _flag((cell_kinds > 0) & _matches(texts, date_parsing.MONTH), CellKind.MONTH)
    return cell_kinds | _flag(
        (cell_kinds > 0) & _matches(texts, date_parsing.SHORT_YEAR), CellKind.SHORT_YEAR
    )


def _matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def _among(candidates: NDArray[np.bool_], texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    found = candidates.copy()
    if candidates.any():
        found[candidates] = _matches(_where(candidates, texts), pattern)
    return found


def _where(kept: NDArray[np.bool_], texts: pa.Array) -> pa.Array:
    return texts if kept.all() else texts.filter(pa.array(kept))


def _flag(where: NDArray[np.bool_], cell_kind: CellKind) -> CellKinds:
    return where * np.uint16(cell_kind)
