"""Warnings about features that were probably not read as they were meant."""

import re
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from app.compute.arrays import Floats
from app.core.notices import Notice
from app.core.values import as_text, listed, quoted
from app.pipeline import dates
from app.pipeline.cells import is_number
from app.pipeline.schema import Feature, Schema
from app.tables.table import Table
from app.training.data.features import feature_notice
from app.training.data.spellings import group_spellings
from app.training.data.value_counts import ValueCounts

MAX_SENTINELS = 10
MIN_OTHER_VALUES = 5

_SENTINEL = re.compile(r"-1|-9|-?9{2,}(\.9+|[78])?")
_DATE_WORD = re.compile(
    r"(birth|start|end|due)?(date|day|datum)s?|fecha|dob|time(stamp)?|since|dt", re.IGNORECASE
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_EVENT = re.compile(r"([a-z]+_)*[a-z]{3,}_(at|on)")  # created_at, but no probe such as M27891_at
_RECENT_SERIALS = 40_179, 49_310  # 2010 to 2034
_DATE_SENTINELS = ("0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "9999-12-31")
_YEAR, _MONTH = r"(19|20)\d\d", r"(0[1-9]|1[0-2])"
# By `date_format`, the dates that are not recognised without it.
_UNREAD_DATES = {
    "%b-%y": re.compile(rf"(?i){dates.MONTH_NAME}-\d\d"),
    "%m.%Y": re.compile(rf"([1-9]|1[0-2])\.{_YEAR}"),
    "%Y%m": re.compile(rf"{_YEAR}{_MONTH}"),
    "%Y%m%d": re.compile(rf"{_YEAR}{_MONTH}(0[1-9]|[12]\d|3[01])"),
}


def misreading_notices(
    schema: Schema, sample: Floats, value_counts: ValueCounts, table: Table, typed: Collection[str]
) -> list[Notice]:
    """`sample` holds some of the rows, by features. Columns in `typed` are taken as declared."""
    untyped = [feature for feature in schema.features if feature.name not in typed]
    serials = [f.name for f in untyped if table.from_file and _are_serials(f)]
    strings = [f.name for f in untyped if not table.from_file and _are_numbers(f, value_counts)]
    return [
        *_sentinel_notices(schema, sample, table.from_file)[:MAX_SENTINELS],
        *feature_notice(
            serials,
            "possible_dates",
            "Read as numbers, but they look like Excel's serial dates: {}. If they are, name the "
            "column as date in `types`.",
        ),
        *(_date_format_notices(schema, sample, typed) if table.from_file else []),
        *_spelling_notices(schema),
        *feature_notice(
            strings,
            "numbers_as_strings",
            "Not read as numbers, since they were sent as strings: {}. Send amounts as JSON "
            "numbers, or name the column as categorical in `types`.",
        ),
    ]


def _spelling_notices(schema: Schema) -> list[Notice]:
    alike = {
        feature.name: texts
        for feature in schema.features
        for texts in group_spellings(feature.categories or ()).values()
        if feature.used and len(texts) > 1
    }
    example = listed(next(iter(alike.values()), ()), 3).replace("{", "{{").replace("}", "}}")
    return feature_notice(
        list(alike),
        "similar_levels",
        f"Levels that differ only in spelling, such as {example}, were kept apart in {{}}. If they "
        "mean the same, spell them alike.",
    )


def _are_numbers(feature: Feature, value_counts: ValueCounts) -> bool:
    """True if nearly all cells of a categorical feature, used or not, are numbers."""
    if feature.type != "categorical" or (found := value_counts.columns.get(feature.name)) is None:
        return False
    numbers = sum(count for level, count in found.counts.items() if is_number(level))
    return 0 < numbers >= 0.9 * found.counts.total()


def _are_serials(feature: Feature) -> bool:
    if feature.type != "numeric" or not feature.used or feature.unit or feature.bounds is None:
        return False
    low, high = feature.bounds
    if _is_named_as_date(feature.name):
        return dates.SERIALS.start <= low and high < dates.SERIALS.stop
    return _RECENT_SERIALS[0] <= low and high <= _RECENT_SERIALS[1]


def _is_named_as_date(name: str) -> bool:
    """By whole words, since `candidates` and `update_count` hold no dates."""
    return any(map(_DATE_WORD.fullmatch, _WORD.findall(name))) or bool(_EVENT.fullmatch(name))


def _date_format_notices(schema: Schema, sample: Floats, typed: Collection[str]) -> list[Notice]:
    names = defaultdict(list)
    for feature, values in zip(schema.features, sample.T, strict=True):
        if feature.used and feature.name not in typed:
            for date_format, pattern in _UNREAD_DATES.items():
                if _all_match(pattern, feature, values):
                    names[date_format].append(feature.name)
    return [
        notice
        for date_format, found in names.items()
        for notice in feature_notice(
            found,
            "possible_dates",
            "Not read as dates, though they look like them: {}. If they are, name the column as "
            f"date in `types`, and set `date_format` to {date_format}.",
        )
    ]


def _all_match(pattern: re.Pattern[str], feature: Feature, values: Floats) -> bool:
    def matches(number: float) -> bool:
        return bool(pattern.fullmatch(f"{number:.4f}".removesuffix(".0000")))

    if feature.type == "categorical":
        return all(map(pattern.fullmatch, feature.categories or [""]))
    if feature.type != "numeric" or not all(map(matches, feature.bounds or [0])):
        return False
    distinct = np.unique(values[~np.isnan(values)])
    return len(distinct) >= MIN_OTHER_VALUES and all(map(matches, distinct))


def _sentinel_notices(schema: Schema, sample: Floats, from_file: bool) -> list[Notice]:
    remedy = "list it in `missing_values`" if from_file else "send null in its place"
    return [
        Notice(
            code="possible_sentinel",
            message=f"In {quoted(feature.name)}, {text} "
            f"recurs far from the other values. If it stands for no value, {remedy}.",
            feature=feature.name,
        )
        for feature, values in zip(schema.features, sample.T, strict=True)
        if feature.used and feature.type in ("numeric", "date")
        for end, text in zip(feature.bounds or (), map(as_text, feature.range or ()), strict=True)
        if (_SENTINEL.fullmatch(text) or text in _DATE_SENTINELS) and _stands_apart(end, values)
    ]


def _stands_apart(end: float, values: Floats) -> bool:
    """True if the value recurs, and lies a whole range from the others or alone below zero."""
    others = np.unique(values[(values != end) & ~np.isnan(values)])
    if np.count_nonzero(values == end) < 2 or len(others) < MIN_OTHER_VALUES:
        return False
    gap = max(others[0] - end, end - others[-1])
    is_lone_negative = end < 0 <= others[0] and (end < -1 or len(others) > 4 * MIN_OTHER_VALUES)
    return bool(gap > others[-1] - others[0] or is_lone_negative)
