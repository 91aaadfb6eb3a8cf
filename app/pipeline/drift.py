"""How far new rows have moved from the training rows, by the population stability index.

    PSI = Σ (new − old) · log(new/old)

over the shares of rows in a feature's bins: the training deciles of a number, date or text
length, or the levels of a category with one more for unseen ones; and one for missing values.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from app.classifiers.arrays import Floats, Ints
from app.pipeline.batch import Batch
from app.pipeline.schema import Schema

DECILES = np.arange(1, 10) / 10
MIN_SHARE = 1e-4
"""Stands in for an empty bin, whose logarithm would be infinite."""


@dataclass(frozen=True)
class Reference:
    edges: Annotated[Floats, "features", "edges"]
    counts: Annotated[Ints, "bins"]

    @classmethod
    def of(cls, schema: Schema, batch: Batch) -> Self:
        ordered = np.sort(batch.values, axis=0)  # NaN sorts last
        ranks = np.outer(DECILES, (~np.isnan(ordered)).sum(axis=0)).astype(int)
        edges = np.nan_to_num(np.take_along_axis(ordered, ranks, axis=0).T)
        # A value that fills several deciles gets its own bin, or a fall below it would not show.
        repeated = np.diff(edges, append=np.inf) == 0
        edges[repeated] = np.nextafter(edges[repeated], -np.inf)
        return cls(edges, binned(schema, edges, batch))

    def indexes(self, schema: Schema, counts: Ints) -> Floats:
        """One for each feature, from the `binned` counts of the new rows."""
        starts = bin_starts(schema)
        old, new = ((c / c[: starts[1]].sum()).clip(MIN_SHARE) for c in (self.counts, counts))
        return np.asarray(np.add.reduceat((new - old) * np.log(new / old), starts[:-1]))


def bin_starts(schema: Schema) -> Ints:
    """Where each feature's bins begin, and last how many there are."""
    sizes = [
        2 + (len(schema.levels(f)) if f.type == "categorical" else len(DECILES))
        for f in schema.features
    ]
    return np.cumsum([0, *sizes])


def bins(schema: Schema, edges: Floats, batch: Batch) -> Ints:
    """Rows by features: the bin that each cell falls in, counted over all features."""
    values = batch.values
    deciles = sum((values > edge for edge in edges.T), np.zeros(values.shape, np.int8))
    coded = np.array([feature.type == "categorical" for feature in schema.features])
    own = np.where(coded, values + 2, deciles + 1)
    own[np.isnan(values) | [not feature.used for feature in schema.features]] = 0
    return np.asarray(own.astype(np.int64) + bin_starts(schema)[:-1])


def binned(schema: Schema, edges: Floats, batch: Batch) -> Ints:
    return np.bincount(bins(schema, edges, batch).ravel(), minlength=bin_starts(schema)[-1])
