"""Which of a file's columns are kept, and under what names."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from app.errors import Invalid
from app.limits import Limits
from app.notices import Notice
from app.values import listed, quoted

# What pandas, R's readr and Polars call a column that had no name.
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.\d+|__UNNAMED__\d+")
_INVISIBLE = re.compile("[\0\ufeff]")


@dataclass(frozen=True)
class Naming:
    names: list[str]
    positions: list[int]
    """Of the kept columns among the file's."""
    warnings: list[Notice]


def enforce_width(n_columns: int, limits: Limits) -> None:
    limits.enforce("max_columns", n_columns, "The file has {} columns", "Send fewer.")


def name_columns(written: Sequence[str], limits: Limits, nested: Collection[str] = ()) -> Naming:
    """Leave out the unnamed and the `nested` columns, and refuse a repeated name."""
    enforce_width(len(written), limits)
    kept: dict[str, int] = {}
    unnamed = []
    for position, text in enumerate(written):
        name = unicodedata.normalize("NFC", _INVISIBLE.sub("", text).strip())
        if _UNNAMED.fullmatch(name):
            unnamed.append(position + 1)
        elif name in kept:
            raise Invalid(
                "repeated_column",
                f"Columns {kept[name] + 1} and {position + 1} are both named {quoted(name)}. "
                "Rename one, or set `header_row` if the names are on another line.",
            )
        elif text not in nested:
            kept[name] = position
    if not kept:
        detail = "The file has no named column of plain values. Send one flat record for each row."
        raise Invalid("empty_file", detail)
    return Naming(list(kept), list(kept.values()), _left_out(unnamed, nested))


def _left_out(unnamed: Sequence[int], nested: Collection[str]) -> list[Notice]:
    warnings = []
    if unnamed:
        message = (
            f"Left out for having no name, as a row index has none: column {listed(unnamed)}. "
            "Name a column to use it."
        )
        warnings.append(Notice(code="unnamed_column", message=message))
    if nested:
        message = f"Left out for holding lists, objects or bytes: {listed(sorted(nested))}."
        warnings.append(Notice(code="nested_column", message=message))
    return warnings


def find_columns(wanted: Collection[str], names: Sequence[str], purpose: str) -> list[int]:
    """Each wanted column's position. Letter case matters only where it tells columns apart."""
    exact = {name: position for position, name in enumerate(names)}
    loose: dict[str, int | None] = {}
    for name, position in exact.items():
        taken = name.casefold() in loose or name in wanted
        loose[name.casefold()] = None if taken else position
    found = {name: exact.get(name, loose.get(name.strip().casefold())) for name in wanted}
    if absent := [name for name, position in found.items() if position is None]:
        detail = f"The file lacks {listed(absent)}, {purpose}. Its columns are {listed(names)}."
        raise Invalid("missing_column", detail)
    return [position for position in found.values() if position is not None]
