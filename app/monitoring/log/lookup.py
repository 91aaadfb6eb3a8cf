"""Finding and listing logged rows."""

import json
from datetime import datetime
from typing import Any

import numpy as np
from sqlalchemy import BigInteger, ColumnElement, and_, bindparam, literal, select, tuple_

from app.core.errors import Conflict, NotFound
from app.core.values import quoted
from app.monitoring.log.schemas import LoggedPrediction
from app.monitoring.log.store import (
    WHOLE_ROWS,
    LogLayout,
    LogRow,
    LogStore,
    due_until,
    id_key,
    in_log,
    logged_versions,
    read_rows,
    retention_start,
    to_datetime,
    to_microseconds,
)
from app.pipeline.cells import flag_as_number
from app.registry.models import ModelState
from app.registry.monitoring import Monitoring
from app.storage.pagination import Page, Paging
from app.storage.schema import predictions

_ROWS = predictions.c
_LATEST_WITH_ID = (
    WHOLE_ROWS.where(_ROWS.id_key == bindparam("key"), in_log(bindparam("log")))
    .where(_ROWS.served_at >= bindparam("start"), ~_ROWS.superseded)
    .order_by(_ROWS.time.desc(), _ROWS.serial.desc())
    .limit(1)
)
CURSOR = r"^-?[0-9]{1,18}_[0-9]{1,18}$"
"""The time and the serial number of the last row of a page."""


def get_prediction(store: LogStore, state: ModelState, row_id: str) -> LoggedPrediction:
    log, start = state.log_name, retention_start(state.monitoring)
    with store.database.read() as connection:
        given = {"key": id_key(row_id), "log": log, "start": start}
        if found := connection.execute(_LATEST_WITH_ID, given).first():
            return _describe(
                LogRow(*found), store.layout(connection, log, found.version), state.monitoring
            )
    detail = f"The log of {quoted(state.name)} has no prediction with the id {quoted(row_id)}. "
    raise NotFound("prediction_not_found", detail + absence_hint(state))


def list_predictions(
    store: LogStore,
    state: ModelState,
    paging: Paging,
    row_id: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Page[LoggedPrediction]:
    """Newest first, by the rows' own times."""
    log, monitoring = state.log_name, state.monitoring
    where = (
        [_ROWS.model == log] if row_id is None else [_ROWS.id_key == id_key(row_id), in_log(log)]
    )
    where += [is_within(monitoring, since, until)]
    if paging.cursor is not None:
        last = (literal(int(part), BigInteger) for part in paging.cursor.split("_"))
        where += [tuple_(_ROWS.time, _ROWS.serial) < tuple_(*last)]
    query = WHOLE_ROWS.where(*where).order_by(_ROWS.time.desc(), _ROWS.serial.desc())
    with store.database.read() as connection:
        rows = read_rows(connection, query.limit(paging.limit + 1))
        shown = rows[: paging.limit]
        items = [_describe(x, store.layout(connection, log, x.version), monitoring) for x in shown]
    following = f"{shown[-1].time}_{shown[-1].serial}" if len(rows) > len(shown) else None
    return Page(items=items, next=following)


def require_uncited(store: LogStore, state: ModelState, version: int) -> None:
    """Refuse to lose a version whose decisions the log still holds."""
    log, start = state.log_name, retention_start(state.monitoring)
    query = select(_ROWS.serial).filter_by(model=log, version=version)
    with store.database.read() as connection:
        if version not in logged_versions(connection, log):  # This spares a scan of the log.
            return
        if connection.scalar(query.where(_ROWS.served_at >= start).limit(1)) is not None:
            raise Conflict(
                "version_in_use",
                f"The log holds decisions of version {version} of {quoted(state.name)}, and they "
                "cannot be replayed without it. To delete it anyway, add `?force=true`.",
            )


def is_within(
    monitoring: Monitoring, since: datetime | None, until: datetime | None
) -> ColumnElement[bool]:
    """The rows that are retained, and whose time is in the span."""
    # An expression keeps the planner to the index of times, which also gives the order.
    where = [_ROWS.served_at + 0 >= retention_start(monitoring)]
    where += [_ROWS.time >= to_microseconds(since)] if since else []
    where += [_ROWS.time < to_microseconds(until)] if until else []
    return and_(*where)


def absence_hint(state: ModelState) -> str:
    """Why a row may not be in the log."""
    if not state.monitoring.log:
        return f'The log is off: PUT {{"log": true}} to /models/{state.name}/monitoring.'
    return (
        "A row shows within 10 seconds of being served, and stays until it is erased or passes "
        "`retention_days` or `max_bytes`."
    )


def _describe(row: LogRow, layout: LogLayout, monitoring: Monitoring) -> LoggedPrediction:
    outcome, due = row.outcome, due_until(monitoring)
    if outcome is None and due is not None and row.time <= due and not row.superseded:
        outcome = layout.default_class(monitoring)
    used = {feature.name for feature in layout.inputs.features if feature.used}
    return LoggedPrediction(
        id=json.loads(row.id),
        time=to_datetime(row.time),
        served_at=to_datetime(row.served_at),
        actor=row.actor,
        job=row.job,
        version=row.version,
        row={
            name: _as_number(cell) if name in layout.numeric else cell
            for name, cell in zip(layout.names, json.loads(row.cells), strict=True)
            if cell is not None or name in used
        },
        classes=layout.classes,
        prediction=layout.classes[row.choice],
        probabilities=np.frombuffer(row.scores, "<f8", len(layout.classes)).tolist()
        if layout.probabilistic
        else None,
        threshold=row.threshold,
        outcome=None if outcome is None else layout.classes[outcome],
        superseded=row.superseded,
    )


def _as_number(cell: Any) -> Any:
    """A whole number is an integer, although parsing made it a float, and a flag is 1 or 0."""
    is_whole = type(cell) is float and cell.is_integer() and abs(cell) < 2**53
    return int(cell) if is_whole else flag_as_number(cell)
