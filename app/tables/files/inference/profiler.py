"""A column's profile and checksum, and warnings about columns that may have been misread."""

import hashlib
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import ColumnType, DateOrder, listed, quoted
from app.pipeline.cells import BOOLEANS, are_short_codes
from app.tables import dictionaries
from app.tables.casts import texts
from app.tables.files.inference.cell_kinds import CellKind
from app.tables.files.inference.cleaning import mask_markers, text_bytes
from app.tables.files.inference.codes import are_digits_in_text
from app.tables.files.inference.column_types import FEW_VALUES, MAX_GRADES, ColumnStats
from app.tables.files.inference.conventions import Conventions
from app.tables.files.inference.parsers import (
    CategoryParser,
    ColumnParser,
    DateParser,
    NumberParser,
    percent_scale,
)
from app.tables.files.options import ReadOptions
from app.tables.files.profile import MAX_DISTINCT, MAX_LEVELS, ColumnProfile

_ALWAYS_SPELLED = 10
_FIRST_CELLS = 100

_QUANTITY = re.compile(r"-?\d[\d.,]* ?([^\d\s]{1,6})|([A-Z]{3}) -?\d[\d.,]*")
_MAX_UNITS = 3
_DOUBTFUL_YEARS = range(2050, 2069)
_MESSAGES = {
    "mixed_column": "Read as categories, since words stand among the numbers or dates: {}. If the "
    "words mean no value, add them to `missing_values`.",
    "codes_column": "Read as categories, since the digits are stored as text or start with a "
    "zero, as codes do: {}. If they are amounts, name the column as numeric in `types`.",
    "text_as_numbers": "Read as numbers, though the digits are stored as text: {}. If they are "
    "codes, name the column as categorical in `types`.",
    "percent_column": "The percent sign was dropped, so 12% is 12 and not 0.12: {}.",
    "placeholder_cells": "Cells such as None, - or #DIV/0! were read as missing: {}.",
    "two_digit_year": "Two-digit years were read as the last part of the date, and as 1969 to "
    "2068: {}. If the year comes first, set `date_format`.",
    "possible_level": "NA was read as missing, but could be one of the codes: {}. To "
    "keep it, give `missing_values` without it.",
    "similar_levels": "Categories that look alike, such as Inc and Inc., were kept apart: {}.",
    "units_column": "Read as categories, since the numbers carry a unit, as in 12 kg: {}. If they "
    "are amounts, remove the unit from the cells.",
}


