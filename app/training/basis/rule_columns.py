"""Make the columns that rules may test, and store those that they came to use.

In a cross or a large category, a row's rate or count comes from the other inner folds, so its own
label never reaches it. What is stored comes from all rows, as a new row finds it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from app.compute.arrays import Bytes, Floats, Ints, row_slices
from app.pipeline.batch import UNSEEN
from app.pipeline.encoder import Encoder
from app.pipeline.layout import LOWEST_SLOT, Category
from app.pipeline.terms.base import Rows
from app.pipeline.terms.calendar import find_parts
from app.pipeline.terms.rule_columns import (
    CROSS_BITS,
    DIGITS,
    OPERATIONS,
    RuleColumns,
    apply_operation,
)
from app.training.basis.boosting import BINS, sample_rows
from app.training.data.training_data import Examples

INNER_FOLDS = 5
SMOOTHING = 5
"""A rate counts this many more rows at the overall rate."""
MAX_SMALL_LEVELS = 16
"""The rates of so few levels rest on so many rows that no one label shows in them."""
INDICATORS, MIN_INDICATED_SHARE = 8, 0.01
MAX_RATED_CLASSES = 4
CROSSED_FEATURES, CROSSES, EXTENDED_CROSSES, TRIPLES = 20, 12, 4, 6
CELL_PENALTY, MIN_CROSS_GAIN = 2, 10
COMBINED_NUMBERS, MIN_DISTINCT, FORMULAS = 64, 10, 12
SCREENED_ROWS, SCREENED_BINS, MIN_FORMULA_Z = 1_500, 16, 3


class LevelTable(NamedTuple):
    feature: int
    entries: Floats
    """By slot."""


class Formula(NamedTuple):
    operation: int
    operands: tuple[int, int]


class Cross(NamedTuple):
    features: tuple[int, ...]
    keys: Ints
    rates: Floats
    """For each key. A cell without rows has the rate 0."""


class RuleColumn(NamedTuple):
    values: Floats
    """In the training rows."""
    source: LevelTable | Formula | Cross | None = None
    """None for a number, a flag or a part of a date, which need nothing stored."""


@dataclass(frozen=True)
class ColumnMaker:
    encoder: Encoder
    rows: Examples
    truth: Floats
    weights: Floats
    folds: Ints
    """Each row's inner fold."""
    importances: Floats
    """By feature. Only the most important ones are combined."""

    @cached_property
    def _raw_numbers(self) -> Floats:
        """A constrained feature is made constant, so that no rule tests it."""
        layout = self.encoder.layout
        values = np.where(layout.schema.constrained, 0, Rows(self.encoder, self.rows.batch).values)
        return values.T[layout.number_features]

    @cached_property
    def _fills(self) -> Floats:
        known = (each[~np.isnan(each)] for each in self._raw_numbers)
        return np.array([np.median(each) if len(each) else 0.0 for each in known])

    @cached_property
    def _numbers(self) -> Floats:
        return np.where(np.isnan(self._raw_numbers), self._fills[:, None], self._raw_numbers)

    @cached_property
    def _categories(self) -> dict[int, Category]:
        layout = self.encoder.layout
        categories = layout.categories + layout.sparse_categories
        return {c.feature: c for c in categories if not layout.schema.constrained[c.feature]}

    @cached_property
    def _levels(self) -> dict[int, Ints]:
        """By category, each row's level. They count from 1, and 0 is an unknown level."""
        slots = np.fmax(self.rows.batch.values, LOWEST_SLOT) - LOWEST_SLOT
        found = self._categories.items()
        return {at: each.slots[slots[:, at].astype(np.intp)] - UNSEEN for at, each in found}

    def make(self, gradients: Floats, curvatures: Floats) -> list[RuleColumn]:
        """Return the columns in the order of `RuleColumns`. The derivatives are of the held-out
        loss of the model that the rules are to improve."""
        flags = np.isnan(self._raw_numbers[self.encoder.layout.flagged]) * 1.0
        parts = np.fmax(find_parts(Rows(self.encoder, self.rows.batch)).T, -1)
        return [
            *map(RuleColumn, (*self._numbers, *flags, *parts)),
            *(column for feature in self._categories for column in self._make_tables(feature)),
            *sorted(self._make_formulas(gradients, curvatures), key=lambda each: each.source or ()),
            *self._make_crosses(gradients, curvatures),
        ]

    def _sum_by_fold(self, cells: Ints, size: int, amounts: Floats) -> tuple[Floats, Floats]:
        """Return each cell's sum, and for each row its cell's sum over the other folds."""
        at = cells * INNER_FOLDS + self.folds
        by_fold = np.bincount(at, amounts, size * INNER_FOLDS).reshape(size, INNER_FOLDS)
        # Subtracting a row's own fold would leave its label in the rounding, where trees find it.
        others = by_fold @ (1 - np.eye(INNER_FOLDS))
        return by_fold.sum(axis=1), others.take(at)

    def _find_rates(self, cells: Ints, size: int) -> Iterator[tuple[Floats, Floats]]:
        """Yield a class's rate less its overall rate: by cell, and by row from the other folds."""
        totals, other_totals = self._sum_by_fold(cells, size, self.weights)
        shares = self.truth @ self.weights / self.weights.sum()
        for k in np.argsort(-shares, kind="stable")[:MAX_RATED_CLASSES]:
            sums, others = self._sum_by_fold(
                cells, size, (self.truth[k] - shares[k]) * self.weights
            )
            prior = SMOOTHING * max(1, 0.05 / max(min(shares[k], 1 - shares[k]), 1e-6))
            yield sums / (totals + prior), others / (other_totals + prior)

    def _make_tables(self, feature: int) -> Iterator[RuleColumn]:
        levels, category = self._levels[feature], self._categories[feature]
        size, by_slot = len(category.levels) + 1, category.slots - UNSEEN
        counts, other_counts = self._sum_by_fold(levels, size, self.weights)
        n_seen, commonest = np.count_nonzero(counts), np.argsort(-counts, kind="stable")
        for level in commonest[: INDICATORS if n_seen > 2 else n_seen - 1]:
            if counts[level] >= MIN_INDICATED_SHARE * counts.sum():
                yield RuleColumn(
                    (levels == level) * 1.0, LevelTable(feature, (by_slot == level) * 1.0)
                )
        is_large = n_seen > MAX_SMALL_LEVELS
        for rates, other_rates in self._find_rates(levels, size) if n_seen > 2 else ():
            yield RuleColumn(
                other_rates if is_large else rates[levels], LevelTable(feature, rates[by_slot])
            )
        if is_large:
            scale = INNER_FOLDS / (INNER_FOLDS - 1)
            yield RuleColumn(other_counts * scale, LevelTable(feature, counts[by_slot]))

    def _find_cells(self, features: Sequence[int]) -> tuple[Ints, Ints]:
        """Return the keys of the cells that have rows, and each row's cell."""
        digits = np.array([self._levels[at] for at in _pad(features)])
        keys, cells = np.unique((DIGITS @ digits).astype(np.int64), return_inverse=True)
        return keys, cells

    def _make_crosses(self, gradients: Floats, curvatures: Floats) -> Iterator[RuleColumn]:
        """Choose the crosses within whose cells the residuals are most alike."""
        features = sorted(self._categories, key=lambda at: -self.importances[at])[:CROSSED_FEATURES]

        def measure(crossed: tuple[int, ...]) -> float:
            sizes = [len(self._categories[at].levels) + 1 for at in crossed]
            if np.prod(sizes, dtype=float) <= 8 * len(self.rows):
                cells = np.ravel_multi_index(tuple(self._levels[at] for at in crossed), sizes)
            else:
                cells = self._find_cells(crossed)[1]
            return sum(
                float(
                    (
                        (np.bincount(cells, g) ** 2 - np.bincount(cells, g * g))
                        / (np.bincount(cells, h) + CELL_PENALTY)
                    ).sum()
                )
                for g, h in zip(gradients, curvatures, strict=True)
            )

        def choose(crosses: set[tuple[int, ...]], count: int) -> list[tuple[int, ...]]:
            ranked = sorted((-measure(each), each) for each in crosses)[:count]
            return [each for gain, each in ranked if -gain > MIN_CROSS_GAIN]

        pairs = choose(set(combinations(sorted(features), 2)), CROSSES)
        extended = pairs[:EXTENDED_CROSSES]
        triples = {tuple(sorted((*p, at))) for p in extended for at in features if at not in p}
        for crossed in pairs + choose(triples, TRIPLES):
            keys, cells = self._find_cells(crossed)
            for rates, other_rates in self._find_rates(cells, len(keys)):
                yield RuleColumn(other_rates, Cross(crossed, keys, rates))

    @np.errstate(all="ignore")
    def _make_formulas(self, gradients: Floats, curvatures: Floats) -> list[RuleColumn]:
        """Choose the formulas along which the residuals vary most, by a χ² over their bins."""
        rng, importances = (
            np.random.default_rng(0),
            self.importances[self.encoder.layout.number_features],
        )
        rows, scales = sample_rows(gradients, curvatures, SCREENED_ROWS, rng)
        # Ties are then in a random order, whatever the order of the table.
        order = rng.permutation(len(rows))[: len(rows) // SCREENED_BINS * SCREENED_BINS]
        numbers, residuals = self._numbers[:, rows[order]], (gradients[:, rows] * scales)[:, order]
        ranked = np.argsort(-importances, kind="stable").tolist()
        varied = [at for at in ranked if len(np.unique(numbers[at])) > MIN_DISTINCT]
        pairs = np.array(list(combinations(varied[:COMBINED_NUMBERS], 2)), np.int64).reshape(-1, 2)
        if not len(pairs):
            return []
        residuals = residuals - residuals.mean(axis=1, keepdims=True)
        scores = np.zeros((len(OPERATIONS), len(pairs)))
        for chunk in row_slices(len(pairs), len(order), 1 << 17):
            first, second = numbers[pairs[chunk, 0]], numbers[pairs[chunk, 1]]
            for operation in range(len(OPERATIONS)):
                ranks = apply_operation(operation, first, second).astype(np.float32).argsort(axis=1)
                for each in residuals:
                    binned = each.take(ranks).reshape(len(ranks), SCREENED_BINS, -1)
                    squares = binned.sum(axis=2) ** 2 / (np.vecdot(binned, binned) + 1e-12)
                    scores[operation, chunk] += squares.sum(axis=1)
        freedom = (SCREENED_BINS - 1) * len(residuals)
        columns = []
        for at in np.argsort(-scores.ravel(), kind="stable")[:FORMULAS].tolist():
            operation, pair = divmod(at, len(pairs))
            if scores.flat[at] > freedom + MIN_FORMULA_Z * np.sqrt(2 * freedom):
                a, b = pairs[pair].tolist()
                values = apply_operation(operation, self._numbers[a], self._numbers[b])
                columns.append(RuleColumn(np.nan_to_num(values), Formula(operation, (a, b))))
        return columns

    def store(
        self, columns: Sequence[RuleColumn], edges: Sequence[Floats], used: set[int]
    ) -> tuple[RuleColumns, Ints]:
        """Return what the `used` columns need, and where each column is then found."""
        sources = {at: each.source for at, each in enumerate(columns) if at in used}
        tables = {at: source for at, source in sources.items() if isinstance(source, LevelTable)}
        formulas = {at: source for at, source in sources.items() if isinstance(source, Formula)}
        crosses = {at: source for at, source in sources.items() if isinstance(source, Cross)}
        crossed = sorted({feature for cross in crosses.values() for feature in cross.features})
        entries = [self._categories[feature].slots - UNSEEN for feature in crossed]
        entries += [edges[at].searchsorted(table.entries) for at, table in tables.items()]
        defaults, keys, values = [], [np.zeros(0, np.int64)], [np.zeros(0)]
        for index, (at, cross) in enumerate(crosses.items()):
            defaults.append(edges[at].searchsorted(0.0))
            differs = (bins := edges[at].searchsorted(cross.rates)) != defaults[-1]
            keys.append(cross.keys[differs] + (index << CROSS_BITS))
            values.append(bins[differs] * 1.0)
        digits = [[crossed.index(at) for at in _pad(cross.features)] for cross in crosses.values()]
        stored = RuleColumns(
            self._fills,
            np.array(crossed + [table.feature for table in tables.values()], np.int64),
            np.array(list(map(len, entries)), np.int64),
            np.concatenate([np.zeros(0), *entries]),
            np.array([formula.operation for formula in formulas.values()], np.int64),
            np.array([formula.operands for formula in formulas.values()], np.int64).reshape(-1, 2),
            np.array(digits, np.int64).reshape(-1, len(DIGITS)),
            np.array(defaults, np.float64),
            np.concatenate(keys),
            np.concatenate(values),
        )
        positions, plain = np.arange(len(columns)), sum(each.source is None for each in columns)
        moved = [*tables, *formulas, *crosses]
        positions[moved] = plain + len(crossed) + np.arange(len(moved))
        return stored, positions


def _pad(features: Sequence[int]) -> list[int]:
    return [*features, features[-1]][: len(DIGITS)]


def bin_columns(columns: Sequence[RuleColumn]) -> tuple[Bytes, list[Floats]]:
    """Return each column's bins, and their edges. An edge lies midway between two values, and
    the edges are a little closer together in the tails."""
    even = np.arange(1, BINS) / BINS
    levels = 0.7 * even + 0.3 * np.sin(np.pi * even / 2) ** 2
    binned, all_edges = np.empty((len(columns), len(columns[0].values)), np.uint8), []
    for at, column in enumerate(columns):
        ordered = np.sort(column.values)
        steps = np.flatnonzero(np.diff(ordered))
        if len(steps) >= BINS:
            # Both ends of a run of equal values are taken, so that a common value stands alone.
            after = steps.searchsorted(levels * len(ordered))
            is_repeated = np.diff(after, append=-1) == 0
            steps = np.unique(steps.take(after - is_repeated, mode="clip"))
        all_edges.append(edges := ordered[steps] / 2 + ordered[steps + 1] / 2)
        binned[at] = edges.searchsorted(column.values)
    return binned, all_edges
