"""Columns that name a row and say nothing about it."""

import re
from collections.abc import Collection, Sequence

from app.tables.table import Column, Table

MIN_ROWS = 20
NEARLY_ALL = 0.95

_KEYS = {"id", "uid", "uuid", "guid", "rowid", "userid", "customerid", "objid"}
_COUNTERS = {
    *("", "unnamed", "index", "idx", "row", "rownames", "rownum", "rownumber", "line", "key"),
    *("no", "nr", "num", "number", "serial", "seq", "record", "obs", "case", "counter"),
}
_TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NAMELESS = re.compile(r"X(\.\d+)?")  # as R reads a row index that has no name
_NUMBERED = re.compile(r"(x|X|V|[cC]ol(umn)?[ _]?)\d+")
_WHOLE = re.compile(r"-?\d+")


def _tokens(name: str) -> set[str]:
    return {token.lower() for token in _TOKEN.findall(name)} or {"" if name in "#" else name}


def possible_counters(features: Sequence[Column], table: Table) -> set[str]:
    """The numeric columns whose values are worth counting, to see if they number the rows."""
    return {
        column.name
        for column in features
        if column.type == "numeric"
        and (
            _tokens(column.name) & (_KEYS | _COUNTERS)
            or (len(features) > 1 and _is_nameless_counter(column, table))
        )
    }


def _is_nameless_counter(column: Column, table: Table) -> bool:
    """A name such as x1 says nothing, so the column must run from 0 or 1 to about the row count."""
    if _NAMELESS.fullmatch(column.name):
        return column is table.columns[0] or column.name != "X" or _starts_counting(column, table)
    return bool(_NUMBERED.fullmatch(column.name)) and _starts_counting(column, table)


def _starts_counting(column: Column, table: Table) -> bool:
    low, high = column.bounds or (-1, 0)
    return low in (0, 1) and NEARLY_ALL * table.rows <= high - low + 1 < 1.5 * table.rows


def is_identifier(column: Column, values: Collection[str], distinct: int, cells: int) -> bool:
    """Nearly unique: text, or whole numbers named as a key, or named and spaced as a counter."""
    if cells < MIN_ROWS or distinct < NEARLY_ALL * cells:
        return False
    if column.type != "numeric":
        return column.type == "categorical"
    if not all(map(_WHOLE.fullmatch, values)):
        return False
    numbers = list(map(int, values))
    return bool(_tokens(column.name) & _KEYS) or max(numbers) - min(numbers) < 1.5 * cells
