"""A histogram of positive and negative rows ordered by score, in bounded memory.

Each distinct score has its own bin until there are more than `capacity`. After that, scores that
differ only in their low bits share a bin. The bins do not depend on how the rows were partitioned,
and only the order within a bin is lost.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.classifiers.weights import or_ones
from app.compute.arrays import Flags, Floats, Ints

CAPACITY = 1 << 17


@dataclass(frozen=True)
class Ranking:
    """Score bins in ascending order, with the range and the summed row weights of each."""

    lows: Floats
    highs: Floats
    positives: Floats
    negatives: Floats
    capacity: int = CAPACITY
    dropped_bits: int = 0

    @classmethod
    def of(
        cls,
        scores: Floats,
        positive: Flags,
        capacity: int = CAPACITY,
        weights: Floats | None = None,
    ) -> "Ranking":
        order = np.argsort(scores)
        # Adding 0.0 turns −0.0 into 0.0, so that both share a bin.
        scores, sizes = scores[order] + 0.0, or_ones(weights, len(order))[order]
        hits = sizes * positive[order]
        return cls(scores, scores, hits, sizes - hits, capacity)._merge_bins()

    def __add__(self, other: "Ranking") -> "Ranking":
        return Ranking.merge([self, other])

    @classmethod
    def merge(cls, parts: Sequence["Ranking"]) -> "Ranking":
        lows = np.concatenate([each.lows for each in parts])
        order = np.argsort(lows, kind="stable")
        return cls(
            lows[order],
            np.concatenate([each.highs for each in parts])[order],
            np.concatenate([each.positives for each in parts])[order],
            np.concatenate([each.negatives for each in parts])[order],
            parts[0].capacity,
            max(each.dropped_bits for each in parts),
        )._merge_bins()

    def _merge_bins(self) -> "Ranking":
        if not len(self.lows):
            return self
        bits = self.dropped_bits
        while True:
            keys = self.lows.view(np.int64) >> bits
            starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
            if len(starts) <= self.capacity:
                break
            bits = max(bits + 1, 32)
        return Ranking(
            self.lows[starts],
            np.maximum.reduceat(self.highs, starts),
            np.add.reduceat(self.positives, starts),
            np.add.reduceat(self.negatives, starts),
            self.capacity,
            bits,
        )

    def as_percentiles(self) -> "Ranking":
        """Replace each score by its mid-rank percentile, from 0 to 1."""
        shares = (self.sizes.cumsum() - self.sizes / 2) / (self.sizes.sum() or 1)
        return replace(self, lows=shares, highs=shares, dropped_bits=0)

    def mirror(self) -> "Ranking":
        """Return the ranking for the opposite class: scores negated, and the counts swapped."""
        lows, highs = -self.highs[::-1], -self.lows[::-1]
        positives, negatives = self.negatives[::-1], self.positives[::-1]
        return replace(self, lows=lows, highs=highs, positives=positives, negatives=negatives)

    @property
    def sizes(self) -> Floats:
        return self.positives + self.negatives

    @property
    def has_mixed_scores(self) -> Flags:
        """A mask of the bins that hold more than one distinct score."""
        return self.highs > self.lows

    def find(self, scores: Floats) -> Ints:
        """Return the bin of each of the scores that were ranked."""
        return (np.searchsorted(self.lows, scores, side="right") - 1).clip(0)

    def cumulative_counts(self) -> tuple[Floats, Floats]:
        """Return the positives and negatives at or above each bin, each with a trailing 0."""
        tp, fp = np.cumsum([self.positives[::-1], self.negatives[::-1]], axis=1)[:, ::-1]
        return np.append(tp, 0), np.append(fp, 0)

    def auc(self) -> float | None:
        """Return the probability that a positive outranks a negative. A tie counts as one half."""
        beaten = np.cumsum(self.negatives) - self.negatives / 2
        return self._divide_by_pairs(float(self.positives @ beaten))

    def auc_gradients(self) -> tuple[Floats, Floats]:
        """Return the derivatives of `auc` by each bin's positives, and by its negatives.

        They come from DeLong's placements: the share of the other side that a row outranks.
        """
        p, n = self.positives.sum(), self.negatives.sum()
        beaten = (self.negatives.cumsum() - self.negatives / 2) / n
        beating = 1 - (self.positives.cumsum() - self.positives / 2) / p
        area = self.positives @ beaten / p
        return (beaten - area) / p, (beating - area) / n

    def ks(self) -> float | None:
        """Return the largest gap between the two sides' cumulative distributions of the score."""
        tp, fp = self.cumulative_counts()
        return self._divide_by_pairs(float(np.abs(tp * fp[0] - fp * tp[0]).max()))

    def average_precision(self) -> float | None:
        """Return the mean precision weighted by the gain in recall, or None without positives."""
        tp, fp = self.cumulative_counts()
        return float(self.positives @ (tp[:-1] / (tp + fp)[:-1]) / tp[0]) if tp[0] else None

    def average_precision_gradients(self) -> tuple[Floats, Floats]:
        """As `auc_gradients`. A row also counts in the precision at every lower threshold."""
        tp, fp = (counts[:-1] for counts in self.cumulative_counts())
        precision, reach, p = tp / (tp + fp), self.positives / (tp + fp), tp[0]
        as_negative = -(reach * precision).cumsum() / p
        own = precision - self.positives @ precision / p + reach.cumsum()
        return as_negative + own / p, as_negative

    def auc_error(self) -> float | None:
        """Return an upper bound on the error in `auc` that comes from binning."""
        return self._divide_by_pairs(
            float(self.positives @ (self.negatives * self.has_mixed_scores / 2))
        )

    def _divide_by_pairs(self, count: float) -> float | None:
        pairs = float(self.positives.sum()) * float(self.negatives.sum())
        return count / pairs if pairs else None
