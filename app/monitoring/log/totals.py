"""Totals of the log's rows, by version and hour, so that the monitor need not read the rows.

They change in the transaction that changes the rows: a row's old share is subtracted, and its new
one is added.
"""

import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sqlalchemy import Connection, delete, insert, select

from app.classifiers.predictions import Predictions
from app.classifiers.ranking import Ranking
from app.compute.arrays import Floats
from app.evaluation.statistics import BINS, PredictionStats, ProbabilityStats
from app.monitoring.count_store import HOUR
from app.monitoring.log.store import SECOND, LogLayout, LogRow, LogStore
from app.storage.schema import log_totals

SCORE_BINS = 4_096
"""An hour's distinct scores, shared among the classes. Past this, close scores share a bin."""
MIN_SCORE_BINS = 128
# Machines may round a logarithm differently, and a row must leave the bin that it entered.
MIN_DROPPED_BITS = 16


def measure(
    store: LogStore, log: str, version: int, boundaries: Sequence[float]
) -> list[PredictionStats | None]:
    """The statistics between each boundary and the next, which are whole hours since the epoch."""
    table = log_totals.c
    query = select(table.start, table.labelled).filter_by(model=log, version=version)
    query = query.where(table.start >= int(boundaries[0]), table.start < int(boundaries[-1]))
    periods: list[PredictionStats | None] = [None] * (len(boundaries) - 1)
    with store.database.read() as connection:
        query = query.where(table.labelled.is_not(None))
        for start, packed in connection.execute(query.execution_options(yield_per=24)):
            stats, at = _unpack(packed, room=4), bisect_right(boundaries, start) - 1
            periods[at] = stats if (earlier := periods[at]) is None else earlier + stats
    return periods


def update_totals(
    store: LogStore,
    connection: Connection,
    log: str,
    removed: Iterable[LogRow] = (),
    added: Iterable[LogRow] = (),
) -> None:
    """A row that changes is removed as it was, and added as it is."""
    slots: defaultdict[tuple[int, int], tuple[list[LogRow], ...]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate([removed, added]):
        for row in rows:
            slots[row.version, row.time // (HOUR * SECOND) * HOUR][side].append(row)
    for (version, start), (old, new) in slots.items():
        key = {"model": log, "version": version, "start": start}
        removal = delete(log_totals).filter_by(**key).returning(log_totals)
        stored: Any = connection.execute(removal).mappings().first() or {}
        size = stored.get("size", 0) + sum(row.size for row in new) - sum(row.size for row in old)
        labelled = _change(store.layout(connection, log, version), stored.get("labelled"), old, new)
        if size:
            connection.execute(insert(log_totals), key | {"size": size, "labelled": labelled})


def _change(
    layout: LogLayout, packed: bytes | None, old: list[LogRow], new: list[LogRow]
) -> bytes | None:
    terms = [
        _statistics(layout, counted, sign)
        for rows, sign in ((new, 1), (old, -1))
        if (counted := [row for row in rows if row.outcome is not None and not row.superseded])
    ]
    if not terms:
        return packed
    total = sum(terms, _unpack(packed)) if packed else sum(terms[1:], terms[0])
    return _pack(total) if total.total > 0 else None


def _statistics(layout: LogLayout, rows: list[LogRow], sign: int) -> PredictionStats:
    scores = np.frombuffer(b"".join(row.scores for row in rows), "<f8").reshape(len(rows), -1)
    choices, y = np.array([row.choice for row in rows]), np.array([row.outcome for row in rows])
    answers = Predictions(scores, choices, scores if layout.probabilistic else None)
    stats = PredictionStats.of(answers, y, np.full(len(y), float(sign)))
    capacity, nothing, ranked = _capacity(len(layout.classes)), np.empty(0), []
    for ranking in stats.ranked:
        bits = max(ranking.dropped_bits, MIN_DROPPED_BITS)
        ranked.append(Ranking(nothing, nothing, nothing, nothing, capacity, bits) + ranking)
    return replace(stats, ranked=tuple(ranked))


def _capacity(n_classes: int) -> int:
    return max(MIN_SCORE_BINS, SCORE_BINS // n_classes)


def _pack(stats: PredictionStats) -> bytes:
    """One array: the sizes, the confusion matrix, the probability totals, and each ranking."""
    shares = stats.probability_stats
    parts: list[ArrayLike] = [[len(stats.confusion), shares is not None], stats.confusion.ravel()]
    if shares is not None:
        parts += [[shares.log_loss, shares.squared_error], shares.bins.ravel()]
    for ranking in stats.ranked:
        bins = np.array([ranking.lows, ranking.highs, ranking.positives, ranking.negatives])
        bins = bins[:, ranking.sizes > 0]
        parts += [[bins.shape[1], ranking.dropped_bits], bins.ravel()]
    return zlib.compress(np.concatenate(parts, dtype="<f8").tobytes(), 1)


def _unpack(packed: bytes, room: int = 1) -> PredictionStats:
    """With `room`, sums of several hours keep that many times the bins of one."""
    rest = np.frombuffer(zlib.decompress(packed), "<f8")

    def take(*shape: int) -> Floats:
        nonlocal rest
        taken, rest = rest[: (size := int(np.prod(shape)))], rest[size:]
        return taken.reshape(shape)

    n_classes, probabilistic = map(int, take(2))
    confusion, shares, ranked = take(n_classes, n_classes), None, []
    if probabilistic:
        log_loss, squared_error = take(2).clip(0).tolist()
        shares = ProbabilityStats(log_loss, squared_error, take(3, n_classes, BINS).clip(0))
    while len(rest):
        n_bins, bits = map(int, take(2))
        lows, highs, positives, negatives = take(4, n_bins)
        ranked.append(Ranking(lows, highs, positives, negatives, room * _capacity(n_classes), bits))
    return PredictionStats(confusion, shares, tuple(ranked), int(confusion.sum()))
