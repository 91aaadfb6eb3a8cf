"""Totals of the log's rows, by version and hour, so that the monitor need not read the rows.

They change in the transaction that changes the rows: a row's old share is subtracted, and its new
one is added. Superseded rows count only toward the log's size.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, case, delete, func, insert, select

from app.classifiers.predictions import Predictions
from app.monitoring.count_store import HOUR, slot_of
from app.monitoring.log.store import SECOND, LogLayout, LogRow, LogStore, due_until, now
from app.monitoring.outcome_stats import OutcomeStats, StoredStats
from app.registry.models import ModelState
from app.storage.schema import log_layouts, log_totals

SLOTS_AT_ONCE = 24
_TOTALS = log_totals.c
_EMPTY: dict[str, Any] = dict.fromkeys(["newest", "labelled_at", "labelled", "unlabelled"])
_EMPTY |= {"size": 0, "rows": 0, "outcomes": 0}


class LabelledSlot(NamedTuple):
    """An hour or a day in which some of a version's rows have an outcome."""

    version: int
    start: int
    outcomes: int
    labelled_at: int


def update_totals(
    store: LogStore,
    connection: Connection,
    log: str,
    removed: Iterable[LogRow] = (),
    added: Iterable[LogRow] = (),
    labelled_at: int | None = None,
) -> None:
    """A row that changes is removed as it was, and added as it is."""
    hours: defaultdict[tuple[int, ...], tuple[list[LogRow], ...]] = defaultdict(lambda: ([], []))
    hour = HOUR * SECOND
    for side, rows in enumerate([removed, added]):
        for row in rows:
            hours[row.version, row.time // hour, row.served_at // hour][side].append(row)
    slots: defaultdict[tuple[int, int], tuple[list[LogRow], ...]] = defaultdict(lambda: ([], []))
    for (version, time, served_at), (old, new) in hours.items():
        sides = slots[version, slot_of(time * HOUR, served_at * HOUR)[0]]
        sides[0].extend(old)
        sides[1].extend(new)
    for (version, start), (old, new) in slots.items():
        key = {"model": log, "version": version, "start": start}
        removal = delete(log_totals).filter_by(**key).returning(log_totals)
        totals = dict(connection.execute(removal).mappings().first() or _EMPTY | key)
        _change(totals, store.layout(connection, log, version), old, new)
        if any(row.outcome is not None for row in new):
            totals["labelled_at"] = labelled_at or now()
        if totals["size"]:
            connection.execute(insert(log_totals), totals)


def _change(
    totals: dict[str, Any], layout: LogLayout, old: list[LogRow], new: list[LogRow]
) -> None:
    if new:
        newest = max(row.time for row in new)
        totals["newest"] = newest if totals["newest"] is None else max(newest, totals["newest"])
    for rows, sign in (new, 1), (old, -1):
        current = [row for row in rows if not row.superseded]
        labelled = [row for row in current if row.outcome is not None]
        unlabelled = [row for row in current if row.outcome is None]
        totals["size"] += sign * sum(row.size for row in rows)
        totals["rows"] += sign * len(current)
        totals["outcomes"] += sign * len(labelled)
        for name, some in ("labelled", labelled), ("unlabelled", unlabelled):
            if some:
                change = _statistics(layout, some, sign)
                totals[name] = (
                    change + StoredStats.unpack(totals[name], layout.inputs.amounts)
                ).pack()


def _statistics(layout: LogLayout, rows: list[LogRow], sign: int) -> StoredStats:
    """A row without an outcome is taken to be of the first class."""
    stored = np.frombuffer(b"".join([row.scores for row in rows]), "<f8").reshape(len(rows), -1)
    scores, amounts = np.hsplit(stored, [len(layout.classes)])
    choices = np.array([row.choice for row in rows])
    named = dict(zip(layout.inputs.amounts, amounts.T, strict=True))
    answers = Predictions(scores, choices, scores if layout.probabilistic else None, amounts=named)
    return StoredStats.of(answers, np.array([row.outcome or 0 for row in rows]), sign)


def labelled_slots(
    connection: Connection, state: ModelState, *where: ColumnElement[bool]
) -> list[LabelledSlot]:
    """The latest first."""
    due_at = due_until(state.monitoring)
    outcomes: Any = _TOTALS.outcomes
    if due_at is not None:
        outcomes = case((_TOTALS.newest <= due_at, _TOTALS.rows), else_=0)
    query = select(_TOTALS.version, _TOTALS.start, outcomes, func.coalesce(_TOTALS.labelled_at, 0))
    query = query.where(_TOTALS.model == state.log_name, outcomes > 0, *where)
    return [LabelledSlot(*row) for row in connection.execute(query.order_by(_TOTALS.start.desc()))]


def last_outcomes(connection: Connection) -> dict[str, int | None]:
    """By log, when an outcome last came."""
    logs = select(log_layouts.c.model).distinct().subquery().c.model
    last = select(func.max(_TOTALS.labelled_at)).where(_TOTALS.model == logs)
    return dict(connection.execute(select(logs, last.scalar_subquery())).all())


def measure(
    store: LogStore, state: ModelState, boundaries: Sequence[int], version: int | None = None
) -> dict[int, list[OutcomeStats]]:
    """By version, the statistics between each boundary and the next, in seconds since the epoch.

    Rows before a version's first outcome in the span, or after its last, are left out. Their labels
    may just not have come yet, so they say nothing of whether the others are complete.
    """
    where = [_TOTALS.start >= boundaries[0], _TOTALS.start < boundaries[-1]]
    where += [] if version is None else [_TOTALS.version == version]
    starts, found = defaultdict(list), {}
    with store.database.read() as connection:
        for slot in labelled_slots(connection, state, *where):
            starts[slot.version].append(slot.start)
        for number, (last, *earlier) in starts.items():
            layout = store.layout(connection, state.log_name, number)
            default = layout.default_class(state.monitoring)
            query = select(_TOTALS.start, _TOTALS.labelled, _TOTALS.unlabelled)
            query = query.filter_by(model=state.log_name, version=number)
            query = query.where(_TOTALS.start.between(min(earlier, default=last), last))
            periods = [OutcomeStats(layout.classes)] * (len(boundaries) - 1)
            query = query.order_by(_TOTALS.start).execution_options(yield_per=SLOTS_AT_ONCE)
            for some in connection.execute(query).partitions():
                for end, own in groupby(some, lambda row: bisect_right(boundaries, row.start)):
                    packed = [row[1:] for row in own]
                    periods[end - 1] += OutcomeStats.of(
                        layout.classes, packed, default, layout.inputs.amounts
                    )
            found[number] = periods
    return found
