"""Warnings about columns that could have been meant otherwise."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

import pyarrow as pa

from app.errors import Invalid
from app.notices import Notice
from app.pipeline.cells import are_short_codes
from app.tables.files.conventions import Conventions
from app.tables.files.forms import Form
from app.tables.files.inference import MAX_GRADES
from app.tables.files.options import ReadOptions
from app.tables.files.readers import Dates, Numbers
from app.tables.files.summary import Summary
from app.values import DateOrder, listed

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
    "possible_level": "NA was read as missing, but could be one of the codes: {}. To "
    "keep it, give `missing_values` without it.",
    "similar_levels": "Categories that look alike, such as Yes and yes, were kept apart: {}.",
    "units_column": "Read as categories, since the numbers carry a unit, as in 12 kg: {}. If they "
    "are amounts, remove the unit from the cells.",
}


def remarks(columns: Sequence[Summary], options: ReadOptions) -> list[Notice]:
    """One warning for each code, naming its columns; but one for each column of percentages."""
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
    if "NA" in column.markers and are_short_codes(tally.words):
        yield "possible_level"
    if len(set(map(_essence, levels))) < len(levels):
        yield "similar_levels"
    if len(tally.words) > MAX_GRADES and _are_quantities(tally.words):
        yield "units_column"


def needed_options(columns: Sequence[Summary], conventions: Conventions) -> dict[str, str]:
    """The options without which the file would not be refused, but read otherwise."""
    options, needed = conventions.options, {}
    unaided = replace(conventions, options=ReadOptions())
    if options.decimal and any(_needs_decimal(column, unaided) for column in columns):
        needed["decimal"] = str(options.decimal)
    if options.date_format and any(map(_needs_date_format, columns)):
        needed["date_format"] = options.date_format
    return needed


def option_warnings(needed: dict[str, str]) -> list[Notice]:
    return [
        Notice(
            code=f"needs_{name}",
            message=f"The training file was read with `{name}` "
            f"{json.dumps(value, ensure_ascii=False)}, so scoring a file needs that option too.",
        )
        for name, value in needed.items()
    ]


def _needs_decimal(column: Summary, unaided: Conventions) -> bool:
    if not (isinstance(column.reader, Numbers) and column.tally.doubt):
        return False
    try:
        return unaided.decimal(column.name, column.tally) != (column.reader.decimal or ".")
    except Invalid:
        return False


def _needs_date_format(column: Summary) -> bool:
    """The order of day and month is stored with the model, so only other formats are needed."""
    if not isinstance(column.reader, Dates):
        return False
    sample = pa.array(list(column.tally.values), pa.string())
    meant = column.reader.read(sample)
    return not any(Dates(order, None).read(sample).equals(meant) for order in get_args(DateOrder))


def _are_quantities(words: Iterable[str]) -> bool:
    """Amounts share a few units, where identifiers such as 7590-VHVEG all end differently."""
    units = {match and (match[1] or match[2]) for match in map(_QUANTITY.fullmatch, words)}
    return None not in units and len(units) <= _MAX_UNITS


def _essence(level: str) -> str:
    return unicodedata.normalize("NFKC", level).casefold().removesuffix(".")
