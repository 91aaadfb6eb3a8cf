"""The span of time that the monitor covers, cut into periods. All of them are in UTC."""

import math
from datetime import UTC, datetime

from app.core.errors import Invalid
from app.monitoring.count_store import DAY, HOUR, first_whole_hour
from app.monitoring.schemas import PeriodLength

WEEK = 7 * DAY
SECONDS: dict[PeriodLength, int] = {"hour": HOUR, "day": DAY, "week": WEEK}
FIRST_MONDAY = 4 * DAY
MAX_PERIODS, MIN_PERIODS = 750, 31
MAX_CLASS_PERIODS = 7_500
"""The most periods times classes, which is what the work grows with."""
YEARS = range(1970, 9000)


def period_boundaries(
    since: datetime | None, until: datetime | None, by: PeriodLength, now: float, n_classes: int = 2
) -> list[int]:
    """Return each period's start and then the last one's end, in seconds since the epoch.

    The span is widened to whole hours, or to whole days where counts are kept by the day. Its
    first and last periods may be short.
    """
    end = now if until is None else _timestamp(until, "until")
    start = max(0, _add_months(end - 1, -11)) if by == "month" else end - WEEK
    start = start if since is None else _timestamp(since, "since")
    if start >= end:
        detail = f"`since` must be earlier than `until`, which is {as_datetime(end):%FT%TZ}."
        raise Invalid.at(["since"], "invalid_request", detail)

    def step(time: float) -> int:
        return HOUR if time >= first_whole_hour(now) else DAY

    boundaries = [math.floor(start / step(start)) * step(start)]
    most = most_periods(n_classes)
    last = math.ceil(end / step(end)) * step(end)
    while (time := boundaries[-1]) < last:
        if len(boundaries) > most:
            detail = (
                f"The span has over {most} periods, the most for a model of {n_classes:,} classes. "
                "Give a later `since`, an earlier `until` or a longer `by`."
            )
            raise Invalid.at(["by"], "invalid_request", detail)
        if by == "month":
            following = _add_months(time, 1)
        else:
            length = max(SECONDS[by], step(time))
            following = time + length - (time - FIRST_MONDAY) % length
        boundaries.append(min(last, following))
    return boundaries


def most_periods(n_classes: int) -> int:
    return min(MAX_PERIODS, max(MIN_PERIODS, MAX_CLASS_PERIODS // n_classes))


def as_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _add_months(seconds: float, months: int) -> int:
    """The start of the month that is so many after the one of this moment."""
    moment = as_datetime(seconds)
    year, month = divmod(12 * moment.year + moment.month - 1 + months, 12)
    return int(datetime(year, month + 1, 1, tzinfo=UTC).timestamp())


def _timestamp(time: datetime, name: str) -> float:
    if time.year not in YEARS:
        detail = f"`{name}` must be in the years {YEARS[0]} to {YEARS[-1]}."
        raise Invalid.at([name], "invalid_request", detail)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
