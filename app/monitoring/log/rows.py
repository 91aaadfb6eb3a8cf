"""Adding, changing and removing the log's rows. Each function keeps the totals in step."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple
from sqlalchemy import ColumnElement, Connection, bindparam, delete, select, update

from app.classifiers.predictions import Predictions
from app.core.ids import RowId
from app.monitoring.log.store import SECOND, LogRow, LogStore, id_key, now, rows_with_ids
from app.monitoring.log.totals import update_totals
from app.storage.database import insert_rows, slices
from app.storage.schema import log_erasures, log_writes, predictions

ROW_BYTES = 260
"""What a row takes besides its id, cells and scores: its other columns, its index entries, and
its share of the pages' unused space."""

_ENCODER = msgspec.json.Encoder()
_HAS_SERIAL = predictions.c.serial.in_(bindparam("serials", expanding=True))


def make_rows(
    version: int,
    ids: Sequence[RowId],
    times: Sequence[int],
    served_at: Sequence[int],
    answers: Predictions,
    cells: Iterable[Sequence[Any]],
) -> list[LogRow]:
    """Each row's `cells` are in the order of its layout's names."""
    scores = answers.scores if answers.probabilities is None else answers.probabilities
    scores = np.column_stack([scores, *answers.amounts.values()])
    width = 8 * scores.shape[1]
    packed = np.ascontiguousarray(scores, "<f8").view(f"V{width}").ravel().tolist()
    id_texts, texts = _json_texts(ids), _json_texts(cells)
    sizes = [
        ROW_BYTES + width + len((x + y).encode()) for x, y in zip(id_texts, texts, strict=True)
    ]
    columns = map(id_key, ids), times, served_at, answers.choices.tolist(), packed, sizes
    unlabelled = repeat(None), repeat(False)
    return list(map(LogRow, repeat(None), repeat(version), *columns, *unlabelled, id_texts, texts))


def _json_texts(values: Iterable[Any]) -> list[str]:
    return _ENCODER.encode_lines(values).decode().split("\n")[:-1]


def claim_writes(connection: Connection, keys: Sequence[bytes]) -> set[bytes]:
    """Return the keys that no earlier transaction has claimed.

    So a write can be repeated if its commit may have been lost, and a request if its answer was.
    """
    new = set(keys)
    for some in slices(keys):
        new -= set(connection.scalars(select(log_writes.c.key).where(log_writes.c.key.in_(some))))
    insert_rows(connection, log_writes, ["key", "written_at"], [(key, now()) for key in new])
    return new


def without_erased(
    connection: Connection, log: str, rows: list[LogRow], waited: int = 0
) -> list[LogRow]:
    """Leave out the rows whose id was erased while they were on their way to the log.

    A file's rows have `waited` in their job for some microseconds before they are served.
    """
    since = min((row.served_at for row in rows), default=0) - waited
    notes = log_erasures.c
    query = select(notes.digest, notes.erased_at).filter_by(model=log)
    query = query.where(notes.erased_at >= since / SECOND).order_by(notes.erased_at)
    erased_at = {bytes.fromhex(digest): at * SECOND for digest, at in connection.execute(query)}
    return [row for row in rows if row.served_at - waited > erased_at.get(row.id_key, 0)]


def add_rows(store: LogStore, connection: Connection, log: str, rows: list[LogRow]) -> None:
    """A row with a time of its own supersedes any earlier one with its id and that time."""
    if timed := [row for row in rows if row.time != row.served_at]:
        _supersede(store, connection, log, timed)
    names = ["model", *LogRow.__struct_fields__[1:]]
    insert_rows(connection, predictions, names, [(log, *astuple(row)[1:]) for row in rows])
    update_totals(store, connection, log, added=rows)


def reinstate(store: LogStore, connection: Connection, log: str, removed: list[LogRow]) -> None:
    """Give the place of each removed row, and its outcome, to the last row that it superseded."""
    if current := {(row.id_key, row.time): row for row in removed if not row.superseded}:
        rows = _at_same_times(connection, log, [*current.values()], predictions.c.superseded)
        last = {(row.id_key, row.time): row for row in rows if (row.id_key, row.time) in current}
        after = [copy(row) for row in last.values()]
        for row in after:
            _hand_over(store, connection, log, current[row.id_key, row.time], row)
        change_rows(store, connection, log, [*last.values()], after)


def _supersede(store: LogStore, connection: Connection, log: str, new: list[LogRow]) -> None:
    before = _at_same_times(connection, log, new, ~predictions.c.superseded)
    after = [copy(row) for row in before]
    current = {(row.id_key, row.time): row for row in after}
    for row in new:
        if (other := current.setdefault(key := (row.id_key, row.time), row)) is row:
            continue
        if other.served_at > row.served_at:  # Another process was quicker to store a later row.
            row.superseded = True
        else:
            _hand_over(store, connection, log, other, row)
            current[key] = row
    change_rows(store, connection, log, before, after)


def _at_same_times(
    connection: Connection, log: str, rows: list[LogRow], state: ColumnElement[bool]
) -> list[LogRow]:
    """At least the stored rows that share an id and a time with one of these."""
    times = [row.time for row in rows]
    within = predictions.c.time.between(min(times), max(times))
    return rows_with_ids(connection, log, (row.id_key for row in rows), within, state)


def _hand_over(store: LogStore, connection: Connection, log: str, old: LogRow, new: LogRow) -> None:
    """The outcome stays with the old row only if the new one's version lacks its class."""
    old.superseded, new.superseded = True, False
    if old.outcome is not None:
        label = store.layout(connection, log, old.version).classes[old.outcome]
        if (found := store.layout(connection, log, new.version).matcher.find(label)) is not None:
            old.outcome, new.outcome = None, found


def change_rows(
    store: LogStore,
    connection: Connection,
    log: str,
    before: list[LogRow],
    after: list[LogRow],
    labelled_at: int | None = None,
) -> None:
    """Store the new `outcome` and `superseded` of rows, where they differ."""
    changes = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    serials = defaultdict(list)
    for _, row in changes:
        serials[row.outcome, row.superseded].append(row.serial)
    for (outcome, superseded), every in serials.items():
        change = update(predictions).values(outcome=outcome, superseded=superseded)
        for some in slices(every):
            connection.execute(change.where(_HAS_SERIAL), {"serials": some})
    olds, news = [old for old, _ in changes], [new for _, new in changes]
    update_totals(store, connection, log, olds, news, labelled_at)


def remove_rows(store: LogStore, connection: Connection, log: str, rows: list[LogRow]) -> None:
    for some in slices([row.serial for row in rows]):
        connection.execute(delete(predictions).where(_HAS_SERIAL), {"serials": some})
    update_totals(store, connection, log, removed=rows)
