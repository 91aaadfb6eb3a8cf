"""Warnings about columns that could have been meant otherwise."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from app.notices import Notice
from app.tables.files.forms import Form
from app.tables.files.inference import MAX_GRADES
from app.tables.files.options import ReadOptions
from app.tables.files.summary import Summary
from app.values import listed

_QUANTITY = re.compile(r"-?\d[\d.,]* ?([^\d\s]{1,6})|([A-Z]{3}) -?\d[\d.,]*")
_MAX_UNITS = 3
_MESSAGES = {
    "mixed_column": "Read as categories, since words stand among the numbers or dates: {}. If the "
    "words mean no value, add them to `missing_values`.",
    "codes_column": "Read as categories, since digits such as 007 are codes: {}. If they are "
    "amounts, name the column as numeric in `types`.",
    "percent_column": "The percent sign was dropped, so 12% is 12 and not 0.12: {}.",
    "placeholder_cells": "Cells such as None, - or #DIV/0! were read as missing: {}.",
    "two_digit_year": "Two-digit years were read as the last part of the date, and as 1969 to "
    "2068: {}. If the year comes first, set `date_format`.",
    "possible_level": "NA was read as missing, but could be one of the two-letter codes: {}. To "
    "keep it, give `missing_values` without it.",
    "similar_levels": "Categories that look alike, such as Yes and yes, were kept apart: {}.",
    "units_column": "Read as categories, since the numbers carry a unit, as in 12 kg: {}. If they "
    "are amounts, remove the unit from the cells.",
}


def remarks(columns: Sequence[Summary], options: ReadOptions) -> list[Notice]:
    """One warning for each code, naming its columns. Scoring needs one for each percentage."""
    concerned = defaultdict(list)
    for column in columns:
        for code in _codes(column, options):
            concerned[code, column.name if code == "percent_column" else None].append(column.name)
    return [
        Notice(
            code=code,
            message=_MESSAGES[code].format(listed(names)),
            feature=names[0] if len(names) == 1 else None,
        )
        for (code, _), names in concerned.items()
    ]


def _codes(column: Summary, options: ReadOptions) -> Iterator[str]:
    tally = column.tally
    if column.type == "categorical":
        yield from _category_codes(column, options)
    elif column.type != "text":
        if tally.count(Form.PLACEHOLDER):
            yield "placeholder_cells"
        if tally.units["%"]:
            yield "percent_column"
        if tally.count(Form.SHORT_YEAR) and not options.date_format:
            yield "two_digit_year"


def _category_codes(column: Summary, options: ReadOptions) -> Iterator[str]:
    tally, levels = column.tally, column.levels or ()
    words = tally.count(Form.WORD)
    if column.name not in options.types and tally.count(Form.NUMBER | Form.DATE) > words:
        yield "mixed_column" if words or tally.count(Form.DATE) else "codes_column"
    are_codes = tally.words and all(len(word) == 2 and word.isupper() for word in tally.words)
    if are_codes and column.missing and "NA" in options.missing_values:
        yield "possible_level"
    if len(set(map(_essence, levels))) < len(levels):
        yield "similar_levels"
    if len(tally.words) > MAX_GRADES and _are_quantities(tally.words):
        yield "units_column"


def _are_quantities(words: Iterable[str]) -> bool:
    """Amounts share a few units, where identifiers such as 7590-VHVEG all end differently."""
    units = {match and (match[1] or match[2]) for match in map(_QUANTITY.fullmatch, words)}
    return None not in units and len(units) <= _MAX_UNITS


def _essence(level: str) -> str:
    return unicodedata.normalize("NFKC", level).casefold().removesuffix(".")
