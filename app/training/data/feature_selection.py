"""Univariate feature selection, from statistics that are gathered once for each fold id.

A number or a date is tested by the one-way ANOVA F, and a category by Pearson's χ². The features
with the smallest p-values are kept. Among complete numbers, this is the order of the F statistics.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from app.classifiers.moments import Moments
from app.classifiers.weights import nonzero, sum_by
from app.compute.arrays import Floats, Ints
from app.pipeline.batch import Batch
from app.pipeline.schema import Schema


def selectable(schema: Schema) -> list[int]:
    """Return the positions of the features that compete. Texts and vectors are always kept."""
    return [
        position
        for position, feature in enumerate(schema.features)
        if feature.is_predictor and feature.type not in ("text", "vector")
    ]


@dataclass(frozen=True)
class ClassStats:
    """Each feature's distribution in each class."""

    moments: Moments
    tables: dict[int, Floats]
    """By a category's position: the weight of each level and then of the missing values, by
    class."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, schema: Schema, n_classes: int, batch: Batch, y: Ints) -> Self:
        tables = {}
        for position, feature in enumerate(schema.features):
            if feature.used and feature.type == "categorical":
                n_levels = len(schema.levels(feature))
                codes = np.nan_to_num(batch.values[:, position], nan=n_levels).astype(np.int64)
                cells = sum_by(codes * n_classes + y, batch.weights, (n_levels + 1) * n_classes)
                tables[position] = cells.reshape(-1, n_classes)
        values = schema.mask_special(batch.values)
        return cls(Moments.of(values, y, n_classes, "diagonal", batch.weights), tables)

    def __add__(self, other: "ClassStats") -> "ClassStats":
        tables = {
            position: table + other.tables[position] for position, table in self.tables.items()
        }
        return ClassStats(self.moments + other.moments, tables)

    @np.errstate(all="ignore")
    def best(self, schema: Schema, top: int, unit: float) -> tuple[int, ...]:
        """Return the positions of the `top` features, ascending. A weight of `unit` is one row."""
        from scipy import special

        moments = self.moments
        groups, rows = np.count_nonzero(moments.counts, axis=0), moments.counts.sum(axis=0) / unit
        between, within = (moments.between**2).sum(axis=0), moments.squares.sum(axis=0)
        statistics = (between / (groups - 1)) / (within / (rows - groups))
        p_values = special.fdtrc(groups - 1, rows - groups, statistics)
        for position, table in self.tables.items():
            chi_squared, freedom = _test_independence(table / unit)
            p_values[position] = special.chdtrc(freedom, chi_squared)
            statistics[position] = chi_squared / freedom if freedom else np.nan
        p_values, statistics = np.nan_to_num(p_values, nan=1), np.nan_to_num(statistics)
        # The statistic orders the p-values that underflow, and the name breaks exact ties.
        ranked = sorted(
            selectable(schema), key=lambda at: (p_values[at], -statistics[at], schema.names[at])
        )
        return tuple(sorted(ranked[:top]))


def _test_independence(table: Floats) -> tuple[float, int]:
    """Return Pearson's χ² and its degrees of freedom."""
    levels, classes = table.sum(axis=1), table.sum(axis=0)
    expected = np.outer(levels, classes) / table.sum()
    freedom = (np.count_nonzero(levels) - 1) * (np.count_nonzero(classes) - 1)
    return float(((table - expected) ** 2 / nonzero(expected)).sum()), int(freedom)
