"""Two kinds of rows in the order of a score, in bounded memory.

Each distinct score has a bin until there are more than `capacity`. Then scores share a bin when
they agree in all but their last bits. The bins depend on the rows alone, not on how they were
partitioned, and the only thing lost is the order inside a bin.
"""

from dataclasses import dataclass, replace

import numpy as np

from app.classifiers.arrays import Flags, Floats, Ints

CAPACITY = 1 << 17


@dataclass(frozen=True)
class Ranking:
    """Bins in rising order."""

    lows: Floats
    highs: Floats
    positives: Ints
    negatives: Ints
    capacity: int = CAPACITY
    dropped_bits: int = 0

    @classmethod
    def of(cls, scores: Floats, positive: Flags, capacity: int = CAPACITY) -> "Ranking":
        order = np.argsort(scores)
        scores, hits = scores[order] + 0.0, positive[order].astype(np.int64)  # no negative zero
        return cls(scores, scores, hits, 1 - hits, capacity)._binned()

    def __add__(self, other: "Ranking") -> "Ranking":
        lows = np.concatenate([self.lows, other.lows])
        order = np.argsort(lows, kind="stable")
        return Ranking(
            lows[order],
            np.concatenate([self.highs, other.highs])[order],
            np.concatenate([self.positives, other.positives])[order],
            np.concatenate([self.negatives, other.negatives])[order],
            self.capacity,
            max(self.dropped_bits, other.dropped_bits),
        )._binned()

    def _binned(self) -> "Ranking":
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
        """Each score replaced by the share of rows below it."""
        shares = (self.sizes.cumsum() - self.sizes / 2) / max(1, self.sizes.sum())
        return replace(self, lows=shares, highs=shares, dropped_bits=0)

    def mirrored(self) -> "Ranking":
        """The same rows as the other kind sees them."""
        lows, highs = -self.highs[::-1], -self.lows[::-1]
        positives, negatives = self.negatives[::-1], self.positives[::-1]
        return replace(self, lows=lows, highs=highs, positives=positives, negatives=negatives)

    @property
    def sizes(self) -> Ints:
        return self.positives + self.negatives

    @property
    def blurred(self) -> Flags:
        """The bins that hold more than one score."""
        return self.highs > self.lows

    def above(self) -> tuple[Ints, Ints]:
        """The positives and the negatives from each bin upwards, and last of all none."""
        hits, misses = np.cumsum([self.positives[::-1], self.negatives[::-1]], axis=1)[:, ::-1]
        return np.append(hits, 0), np.append(misses, 0)

    def auc(self) -> float | None:
        """The chance that a positive outranks a negative; a tie counts a half."""
        beaten = np.cumsum(self.negatives) - self.negatives / 2
        return self._per_pair(float(self.positives @ beaten))

    def auc_error(self) -> float | None:
        """The most by which `auc` can be off."""
        return self._per_pair(float(self.positives @ (self.negatives * self.blurred / 2)))

    def _per_pair(self, count: float) -> float | None:
        pairs = float(self.positives.sum()) * float(self.negatives.sum())
        return count / pairs if pairs else None
