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
from app.compute.arrays import Floats, Ints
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
        sums = bin_weights(schema, edges, batch)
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


def bins(schema: Schema, edges: Floats, batch: Batch) -> Ints:
    """Return each value's bin index, rows by features. Bins are numbered across all features."""
    values = batch.values
    deciles = sum((values > edge for edge in edges.T), np.zeros_like(values, np.int8))
    is_categorical = np.array([feature.type == "categorical" for feature in schema.features])
    found = np.add(deciles, 1, dtype=np.int64)
    found[:, is_categorical] = np.fmax(values[:, is_categorical] + 2, 0)
    found[np.isnan(values)] = found[:, [not feature.used for feature in schema.features]] = 0
    found += bin_starts(schema)[:-1]
    return np.asarray(found)


def bin_counts(schema: Schema, edges: Floats, batch: Batch) -> Ints:
    return np.bincount(bins(schema, edges, batch).ravel(), minlength=bin_starts(schema)[-1])


def bin_weights(schema: Schema, edges: Floats, batch: Batch) -> Floats:
    weights = None if batch.weights is None else np.tile(batch.weights, len(schema.features))
    return sum_by(bins(schema, edges, batch).ravel("F"), weights, bin_starts(schema)[-1])


def effective_counts(sums: Floats, total: float, squares: float) -> Ints:
    """Turn the bins' summed weights into counts of as many plain rows as would be as informative.

    That is Kish's total²/squares. Rounding the running sum keeps every feature at that many rows.
    """
    rows = round(total**2 / squares)
    return np.asarray(np.diff(np.rint(sums.cumsum() * (rows / total)), prepend=0).astype(np.int64))
