"""Columns that name a row and say nothing about it."""

import re
from collections.abc import Collection

from app.tables.table import Column

MIN_ROWS = 20
NEARLY_ALL = 0.95

_KEYS = {"id", "uid", "uuid", "guid", "rowid", "userid", "customerid", "objid"}
_COUNTERS = {
    *("", "unnamed", "index", "idx", "row", "rownames", "rownum", "rownumber", "line", "key"),
    *("no", "nr", "num", "number", "serial", "seq", "record", "obs", "case", "counter"),
}
_TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WHOLE = re.compile(r"-?\d+")


def _tokens(name: str) -> set[str]:
    return {token.lower() for token in _TOKEN.findall(name)} or {"" if name in "#" else name}


def may_be_counter(column: Column) -> bool:
    return column.type == "numeric" and bool(_tokens(column.name) & (_KEYS | _COUNTERS))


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
