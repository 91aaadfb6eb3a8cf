"""Dates as people write them: 2025-04-03T10:00Z, 3/4/2025 2:30 PM, 3 Apr 2025, April 3rd, 2025."""

from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.core.values import DateOrder
from app.pipeline import dates
from app.tables.files.inference.cleaning import fill_nulls

STAMP = pa.timestamp("us")

_MONTH = dates.MONTH_NAME
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(\d{4}|\d\d)\b"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"

# Each spelling is rewritten as year|month|day, and the time that follows it is left in place.
_SPELLINGS = [
    *((spelling, r"\1|\2|1") for spelling in dates.YEAR_THEN_MONTH),
    *((spelling, r"\2|\1|1") for spelling in dates.MONTH_THEN_YEAR),
    (r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)", r"\1|\2|\3"),
    (rf"^(\d{{4}})[-/ ]{_MONTH}[-/ ](\d\d?)", r"\1|\2|\3"),
    (rf"^{_WEEKDAY}{_DAY}[-/ ]?{_MONTH}[-/, ]*{_YEAR}", r"\3|\2|\1"),
    (rf"^{_WEEKDAY}{_MONTH}[- ]{_DAY}[-, ]+{_YEAR}", r"\3|\1|\2"),
]
_ALL_DIGITS = [
    rf"^(\d\d?)[-/](\d\d?)[-/]{_YEAR}",
    r"^(\d\d?)\. ?(\d\d?)\. ?(\d{4})\b",
    r"^(\d\d)\.(\d\d)\.(\d\d)\b",  # padded, since 1.2.10 is a version
]
_ORDERS = {"day_first": r"\3|\2|\1", "month_first": r"\3|\1|\2"}
_FIELDS = (
    r"^(?P<year>\d{4}|\d\d)\|(?P<month>\d\d?|[a-z]{3})\|(?P<day>\d\d?)"
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_ISO_DAY, _ISO_TIME = r"[1-9]\d{3}-\d\d-\d\d", r"[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?"
_ISO = f"^{_ISO_DAY}(?:{_ISO_TIME})?$"
_ZONED_ISO = rf"^{_ISO_DAY}{_ISO_TIME}(?:Z|[-+]\d\d(?::?\d\d)?)$"
_MONTH_TEXTS = [*dates.MONTHS, *(f"{month:{pad}}" for pad in ("", "02") for month in range(1, 13))]

MONTH = "(?i)" + "|".join(dates.YEAR_THEN_MONTH + dates.MONTH_THEN_YEAR)
MAYBE_DATE = MONTH + r"|^\w{1,9}\.?[-/., ] ?\w{1,9}\.?[-/., ] ?\w|^\d\d?[a-z]{3}\d\d"
"""A cheap test that every text read without a `date_format` passes."""
SHORT_YEAR = r"^\d\d?[-/. ]\w{1,9}[-/. ]\d\d\b"


def read_dates(texts: pa.Array, order: DateOrder, date_format: str | None) -> pa.Array:
    """Timestamps in UTC, null where a text is no date. `date_format` has the first try."""
    read = partial(_read_distinct, order, date_format)
    return read(texts) if date_format else fill_nulls(read_iso(texts), texts, read)


def read_iso(texts: pa.Array) -> pa.Array:
    """Arrow's own parser, for the times that programs write. It may leave any text null."""
    stamps = _cast_matches(_ISO, STAMP, texts)
    return fill_nulls(stamps, texts, partial(_cast_matches, _ZONED_ISO, pa.timestamp("us", "UTC")))


def _cast_matches(pattern: str, kind: pa.DataType, texts: pa.Array) -> pa.Array:
    try:
        matches = pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)
        return matches.cast(kind).cast(STAMP)
    except pa.ArrowInvalid:  # One such as the 30th of February fails them all.
        return pa.nulls(len(texts), STAMP)


def _read_distinct(order: DateOrder, date_format: str | None, texts: pa.Array) -> pa.Array:
    encoded = texts.dictionary_encode()
    stamps = _parse_common_formats(encoded.dictionary, order)
    if date_format:
        given = [_parse_with_format(text, date_format) for text in encoded.dictionary.to_pylist()]
        stamps = pc.coalesce(pa.array(given, STAMP), stamps)
    return stamps.take(encoded.indices)


def read_serials(texts: pa.Array) -> pa.Array:
    """The dates that numbers stand for, as `dates.from_number` reads them; null for other texts."""
    encoded = texts.dictionary_encode()
    stamps = [_from_number(text) for text in encoded.dictionary.to_pylist()]
    return pa.array(stamps, STAMP).take(encoded.indices)


def _from_number(text: str) -> int | None:
    try:
        return dates.from_number(float(text.replace(",", ".")))
    except ValueError:
        return None


def _parse_with_format(text: str, date_format: str) -> int | None:
    try:
        return dates.microseconds(datetime.strptime(text, date_format).isoformat())
    except ValueError:
        return None


def _parse_common_formats(texts: pa.Array, order: DateOrder) -> pa.Array:
    texts = pc.ascii_lower(pc.replace_substring(texts, "|", "!"))
    for spelling, rewritten in [*_SPELLINGS, *((one, _ORDERS[order]) for one in _ALL_DIGITS)]:
        texts = pc.replace_substring_regex(texts, spelling, rewritten)
    fields = pc.extract_regex(texts, _FIELDS)
    days, is_day = _days(fields)
    microseconds, is_time = _time_of_day(fields)
    return pa.array(
        days * dates.MICROSECONDS_PER_DAY + microseconds, STAMP, mask=~(is_day & is_time)
    )


def _days(fields: pa.StructArray) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    year, day = _integers(fields, "year"), _integers(fields, "day")
    is_short = pc.binary_length(_texts(fields, "year")).to_numpy() == 2
    year = np.where(is_short, year + np.where(year < 69, 2000, 1900), year)  # as POSIX has it
    month = pc.index_in(_texts(fields, "month"), pa.array(_MONTH_TEXTS)).fill_null(-1).to_numpy()
    months = (12 * (year - 1970) + month % 12).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    return days.astype(np.int64), (month >= 0) & (year > 0) & (days.astype(months.dtype) == months)


def _time_of_day(fields: pa.StructArray) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    hour = _integers(fields, "hour")
    am, pm = _is(fields, "half", "am"), _is(fields, "half", "pm")
    is_time = hour <= np.where(am | pm, 12, 23)
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    zone = 60 * _integers(fields, "zone_hour") + _integers(fields, "zone_minute")
    minutes = (
        60 * hour + _integers(fields, "minute") + np.where(_is(fields, "sign", "-"), zone, -zone)
    )
    fraction = pc.ascii_rpad(_texts(fields, "fraction"), 6, "0").cast(pa.int64()).to_numpy()
    return 1_000_000 * (60 * minutes + _integers(fields, "second")) + fraction, is_time


def _texts(fields: pa.StructArray, name: str) -> pa.Array:
    return pc.struct_field(fields, name).fill_null("")


def _integers(fields: pa.StructArray, name: str) -> NDArray[np.int64]:
    return np.asarray(pc.ascii_lpad(_texts(fields, name), 1, "0").cast(pa.int64()))


def _is(fields: pa.StructArray, name: str, text: str) -> NDArray[np.bool_]:
    return np.asarray(pc.equal(_texts(fields, name), text))
