"""Feature drift between new and training rows, by the population stability index.

    PSI = Σ (new − old) · log(new/old)

The sum is over the shares of rows in a feature's bins. Numbers, dates and text lengths are binned
by training decile. Categories have one bin for each level and one for unseen levels. Every feature
also has a bin for missing values.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from app.classifiers.weights import or_ones, sum_by
from app.compute.arrays import Flags, Floats, Ints
from app.pipeline.batch import Batch
from app.pipeline.schema import Schema

DECILES = np.arange(1, 10) / 10
MIN_SHARE = 1e-4
"""The share used for an empty bin, whose logarithm would otherwise be infinite."""


@dataclass(frozen=True)
class DriftReference:
    """The bin edges and bin counts of the training rows."""

    edges: Annotated[Floats, "features", "edges"]
    counts: Annotated[Ints, "bins"]

    @classmethod
    def of(cls, schema: Schema, batch: Batch) -> Self:
        ordered = np.sort(batch.values, axis=0)  # NaN sorts last
        ranks = np.outer(DECILES, (~np.isnan(ordered)).sum(axis=0)).astype(int)
        edges = np.nan_to_num(np.take_along_axis(ordered, ranks, axis=0).T)
        # Give a value that spans several deciles its own bin, so that a shift below it is detected.
        repeated = np.diff(edges, append=np.inf) == 0
        edges[repeated] = np.nextafter(edges[repeated], -np.inf)
        weights = or_ones(batch.weights, len(batch))
        sums = FeatureBins(schema, edges).count(batch.values, batch.weights)
        return cls(edges, effective_counts(sums, weights.sum(), float(weights @ weights)))


def psi_terms(new: Floats, old: Floats) -> Floats:
    """Return each bin's term of the PSI, given its shares of the new and training rows."""
    new, old = new.clip(MIN_SHARE), old.clip(MIN_SHARE)
    return np.asarray((new - old) * np.log(new / old))


def bin_starts(schema: Schema) -> Ints:
    """Return the index of each feature's first bin, followed by the total number of bins."""
    sizes = [
        2 + (len(schema.levels(f)) if f.type == "categorical" else len(DECILES))
        for f in schema.features
    ]
    return np.cumsum([0, *sizes])


def level_counts(schema: Schema, reference: DriftReference) -> list[Ints]:
    """Return each feature's counts after its first two bins. For a category, one for each level."""
    return [counts[2:] for counts in np.split(reference.counts, bin_starts(schema)[1:-1])]


class FeatureBins:
    """Counts the rows in every feature's bins, which are numbered across all the features.

    No number is assigned to a bin, which would take twice as long. The numbers above each edge are
    counted, and a bin's count is the difference between the counts of its two edges.
    """

    def __init__(self, schema: Schema, edges: Floats) -> None:
        starts, used = bin_starts(schema), schema.used
        categorical = np.array([feature.type == "categorical" for feature in schema.features])
        self._n_bins, self._unused_bins = int(starts[-1]), starts[:-1][~used]
        self._categories = np.flatnonzero(categorical & used)
        self._category_starts = starts[self._categories]
        self._numbers = np.flatnonzero(~categorical & used)
        self._number_bins = starts[self._numbers] + np.arange(len(DECILES) + 2)[:, None]
        # Every number is above the first of these edges, and a missing value is above none.
        self._edges = np.insert(np.sort(edges[self._numbers]).T, 0, -np.inf, axis=0)[:, :, None]

    def count(self, values: Floats, weights: Floats | None = None) -> Floats:
        """Return each bin's rows, or their summed weights. `values` is that of a `Batch`."""
        return np.asarray(self.count_runs(values, np.array([len(values)]), weights)[0])

    def count_runs(self, values: Floats, sizes: Ints, weights: Floats | None = None) -> Floats:
        """Count runs of consecutive rows apart, as runs by bins. Of several, none may be empty."""
        runs = len(sizes)

        def total(flags: Flags) -> Floats:
            if runs > 1:
                cells = flags if weights is None else flags * weights
                return np.add.reduceat(cells, sizes.cumsum() - sizes, axis=1, dtype=float)
            if weights is not None:
                return np.asarray(flags @ weights)[:, None]
            # NumPy counts bits several times faster than it sums booleans.
            bits = np.bitwise_count(np.packbits(flags, axis=1))
            return np.asarray(bits.sum(axis=1, dtype=float, keepdims=True))

        # A missing category goes to its feature's first bin, and an unseen one (-1) to the second.
        cells = values.T[self._categories]
        np.fmax(cells, -2, out=cells)
        cells += self._category_starts[:, None] + 2
        if runs > 1:
            cells += np.repeat(self._n_bins * np.arange(runs), sizes)
        repeated = None if weights is None else np.tile(weights, len(self._categories))
        counts = sum_by(cells.astype(np.int64).ravel(), repeated, runs * self._n_bins)
        counts = counts.reshape(runs, -1).T
        all_numbers = len(self._numbers) == values.shape[1]
        columns = np.ascontiguousarray(values.T if all_numbers else values.T[self._numbers])
        everyone = sizes if weights is None else total(np.ones((1, len(values)), bool))
        above = [total(columns > edge) for edge in self._edges]
        first = np.broadcast_to(everyone, (1, *above[0].shape))
        counts[self._number_bins] = -np.diff(above, axis=0, prepend=first, append=0)
        counts[self._unused_bins] = everyone
        return counts.T


def effective_counts(sums: Floats, total: float, squares: float) -> Ints:
    """Turn the bins' summed weights into counts of as many plain rows as would be as informative.

    That is Kish's total²/squares. Rounding the running sum keeps every feature at that many rows.
    """
    rows = round(total**2 / squares)
    return np.asarray(np.diff(np.rint(sums.cumsum() * (rows / total)), prepend=0).astype(np.int64))
