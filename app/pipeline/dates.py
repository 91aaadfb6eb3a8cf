"""A date is a number of days since 1970, in UTC."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
from numpy.typing import ArrayLike

from app.compute.arrays import Floats

MICROSECONDS_PER_DAY = 86_400_000_000
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MONTH_NAME = rf"({'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_YEAR, _MONTH_NUMBER = r"((?:19|20)\d\d)", r"(0[1-9]|1[0-2])"
YEAR_THEN_MONTH = [rf"^{_YEAR}[-/]{_MONTH_NUMBER}$", rf"^{_YEAR}[-/ ]{MONTH_NAME}$"]
MONTH_THEN_YEAR = [rf"^{_MONTH_NUMBER}[-/]{_YEAR}$", rf"^{MONTH_NAME}[-/, ]+{_YEAR}$"]
"""The spellings of a whole month, in lower case. It stands for its first day."""
SERIALS = range(10_000, 80_000)
"""The numbers that are read as Excel's serial dates: 1927 to 2119. A year, such as 2024, is not."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SERIAL_OF_EPOCH = 25_569


def month_start(text: str) -> datetime | None:
    """The first day of a month that is written like 2024-03 or Mar 2024."""
    for spelling in YEAR_THEN_MONTH + MONTH_THEN_YEAR:
        if found := re.match(spelling, text.lower(), re.ASCII):
            year, month = found.groups()[:: 1 if spelling in YEAR_THEN_MONTH else -1]
            return datetime(
                int(year), int(month) if month.isdigit() else MONTHS.index(month) + 1, 1
            )
    return None


def from_number(number: float) -> int:
    """The microseconds of a table's number where a date belongs: a serial date, or its digits."""
    if SERIALS.start <= number < SERIALS.stop:
        return 1_000 * round((number - _SERIAL_OF_EPOCH) * 86_400_000)
    return from_digits(number)


def from_digits(number: float) -> int:
    """The microseconds of 20240325 or of 202403. Raises ValueError for any other kind of number."""
    day = 100 * number + 1 if 190_001 <= number <= 209_912 else number
    if not (1e7 <= day < 1e8 and number == int(number)):
        raise ValueError(number)
    return microseconds(str(int(day)))


def are_in_digits(numbers: Floats) -> bool:
    """Whether all that are not missing are dates from 1900 to 2099, as `from_digits` reads them."""
    known = numbers[~np.isnan(numbers)]
    if ((known < 190_001) | (known > 20_991_231)).any():
        return False
    try:
        return all(from_digits(each) >= microseconds("1900-01-01") for each in np.unique(known))
    except ValueError:
        return False


def microseconds(text: str) -> int:
    """Raises ValueError unless `text` is ISO 8601 or a month. A time with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        if (start := month_start(text.strip())) is None:
            raise
        moment = start
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return (moment - _EPOCH) // timedelta(microseconds=1)


def days(text: str) -> float:
    return float(microseconds(text)) / MICROSECONDS_PER_DAY


def iso_text(days: float) -> str:
    return iso_texts([days])[0]


def iso_texts(days: ArrayLike) -> list[str]:
    """To the second, and the date alone at midnight. The years are kept within 1 to 9999."""
    seconds = np.rint(np.multiply(days, 86_400.0)).clip(-62_135_596_800, 253_402_300_799)
    texts = np.datetime_as_string(seconds.astype(np.int64).view("M8[s]")).tolist()
    return [text.removesuffix("T00:00:00") for text in texts]
