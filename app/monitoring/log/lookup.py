"""Finding logged rows by id."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.compute.arrays import Floats, Ints
from app.core.errors import NotFound
from app.core.values import quoted
from app.monitoring.log import index
from app.monitoring.log.ids import spellings
from app.monitoring.log.schemas import LoggedPrediction
from app.monitoring.log.segment_files import OWN_COLUMNS, decode_cell, read_segment
from app.monitoring.log.store import (
    ERASED,
    LogStore,
    Segment,
    find_segments,
    retention_start,
    retrying,
)
from app.registry.models import ModelState
from app.storage.schema import log_segments

_NUMBERS_PER_QUERY = 500


class Hits(NamedTuple):
    """Rows of one segment that have one of the wanted ids."""

    segment: Segment
    rows: Ints
    wanted: Ints
    """Each row's position among the wanted ids."""


def find_all(store: LogStore, model: str, row_id: str) -> Iterator[Hits]:
    """Every stored row with this id, unless it is erased."""
    texts = pa.array(spellings(row_id))
    for segment, wanted in _candidates(store, model, texts):
        if len((hits := _search(store, segment, texts, wanted)[0]).rows):
            yield hits


def find_latest(store: LogStore, state: ModelState, ids: Sequence[str]) -> list[Hits]:
    """For each of these distinct ids, its latest row within the retention period."""
    spelled = list(map(spellings, ids))
    texts = pa.array(chain.from_iterable(spelled), pa.string())
    id_of = np.repeat(np.arange(len(ids)), list(map(len, spelled)))
    latest = np.full(len(ids), retention_start(state.monitoring))
    holder, row = np.full(len(ids), -1), np.zeros(len(ids), np.int64)
    candidates = _candidates(store, state.name, texts)
    for position, (segment, wanted) in enumerate(candidates):
        if len(wanted := wanted[latest[id_of[wanted]] < segment.newest]):
            hits, times = _search(store, segment, texts, wanted)
            owners, newest_first = id_of[hits.wanted], np.argsort(times, kind="stable")[::-1]
            best = newest_first[np.unique(owners[newest_first], return_index=True)[1]]
            best = best[times[best] > latest[owners[best]]]
            found = owners[best]
            latest[found], holder[found], row[found] = times[best], position, hits.rows[best]
    return [
        Hits(candidates[position][0], row[found := np.flatnonzero(holder == position)], found)
        for position in np.unique(holder[holder >= 0])
    ]


def get_prediction(store: LogStore, state: ModelState, row_id: str) -> LoggedPrediction:
    def read() -> LoggedPrediction:
        if not (found := find_latest(store, state, [row_id])):
            raise _not_found(state, row_id)
        return _describe(store, found[0].segment, int(found[0].rows[0]))

    return retrying(read)


def _candidates(store: LogStore, model: str, ids: pa.Array) -> list[tuple[Segment, Ints]]:
    """The segments to search, newest first, each with the ids that it may hold."""
    hashes, number = index.hash_ids(ids), log_segments.c.number
    with store.database.read() as connection:
        open_segments = find_segments(connection, model, number.is_(None))
        nodes = index.nodes_for(connection, model, hashes)
    everything = np.arange(len(ids))
    candidates = [(segment, everything) for segment in open_segments]
    # A segment keeps its number for life, so the numbers need not be read in the same snapshot.
    wanted = index.search(store, nodes, hashes)
    numbers = sorted(wanted)
    for start in range(0, len(numbers), _NUMBERS_PER_QUERY):
        with store.database.read() as connection:
            some = number.in_(numbers[start : start + _NUMBERS_PER_QUERY])
            indexed = find_segments(connection, model, some)
        candidates += [(segment, wanted[segment.number or 0]) for segment in indexed]
    return sorted(candidates, key=lambda candidate: candidate[0].newest)[::-1]


def _search(store: LogStore, segment: Segment, ids: pa.Array, wanted: Ints) -> tuple[Hits, Floats]:
    layout = store.layout(segment.model, segment.version)
    table = read_segment(store.bucket, segment.blob, layout, ["id", "time"])
    positions = pc.index_in(table["id"], ids.take(wanted)).fill_null(-1).to_numpy()
    rows = np.flatnonzero(positions >= 0)
    if segment.erased:
        rows = rows[segment.codes()[rows] != ERASED]
    return Hits(segment, rows, wanted[positions[rows]]), table["time"].to_numpy()[rows]


def _describe(store: LogStore, segment: Segment, row: int) -> LoggedPrediction:
    layout = store.layout(segment.model, segment.version)
    (stored,) = read_segment(store.bucket, segment.blob, layout).slice(row, 1).to_pylist()
    cells = map(decode_cell, list(stored.values())[len(OWN_COLUMNS) :])
    used = {feature.name for feature in layout.inputs.features if feature.used}
    code = segment.codes()[row]
    return LoggedPrediction(
        id=int(stored["id"]) if stored["integer_id"] else stored["id"],
        time=datetime.fromtimestamp(stored["time"], UTC),
        version=segment.version,
        row={
            name: cell
            for name, cell in zip(layout.names, cells, strict=True)
            if cell is not None or name in used
        },
        classes=layout.classes,
        prediction=layout.classes[stored["choice"]],
        probabilities=stored["scores"] if layout.probabilistic else None,
        outcome=layout.classes[code] if code >= 0 else None,
    )


def _not_found(state: ModelState, row_id: str) -> NotFound:
    detail = f"The log of {quoted(state.name)} has no prediction with the id {quoted(row_id)}. "
    return NotFound("prediction_not_found", detail + absence_hint(state))


def absence_hint(state: ModelState) -> str:
    """Why a row may not be in the log."""
    if not state.monitoring.log:
        return f'The log is off: PUT {{"log": true}} to /models/{state.name}/monitoring.'
    return (
        "A row shows within 10 seconds of being served, and stays until it is erased or passes "
        "`retention_days` or `max_bytes`."
    )
