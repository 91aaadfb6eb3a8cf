"""The alerts that are on for a model now, whichever of its versions they are about.

They rest on the model's latest evidence, however old that is. So an alert ends when newer rows or
outcomes show that it should, and never because none have come.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate
from operator import add

from sqlalchemy import ColumnElement, Row, func, select

from app.core.notices import Notice
from app.monitoring.count_store import DAY, HOUR, Totals, recent_slots, sum_by_version
from app.monitoring.log.store import SECOND, LogStore, to_microseconds
from app.monitoring.log.totals import LabelledSlot, labelled_slots, measure
from app.monitoring.outcome_alerts import outcomes_incomplete
from app.monitoring.outcome_stats import OutcomeStats
from app.monitoring.periods import MIN_PERIODS, as_datetime
from app.monitoring.pooling import distinct_alerts, of_version
from app.monitoring.schemas import Summary
from app.monitoring.summary import Summarizer
from app.registry.models import ModelState
from app.registry.monitoring import Monitoring
from app.storage.database import Database
from app.storage.schema import counts, models, versions
from app.tables.table import LogSource

TRAFFIC_SECONDS = DAY
OUTCOME_SECONDS = 28 * DAY
"""Short enough that two monthly snapshots are never judged together."""
MIN_ROWS = 200
"""Fewer rows than this are too little evidence to end an alert, so earlier ones count too."""

_FIRST_VERSION = select(func.min(versions.c.created_at)).where(versions.c.model == models.c.name)
LAST_SERVED = func.coalesce(models.c.served_at, _FIRST_VERSION.scalar_subquery())
"""When a model last predicted a row or, if it never has, was first trained."""


@dataclass
class VersionEvidence:
    alerts: list[Notice] = field(default_factory=list)
    summary: Summary | None = None
    """Of the rows that it served in the model's last day of traffic."""
    totals: Totals = field(default_factory=Totals)


def check_model(
    database: Database, log: LogStore, state: ModelState, summarizer: Callable[[int], Summarizer]
) -> dict[int, VersionEvidence]:
    """By version. `summarizer` gives that of a version."""
    found: defaultdict[int, VersionEvidence] = defaultdict(VersionEvidence)
    with database.read() as connection:
        spans = _traffic_windows(recent_slots(connection, state.name))
        windows = [sum_by_version(connection, state.name, span) for span in spans]
        served_at = connection.scalars(select(LAST_SERVED).where(models.c.name == state.name)).one()
    for window in windows:
        for version, totals in window.items():
            summary = summarizer(version).summarize_totals(totals)
            found[version].alerts += summary.alerts
            if window is windows[0]:
                found[version].summary, found[version].totals = summary, totals
    with log.database.read() as connection:
        slots = [x for x in labelled_slots(connection, state) if x.version in state.versions]
    for since, until in _outcome_windows(slots):
        for version, parts in measure(log, state, _cut_by_day(slots, since, until)).items():
            if version in state.versions:
                days = [x.start for x in slots if x.version == version and since <= x.start < until]
                alerts = summarizer(version).check_outcomes(reduce(add, parts), periods=parts)
                found[version].alerts += [_dated(alert, days[-1], days[0]) for alert in alerts]
    if alert := _no_traffic(state, served_at):
        last_served = max(windows[0], default=None) if windows else None
        found[last_served or state.serving_or_latest()].alerts.append(alert)
    for evidence in found.values():
        evidence.alerts = distinct_alerts(evidence.alerts)
    return found


def named_alerts(
    found: dict[int, VersionEvidence], shown: int | None, with_others: bool
) -> Iterator[Notice]:
    """The alerts of the version that is `shown`, and those of the others under their numbers."""
    for version in sorted(found, reverse=True):
        for alert in found[version].alerts:
            if version == shown or alert.code == "no_traffic":
                yield alert
            elif with_others:
                yield of_version(version, alert)


