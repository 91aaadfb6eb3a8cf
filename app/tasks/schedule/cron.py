"""The times at which a cron expression is due, in seconds since the epoch.

As in Debian's cron, a fixed time that daylight saving skips is due as the clocks change, and one
that it repeats is due only the first time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from app.core.values import quoted

MAX_MISSED = 100
"""How many of the runs that are overdue are caught up on. They are the newest."""


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{quoted(name)} is no time zone. Give one like Europe/Berlin") from None


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: ZoneInfo

    def check(self) -> None:
        try:
            # Other schedulers take a sixth field, and differ on whether it is seconds or years.
            if len(self.expression.split()) != 5:
                raise CronSimError("Give five fields")
            is_ever_due = self.after(datetime.now().timestamp()) is not None
        except CronSimError as error:
            example = "`0 6 1 * *` is 06:00 on the first of each month"
            raise ValueError(f"{error}. For example, {example}") from None
        if not is_ever_due:
            raise ValueError("It is never due")

    def after(self, moment: float) -> float | None:
        return next(self._following(moment), None)

    def date_of(self, moment: float) -> date:
        return datetime.fromtimestamp(moment, self.zone).date()

    def start_of(self, day: date) -> float:
        return datetime.combine(day, time(), self.zone).timestamp()

    def first_to_run(self, due: float, now: float) -> float:
        """`due` itself, unless more than `MAX_MISSED` runs are due from then until `now`."""
        overdue = takewhile(lambda each: each <= now, self._following(due))
        if len(list(islice(overdue, MAX_MISSED))) < MAX_MISSED:
            return due
        start = datetime.fromtimestamp(int(now) + 1, self.zone)
        *_, oldest = islice(CronSim(self.expression, start, reverse=True), MAX_MISSED)
        return max(due, oldest.timestamp())

    def _following(self, moment: float) -> Iterator[float]:
        times = CronSim(self.expression, datetime.fromtimestamp(moment, self.zone))
        # Within a repeated hour, the next time on the clock may already have passed.
        return (each.timestamp() for each in times if each.timestamp() > moment)
