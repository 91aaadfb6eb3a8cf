"""Statistics of logged rows, with outcomes and without: as they are stored, and as they add up."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from app.classifiers.predictions import Predictions
from app.classifiers.ranking import Ranking
from app.classifiers.weights import sum_by
from app.compute.arrays import Floats, Ints
from app.core.values import Label, as_text
from app.evaluation.definitions import LOG_LOSS
from app.evaluation.statistics import BINS, PredictionStats, ProbabilityStats

SCORE_BINS = 4_096
"""An hour's distinct scores, shared among the classes. Past this, close scores share a bin."""
MIN_SCORE_BINS = 128
# Machines may round a logarithm differently, and a row must leave the bin that it entered.
MIN_DROPPED_BITS = 16


@dataclass(frozen=True)
class StoredStats:
    """The statistics of some rows, from which those under any one label can be had too."""

    stats: PredictionStats
    log_losses: Floats
    """By class, the summed log loss if every row were of that class."""

    @classmethod
    def of(cls, answers: Predictions, y: Ints, sign: int) -> Self:
        """With a `sign` of -1, adding the result takes the rows away."""
        n_classes, nothing, ranked = answers.scores.shape[1], np.empty(0), []
        stats = PredictionStats.of(replace(answers, amounts={}), y, np.full(len(y), float(sign)))
        for ranking in stats.ranked:
            bounds = _capacity(n_classes), max(ranking.dropped_bits, MIN_DROPPED_BITS)
            ranked.append(Ranking(nothing, nothing, nothing, nothing, *bounds) + ranking)
        losses = np.zeros(n_classes)
        if answers.probabilities is not None:
            losses = sign * LOG_LOSS.terms(answers, np.arange(n_classes)[None], None).sum(axis=0)
        cells = y * n_classes + answers.choices
        sums = {
            name: sum_by(cells, sign * x, n_classes**2).reshape(n_classes, n_classes)
            for name, x in answers.amounts.items()
        }
        return cls(replace(stats, ranked=tuple(ranked), amounts=_unranked(sums)), losses)

    def __add__(self, other: "StoredStats | None") -> "StoredStats":
        if other is None:
            return self
        return StoredStats(self.stats + other.stats, self.log_losses + other.log_losses)

    def all_of_class(self, k: int) -> PredictionStats:
        """The statistics if every row's label were `k`."""
        stats, shares = self.stats, self.stats.probability_stats
        is_k = np.arange(len(stats.confusion))[:, None] == k
        if shares is not None:
            rows, sums, _ = shares.bins
            # A row's squared error is |p|² + 1 − 2p, with the p of its label. That was class 0.
            error = shares.squared_error + 2 * (sums[0].sum() - sums[k].sum())
            shares = ProbabilityStats(
                self.log_losses[k], error, np.array([rows, sums, rows * is_k])
            )
        ranked = tuple(
            replace(ranking, positives=ranking.sizes * hit, negatives=ranking.sizes * ~hit)
            for ranking, hit in zip(stats.ranked, is_k[-len(stats.ranked) :], strict=True)
        )
        sums = {name: each.confusion.sum(axis=0) * is_k for name, each in stats.amounts.items()}
        confusion = stats.confusion.sum(axis=0) * is_k
        return PredictionStats(confusion, shares, ranked, stats.rows, amounts=_unranked(sums))

    def pack(self) -> bytes | None:
        """One array: the sizes, the confusion matrices, probability totals, and each ranking."""
        stats, shares = self.stats, self.stats.probability_stats
        if stats.total <= 0:
            return None
        sizes = [len(stats.confusion), shares is not None]
        parts: list[ArrayLike] = [sizes, stats.confusion.ravel(), self.log_losses]
        parts += [each.confusion.ravel() for each in stats.amounts.values()]
        if shares is not None:
            parts += [[shares.log_loss, shares.squared_error], shares.bins.ravel()]
        for ranking in stats.ranked:
            bins = np.array([ranking.lows, ranking.highs, ranking.positives, ranking.negatives])
            bins = bins[:, ranking.sizes > 0]
            parts += [[bins.shape[1], ranking.dropped_bits], bins.ravel()]
        return zlib.compress(np.concatenate(parts, dtype="<f8").tobytes(), 1)

    @classmethod
    def unpack(cls, packed: bytes | None, amounts: Sequence[str], room: int = 1) -> Self | None:
        """`amounts` are the columns that the version's costs name. With `room`, sums of several
        hours keep that many times the bins of one."""
        if packed is None:
            return None
        rest = np.frombuffer(zlib.decompress(packed), "<f8")

        def take(*shape: int) -> Floats:
            nonlocal rest
            taken, rest = rest[: (size := math.prod(shape))], rest[size:]
            return taken.reshape(shape)

        n_classes, probabilistic = map(int, take(2))
        confusion, losses, shares, ranked = take(n_classes, n_classes), take(n_classes), None, []
        sums = _unranked({name: take(n_classes, n_classes) for name in amounts})
        if probabilistic:
            log_loss, squared_error = take(2).clip(0).tolist()
            shares = ProbabilityStats(log_loss, squared_error, take(3, n_classes, BINS).clip(0))
        while len(rest):
            n_bins, bits = map(int, take(2))
            lows, highs, ups, downs = take(4, n_bins)
            ranked.append(Ranking(lows, highs, ups, downs, room * _capacity(n_classes), bits))
        rows = int(confusion.sum())
        return cls(PredictionStats(confusion, shares, tuple(ranked), rows, amounts=sums), losses)