def check_selection(log: LogStore, state: ModelState, selected: LogSource) -> Notice | None:
    """`outcomes_incomplete`, if the labelled rows of a `data.log` are unlike those served.

    The last weeks are also judged alone, since labels that have yet to come would hide among a
    year's complete ones.
    """
    since, until = (
        default if moment is None else to_microseconds(moment) // SECOND
        for moment, default in ((selected.since, -(2**40)), (selected.until, 2**40))
    )
    since, version = since - since % HOUR, selected.version
    with log.database.read() as connection:
        slots = [x for x in labelled_slots(connection, state) if version in (None, x.version)]
    starts = [slot.start for slot in slots if since <= slot.start < until]
    for start in [since, max(since, starts[0] - OUTCOME_SECONDS + 1)] if starts else []:
        found = (stats for (stats,) in measure(log, state, [start, until], version).values())
        if alert := outcomes_incomplete(sum(found, OutcomeStats([]))):
            return alert
    return None


def _window_starts(slots: Sequence[tuple[float, int]], seconds: int) -> list[float]:
    """Where the windows start that end at the latest of the `slots`: times and their rows, latest
    first. One is `seconds` long. If it has too few rows, a second one reaches further back."""
    if not slots:
        return []
    start, enough = slots[0][0] - seconds + 1, slots[-1][0]
    for (moment, _), rows in zip(slots, accumulate(rows for _, rows in slots), strict=True):
        if rows >= MIN_ROWS:
            enough = moment
            break
    return [start] if enough >= start else [start, enough]


def _traffic_windows(slots: Sequence[Row[float, int, str]]) -> Iterator[ColumnElement[bool]]:
    """The last day of traffic, by when it was served. The last scored file is also judged alone,
    since the files of a whole year may have been scored that day."""
    starts = _window_starts([(slot.served_at, slot.rows) for slot in slots], TRAFFIC_SECONDS)
    yield from (counts.c.served_at >= start for start in starts)
    if jobs := [slot for slot in slots if slot.job and slot.served_at >= starts[0]]:
        rows = sum(slot.rows for slot in jobs if slot.job == jobs[0].job)
        yield from [counts.c.job == jobs[0].job] if rows >= MIN_ROWS else []


def _outcome_windows(slots: Sequence[LabelledSlot]) -> Iterator[tuple[int, int]]:
    """The latest rows that have outcomes, and any earlier ones that were the last to get theirs."""
    starts = _window_starts([(slot.start, slot.outcomes) for slot in slots], OUTCOME_SECONDS)
    yield from ((int(start), slots[0].start + 1) for start in starts)
    last = max((slot.labelled_at for slot in slots), default=0)
    if earlier := [x.start for x in slots if x.labelled_at == last > 0 and x.start < starts[0]]:
        yield min(earlier[-1], earlier[0] - OUTCOME_SECONDS + 1), earlier[0] + 1


def _cut_by_day(slots: Sequence[LabelledSlot], since: int, until: int) -> list[int]:
    """Boundaries between the days that have outcomes. A long window's periods have several."""
    days = sorted({x.start - x.start % DAY for x in slots if since <= x.start < until})
    step = len(days) // MIN_PERIODS + 1
    return [since, *days[step::step], until]


def _dated(alert: Notice, first: int, last: int) -> Notice:
    days = dict.fromkeys(f"{as_datetime(each).date()}" for each in (first, last))
    message = f"{alert.message} These rows are of {' to '.join(days)}."
    return alert.model_copy(update={"message": message})


def is_overdue(monitoring: Monitoring, served_at: float) -> bool:
    days = monitoring.expect_rows_every_days
    return days is not None and time.time() > served_at + days * DAY


def _no_traffic(state: ModelState, served_at: float) -> Notice | None:
    if not is_overdue(state.monitoring, served_at):
        return None
    days = state.monitoring.expect_rows_every_days
    message = (
        f"No rows have been predicted since {as_datetime(served_at):%F %H:%M} UTC, and some are "
        f"expected every {days:g} days. Check the job or the service that sends them."
    )
    return Notice(code="no_traffic", message=message)
