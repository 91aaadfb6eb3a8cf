"""Finding logged rows by id."""

import json
from typing import Any

import numpy as np
from sqlalchemy import bindparam

from app.core.errors import NotFound
from app.core.values import quoted
from app.monitoring.log.schemas import LoggedPrediction
from app.monitoring.log.store import (
    WHOLE_ROWS,
    LogLayout,
    LogRow,
    LogStore,
    id_key,
    in_log,
    retention_start,
    to_datetime,
)
from app.pipeline.cells import flag_as_number
from app.registry.models import ModelState
from app.storage.schema import predictions

_NEWEST_FIRST = WHOLE_ROWS.order_by(predictions.c.time.desc(), predictions.c.serial.desc())
_LATEST_WITH_ID = _NEWEST_FIRST.where(
    predictions.c.id_key == bindparam("key"),
    in_log(bindparam("log")),
    predictions.c.served_at >= bindparam("start"),
).limit(1)


def get_prediction(store: LogStore, state: ModelState, row_id: str) -> LoggedPrediction:
    log, start = state.log_name, retention_start(state.monitoring)
    with store.database.read() as connection:
        given = {"key": id_key(row_id), "log": log, "start": start}
        if found := connection.execute(_LATEST_WITH_ID, given).first():
            return _describe(LogRow(*found), store.layout(connection, log, found.version))
    detail = f"The log of {quoted(state.name)} has no prediction with the id {quoted(row_id)}. "
    raise NotFound("prediction_not_found", detail + absence_hint(state))


def absence_hint(state: ModelState) -> str:
    """Why a row may not be in the log."""
    if not state.monitoring.log:
        return f'The log is off: PUT {{"log": true}} to /models/{state.name}/monitoring.'
    return (
        "A row shows within 10 seconds of being served, and stays until it is erased or passes "
        "`retention_days` or `max_bytes`."
    )


def _describe(row: LogRow, layout: LogLayout) -> LoggedPrediction:
    used = {feature.name for feature in layout.inputs.features if feature.used}
    return LoggedPrediction(
        id=json.loads(row.id),
        time=to_datetime(row.time),
        version=row.version,
        row={
            name: _as_number(cell) if name in layout.numeric else cell
            for name, cell in zip(layout.names, json.loads(row.cells), strict=True)
            if cell is not None or name in used
        },
        classes=layout.classes,
        prediction=layout.classes[row.choice],
        probabilities=np.frombuffer(row.scores, "<f8").tolist() if layout.probabilistic else None,
        outcome=None if row.outcome is None else layout.classes[row.outcome],
    )


def _as_number(cell: Any) -> Any:
    """A whole number is an integer, although parsing made it a float, and a flag is 1 or 0."""
    is_whole = type(cell) is float and cell.is_integer() and abs(cell) < 2**53
    return int(cell) if is_whole else flag_as_number(cell)
