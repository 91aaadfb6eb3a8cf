"""A dataset's columns as its page lists them."""

from typing import TypedDict

from app.console.formatting import cell, counted
from app.core.values import as_text
from app.tables.files.profile import ColumnProfile

LEVELS_SHOWN = 4
LEVEL_WIDTH = 30


class ColumnRow(TypedDict):
    name: str
    type: str
    missing: str
    values: str
    classes: list[str]
    """Those that the column may have as a target, where its profile tells."""


def column_row(column: ColumnProfile) -> ColumnRow:
    return ColumnRow(
        name=column.name,
        type=column.type,
        missing=counted(column.missing),
        values=_values(column),
        classes=_classes(column),
    )


def _values(column: ColumnProfile) -> str:
    if column.levels:
        levels = list(column.levels.items())
        shown = ", ".join(f"{_cut(text)} ({counted(rows)})" for text, rows in levels[:LEVELS_SHOWN])
        more = len(levels) - LEVELS_SHOWN
        return f"{shown} and {more} more" if more > 0 else shown
    if column.minimum is None:
        return "No values" if column.type in ("numeric", "date") else "Too many values to list"
    return f"{cell(column.minimum)} to {cell(column.maximum)} {column.unit or ''}".strip()


def _cut(text: str) -> str:
    return text if len(text) <= LEVEL_WIDTH else f"{text[: LEVEL_WIDTH - 1]}…"


def _classes(column: ColumnProfile) -> list[str]:
    return list(map(as_text, column.distinct)) if column.distinct else sorted(column.levels or ())