@dataclass
class ColumnProfiler:
    name: str
    type: ColumnType
    stats: ColumnStats
    parser: ColumnParser
    markers: dict[str, int]
    """See `Column.markers`."""
    missing: int = 0
    extremes: list[Any] = field(default_factory=list)
    levels: Counter[str] | None = field(default_factory=Counter)
    distinct: set[int | float] | None = field(default_factory=set)
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def add(self, values: pa.Array) -> None:
        is_string = dictionaries.value_type(values.type) == pa.string()
        if self.markers and is_string:
            mask = partial(mask_markers, missing_values=list(self.markers))
            values = dictionaries.map_values(mask, values)
        self.missing += values.null_count
        if values.null_count:
            self.digest.update(np.packbits(np.asarray(values.is_null())).data)
            values = values.drop_null()
        if not len(values):
            return
        if is_string:
            self._add_texts(values)
        else:
            numbers = values.to_numpy()
            # 1200 and 1,200.0 are one number, whichever type each was stored as.
            hashed = numbers.astype(np.float64) if numbers.dtype.kind == "i" else numbers
            self.digest.update(hashed.view(np.uint8).data)
            seen = [*self.extremes, numbers.min(), numbers.max()]
            self.extremes = [min(seen), max(seen)]
            self._add_distinct(numbers)

    def _add_distinct(self, numbers: NDArray[Any]) -> None:
        """The first few cells rule out most columns, and the rest of those are never read."""
        if self.distinct is not None and self.type == "numeric" and numbers.dtype.kind in "if":
            self.distinct.update(numbers[:_FIRST_CELLS].tolist())
            if len(self.distinct) <= MAX_DISTINCT and len(numbers) > _FIRST_CELLS:
                self.distinct.update(pc.unique(numbers)[: MAX_DISTINCT + 1].to_pylist())
            if len(self.distinct) > MAX_DISTINCT:
                self.distinct = None

    def _add_texts(self, values: pa.Array) -> None:
        """The digest takes the texts with a NUL between them."""
        end_with_nul = partial(
            pc.binary_replace_slice, start=1 << 31, stop=1 << 31, replacement="\0"
        )
        ended = dictionaries.decode(dictionaries.map_values(end_with_nul, values))
        self.digest.update(text_bytes(ended)[:-1].data)
        if self.type == "categorical" and self.levels is not None:
            found, counts = dictionaries.count(values)
            self.levels.update(
                dict(zip(found[: MAX_LEVELS + 1].to_pylist(), counts.tolist(), strict=False))
            )
            if len(self.levels) > MAX_LEVELS:
                self.levels = None

    def profile(self) -> ColumnProfile:
        parser, stats = self.parser, self.stats
        minimum, maximum = self._range()
        is_ordered = stats.ambiguous or stats.count(CellKind.DAY_FIRST) != stats.count(
            CellKind.MONTH_FIRST
        )
        return ColumnProfile(
            name=self.name,
            type=self.type,
            missing=self.missing,
            minimum=minimum,
            maximum=maximum,
            levels=dict(self.levels.most_common()) if self.levels else None,
            distinct=sorted(self.distinct) if self.distinct else None,
            decimal=parser.decimal if isinstance(parser, NumberParser) else None,
            unit=parser.unit if isinstance(parser, NumberParser) else None,
            percent_scale=percent_scale(parser, stats),
            date_order=parser.order if isinstance(parser, DateParser) and is_ordered else None,
        )

    def _range(self) -> list[Any]:
        if not self.extremes:
            return [None, None]
        if self.type == "date":
            return texts(pa.array(np.array(self.extremes)))
        return [extreme.item() for extreme in self.extremes]

    def spellings(self) -> dict[str, str] | None:
        """Where a value is written in several ways, the first stands for all."""
        if isinstance(self.parser, CategoryParser):
            words = reversed(self.stats.words)
            booleans = {word.lower(): word for word in words if word.lower() in BOOLEANS}
            return {text: word for text, word in booleans.items() if text != word} or None
        if not isinstance(self.parser, NumberParser | DateParser) or not self._could_be_labels():
            return None
        spelled = list(reversed(self.stats.values))
        return dict(zip(texts(self.parser.parse(pa.array(spelled))), spelled, strict=True))

    def _could_be_labels(self) -> bool:
        cells = self.stats.count(CellKind.NUMBER | CellKind.DATE)
        most = min(FEW_VALUES, max(_ALWAYS_SPELLED, cells // 2))
        most = FEW_VALUES if self.stats.count(CellKind.MONTH) else most
        return self.stats.has_text and 0 < len(self.stats.values) <= most


def column_warnings(columns: Sequence[ColumnProfiler], options: ReadOptions) -> list[Notice]:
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


def _codes(column: ColumnProfiler, options: ReadOptions) -> Iterator[str]:
    stats = column.stats
    if column.type == "categorical":
        yield from _category_codes(column, options)
    elif column.type != "text":
        if stats.count(CellKind.PLACEHOLDER):
            yield "placeholder_cells"
        if are_digits_in_text(stats) and column.name not in options.types:
            yield "text_as_numbers"
        if stats.units["%"]:
            yield "percent_column"
        if stats.count(CellKind.SHORT_YEAR) and not options.date_format:
            yield "two_digit_year"


def _category_codes(column: ColumnProfiler, options: ReadOptions) -> Iterator[str]:
    stats, levels = column.stats, column.levels or ()
    words = stats.count(CellKind.WORD)
    if column.name not in options.types and stats.count(CellKind.NUMBER | CellKind.DATE) > words:
        yield "mixed_column" if words or stats.count(CellKind.DATE) else "codes_column"
    if "NA" in column.markers and are_short_codes(stats.words):
        yield "possible_level"
    # Training decides on those that differ only in letter case.
    if len(set(map(_normalise_level, levels))) < len({level.casefold() for level in levels}):
        yield "similar_levels"
    if len(stats.words) > MAX_GRADES and _are_quantities(stats.words):
        yield "units_column"


def check_centuries(column: ColumnProfiler, options: ReadOptions) -> None:
    """Refuse two-digit years that run through 1969, as birthdays do: 68 would be 2068."""
    if column.type != "date" or options.date_format or not column.stats.count(CellKind.SHORT_YEAR):
        return
    first, last = [int(str(end)[:4]) for end in column.extremes] or [0, 0]
    if first < 2000 and last in _DOUBTFUL_YEARS:
        raise Invalid(
            "ambiguous_date",
            f"The two-digit years in {quoted(column.name)} would run from {first} to {last}, and "
            f"{last} may be {last - 100}. Write the years with four digits. If they are right, "
            "set `date_format`, such as %d/%m/%y.",
        )


def needed_options(columns: Sequence[ColumnProfiler], conventions: Conventions) -> dict[str, str]:
    """The given options without which the file would be misread with no error."""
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


def _needs_decimal(column: ColumnProfiler, unaided: Conventions) -> bool:
    if not (isinstance(column.parser, NumberParser) and column.stats.ambiguous):
        return False
    try:
        return unaided.decimal(column.name, column.stats) != (column.parser.decimal or ".")
    except Invalid:
        return False


def _needs_date_format(column: ColumnProfiler) -> bool:
    """The order of day and month is stored with the model, so only other formats are needed."""
    if not isinstance(column.parser, DateParser):
        return False
    sample = pa.array(list(column.stats.values), pa.string())
    meant = column.parser.parse(sample)
    return not any(
        DateParser(order, None).parse(sample).equals(meant) for order in get_args(DateOrder)
    )


def _are_quantities(words: Iterable[str]) -> bool:
    """Amounts share a few units, where identifiers such as 7590-VHVEG all end differently."""
    units = {match and (match[1] or match[2]) for match in map(_QUANTITY.fullmatch, words)}
    return None not in units and len(units) <= _MAX_UNITS


def _normalise_level(level: str) -> str:
    return unicodedata.normalize("NFKC", level).casefold().removesuffix(".")