@dataclass(frozen=True)
class OutcomeStats:
    """Those of different versions can be added. Their classes are matched by name."""

    classes: Sequence[Label]
    labelled: PredictionStats | None = None
    unlabelled: PredictionStats | None = None
    """Only their scores and the classes given mean anything."""

    @classmethod
    def of(
        cls,
        classes: Sequence[Label],
        slots: Sequence[Sequence[bytes | None]],
        default: int | None,
        amounts: Sequence[str] = (),
    ) -> Self:
        """`slots` has the packed statistics of each one's labelled and unlabelled rows. `default`
        is the class of the unlabelled rows, if they have one."""
        labelled, unlabelled = (
            [StoredStats.unpack(packed, amounts, room=4) for packed in each]
            for each in zip(*slots, strict=True)
        )
        known = [each.stats for each in labelled if each]
        if default is None:
            return cls(classes, _merge(known), _merge([each.stats for each in unlabelled if each]))
        return cls(classes, _merge(known + [x.all_of_class(default) for x in unlabelled if x]))

    def __add__(self, other: "OutcomeStats") -> "OutcomeStats":
        mine, theirs = self, other
        if self.classes != other.classes:
            known = set(map(as_text, self.classes))
            classes = [*self.classes, *(c for c in other.classes if as_text(c) not in known)]
            mine, theirs = self._with_classes(classes), other._with_classes(classes)
        labelled = _add(mine.labelled, theirs.labelled)
        return OutcomeStats(mine.classes, labelled, _add(mine.unlabelled, theirs.unlabelled))

    def _with_classes(self, classes: list[Label]) -> "OutcomeStats":
        positions = {as_text(label): at for at, label in enumerate(classes)}
        own = [positions[as_text(label)] for label in self.classes]
        both = (
            each and _spread(each, own, len(classes)) for each in (self.labelled, self.unlabelled)
        )
        return OutcomeStats(classes, *both)


def _unranked(sums: Mapping[str, Floats]) -> dict[str, PredictionStats]:
    """Amounts are summed only by outcome and choice, which prices the decisions that were made."""
    return {name: PredictionStats(each, None, (), 0) for name, each in sums.items()}


def _add(one: PredictionStats | None, other: PredictionStats | None) -> PredictionStats | None:
    return one + other if one and other else one or other


def _merge(parts: Sequence[PredictionStats]) -> PredictionStats | None:
    """Each class's rankings are merged in one step, which matters with hundreds of classes."""
    if not parts:
        return None
    ranked = tuple(map(Ranking.merge, zip(*(each.ranked for each in parts), strict=True)))
    return replace(reduce(add, (replace(each, ranked=()) for each in parts)), ranked=ranked)


def _spread(stats: PredictionStats, own: list[int], n_classes: int) -> PredictionStats:
    """Over more classes, among which the version's are at `own`. It gave the others no chance."""
    confusion, shares = np.zeros((n_classes, n_classes)), stats.probability_stats
    confusion[np.ix_(own, own)] = stats.confusion
    if shares is not None:
        bins = np.zeros((3, n_classes, BINS))
        bins[0, :, 0] = stats.total
        bins[:, own] = shares.bins
        shares = replace(shares, bins=bins)
    lowest = np.array([-np.inf])
    never = Ranking(lowest, lowest, np.zeros(1), np.array([stats.total]))
    rankings = dict(zip(own, stats.rankings, strict=True))
    ranked = tuple(rankings.get(k, never) for k in (range(n_classes) if n_classes > 2 else [1]))
    return PredictionStats(confusion, shares, ranked, stats.rows)


def _capacity(n_classes: int) -> int:
    return max(MIN_SCORE_BINS, SCORE_BINS // n_classes)
