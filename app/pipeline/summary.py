"""Summary statistics for fitting the preprocessing, gathered in one pass."""

from dataclasses import dataclass

import numpy as np

from app.classifiers.arrays import Floats, Ints
from app.classifiers.moments import Moments


@dataclass(frozen=True)
class Spread:
    """The mean, standard deviation, minimum and maximum of each column. NaN is skipped."""

    rows: int
    moments: Moments
    lows: Floats
    highs: Floats

    @classmethod
    def of(cls, values: Floats) -> "Spread":
        return cls(
            len(values),
            Moments.of(values, np.zeros(len(values), np.int64), 1, "diagonal"),
            np.fmin.reduce(values, axis=0, initial=np.inf),
            np.fmax.reduce(values, axis=0, initial=-np.inf),
        )

    def __add__(self, other: "Spread") -> "Spread":
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        return Spread(self.rows + other.rows, self.moments + other.moments, lows, highs)

    @property
    def missing(self) -> Ints:
        return np.asarray(self.rows - self.moments.counts[0], np.int64)

    @property
    def means(self) -> Floats:
        return np.asarray(self.moments.means[0])

    @property
    def deviations(self) -> Floats:
        """Standard deviations after mean imputation, with the divisor N."""
        return np.asarray(np.sqrt(self.moments.squares[0] / self.rows))


@dataclass(frozen=True)
class Summary:
    spread: Spread
    frequencies: dict[int, Ints]
    """For each categorical feature's index, the count of each level and then of missing values."""

    @classmethod
    def of(cls, values: Floats, n_levels: dict[int, int]) -> "Summary":
        frequencies = {
            position: np.bincount(
                np.nan_to_num(values[:, position], nan=n).astype(int), None, n + 1
            )
            for position, n in n_levels.items()
        }
        return cls(Spread.of(values), frequencies)

    def __add__(self, other: "Summary") -> "Summary":
        frequencies = {
            key: counts + other.frequencies[key] for key, counts in self.frequencies.items()
        }
        return Summary(self.spread + other.spread, frequencies)
