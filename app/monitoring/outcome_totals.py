"""Statistics of the logged rows that have outcomes, by version and by the hour they were served in.

They change in the transaction that changes an outcome: the row's old share is subtracted and its
new one added. So the monitor reads one record an hour, however many rows are logged.
"""

import zlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sqlalchemy import Connection, delete, insert, select

from app.classifiers.predictions import Predictions
from app.classifiers.ranking import Ranking
from app.compute.arrays import Floats
from app.evaluation.statistics import BINS, PredictionStats, ProbabilityStats
from app.monitoring.count_store import HOUR
from app.storage.database import Database
from app.storage.schema import outcome_totals

SCORE_BINS = 4_096
"""An hour's distinct scores, shared among the classes. Past this, close scores share a bin."""
MIN_SCORE_BINS = 128
# Machines may round a logarithm differently, and a row must leave the bin that it entered.
MIN_DROPPED_BITS = 16


def measure(
    database: Database, model: str, version: int, boundaries: Sequence[float]
) -> list[PredictionStats | None]:
    """The statistics between each boundary and the next, which are whole hours since the epoch."""
    table = outcome_totals.c
    query = select(table.start, table.stats).filter_by(model=model, version=version)
    query = query.where(table.start >= int(boundaries[0]), table.start < int(boundaries[-1]))
    periods: list[PredictionStats | None] = [None] * (len(boundaries) - 1)
    with database.read() as connection:
        for start, packed in connection.execute(query.execution_options(yield_per=24)):
            stats, at = _unpack(packed, room=4), bisect_right(boundaries, start) - 1
            periods[at] = stats if (earlier := periods[at]) is None else earlier + stats
    return periods


def change_totals(
    connection: Connection,
    model: str,
    version: int,
    times: Floats,
    answers: Predictions,
    old: NDArray[np.int16],
    new: NDArray[np.int16],
) -> None:
    """Move rows from their `old` true class to their `new`. A negative class is none."""
    starts = (times // HOUR * HOUR).astype(np.int64)
    for start in np.unique(starts[(old >= 0) | (new >= 0)]).tolist():
        key = {"model": model, "version": version, "start": start}
        removal = delete(outcome_totals).filter_by(**key).returning(outcome_totals.c.stats)
        terms = [_unpack(packed) for packed in connection.scalars(removal)]
        for sign, classes in ((1, new), (-1, old)):
            if (rows := (starts == start) & (classes >= 0)).any():
                y = classes[rows].astype(np.int64)
                stats = PredictionStats.of(answers[rows], y, np.full(len(y), float(sign)))
                terms.append(_bounded(stats))
        if (total := sum(terms[1:], terms[0])).total > 0:
            connection.execute(insert(outcome_totals).values(**key, stats=_pack(total)))


def _capacity(n_classes: int) -> int:
    return max(MIN_SCORE_BINS, SCORE_BINS // n_classes)


def _bounded(stats: PredictionStats) -> PredictionStats:
    capacity, ranked = _capacity(len(stats.confusion)), []
    for ranking in stats.ranked:
        bits = max(ranking.dropped_bits, MIN_DROPPED_BITS)
        nothing = np.empty(0)
        ranked.append(Ranking(nothing, nothing, nothing, nothing, capacity, bits) + ranking)
    return replace(stats, ranked=tuple(ranked))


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
