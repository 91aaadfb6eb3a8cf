"""The span of time that the monitor covers, cut into periods. All of them are in UTC."""

import math
from datetime import UTC, datetime
from typing import Literal

from app.core.errors import Invalid
from app.monitoring.count_store import DAY, HOUR, first_whole_hour

PeriodLength = Literal["hour", "day", "week"]

WEEK = 7 * DAY
SECONDS: dict[PeriodLength, int] = {"hour": HOUR, "day": DAY, "week": WEEK}
FIRST_MONDAY = 4 * DAY
MAX_PERIODS = 750
YEARS = range(1970, 9000)


def period_boundaries(
    since: datetime | None, until: datetime | None, by: PeriodLength, now: float
) -> list[int]:
    """Return each period's start and then the last one's end, in seconds since the epoch.

    The span is widened to whole hours, or to whole days where counts are kept by the day. Its
    first and last periods may be short.
    """
    end = now if until is None else _timestamp(until, "until")
    start = end - WEEK if since is None else _timestamp(since, "since")
    if start >= end:
        detail = f"`since` must be earlier than `until`, which is {as_datetime(end):%FT%TZ}."
        raise Invalid.at(["since"], "invalid_request", detail)

    def step(time: float) -> int:
        return HOUR if time >= first_whole_hour(now) else DAY

    boundaries = [math.floor(start / step(start)) * step(start)]
    last = math.ceil(end / step(end)) * step(end)
    while (time := boundaries[-1]) < last:
        if len(boundaries) > MAX_PERIODS:
            detail = (
                f"The span has over {MAX_PERIODS} periods. Give a later `since`, an earlier "
                "`until` or a longer `by`."
            )
            raise Invalid.at(["by"], "invalid_request", detail)
        length = max(SECONDS[by], step(time))
        boundaries.append(min(last, time + length - (time - FIRST_MONDAY) % length))
    return boundaries


def as_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _timestamp(time: datetime, name: str) -> float:
    if time.year not in YEARS:
        detail = f"`{name}` must be in the years {YEARS[0]} to {YEARS[-1]}."
        raise Invalid.at([name], "invalid_request", detail)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
