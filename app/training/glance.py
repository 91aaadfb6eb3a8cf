"""What a sample of the rows shows of each feature on its own, before any model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from app.classifiers.arrays import Floats, Ints, row_slices
from app.pipeline.drift import Reference, bin_starts, bins
from app.pipeline.schema import Schema
from app.training.examples import Examples
from app.training.study import Study

ROWS = 5_000
MIN_DISTINCT = 20


@dataclass(frozen=True)
class Glance:
    alone: Floats
    """The share of the baseline's errors that each feature avoids; NaN if it is unused or text."""
    association: Floats
    """With the label, on a scale that serves only to rank features. Text comes first."""
    copies: float
    """The share of rows that repeat another, where chance would not make them."""

    @classmethod
    def at(cls, study: Study) -> Self:
        schema, n_classes, drawn = study.schema, len(study.classes), study.whole.some(ROWS)
        some = drawn[_originals(drawn, schema)]
        columns = np.nan_to_num(some.batch.values.T, nan=1e300)
        runs = row_slices(len(columns), len(some) * n_classes, 1 << 20)
        errors = np.concatenate([_lone_errors(columns[run], some.y, n_classes) for run in runs])
        alone = (1 - errors / max(1, len(some) - np.bincount(some.y).max())).clip(0)
        is_text = np.array([feature.type == "text" for feature in schema.features])
        return cls(
            np.where([feature.used for feature in schema.features] & ~is_text, alone, np.nan),
            np.where(is_text, np.inf, _association(some, schema, n_classes)),
            1 - len(some) / len(drawn),
        )


def _originals(some: Examples, schema: Schema) -> Ints:
    """The first of equal rows, if two measurements each all but tell the others apart. Among
    coarser features, equal rows are to be expected, and all are kept."""
    values = np.nan_to_num(some.batch.values[:, [f.used for f in schema.features]], nan=1e300)
    keys = np.ascontiguousarray(values).view(f"V{8 * values.shape[1]}")
    firsts = np.sort(np.unique(keys, return_index=True)[1])
    distinct = 1 + np.count_nonzero(np.diff(np.sort(values[firsts], axis=0), axis=0), axis=0)
    fine = np.count_nonzero(distinct >= max(MIN_DISTINCT, len(firsts) / 2))
    return firsts if fine > 1 else np.arange(len(some))


def _association(some: Examples, schema: Schema, n_classes: int) -> Floats:
    """Pearson's χ² of class against decile or level, in deviations above its mean under chance."""
    starts = bin_starts(schema)
    cells = bins(schema, Reference.of(schema, some.batch).edges, some.batch)
    sizes, shares = np.bincount(cells.ravel(), None, starts[-1]), np.bincount(some.y) / len(some)
    terms = -sizes.astype(float)
    for k in np.flatnonzero(shares):
        own = np.bincount(cells[some.y == k].ravel(), None, starts[-1])
        terms += own**2 / (np.maximum(sizes, 1) * shares[k])
    freedom = (np.add.reduceat(np.sign(sizes), starts[:-1]) - 1).clip(1) * (n_classes - 1)
    return np.asarray((np.add.reduceat(terms, starts[:-1]) - freedom) / np.sqrt(2 * freedom))


def _lone_errors(columns: Floats, y: Ints, n_classes: int) -> Floats:
    """A row is voted on by the others with its value or, failing those, by the next ones."""
    order = np.argsort(columns, axis=1)
    values = np.take_along_axis(columns, order, axis=1)
    steps = np.diff(values, axis=1, prepend=values[:, :1])
    levels = (steps > 0).cumsum(axis=1) + len(y) * np.arange(len(columns))[:, None]
    own = y[order][:, :, None] == np.arange(n_classes)
    counts = np.bincount((levels * n_classes + y[order]).ravel(), minlength=own.size)
    votes = (counts.reshape(-1, n_classes)[levels] - own).astype(float)
    beside = np.pad(own, [(0, 0), (2, 2), (0, 0)])
    below, above = (
        beside[:, a : a + len(y)] * 1.0 + beside[:, a + 1 : a + 1 + len(y)] for a in (0, 3)
    )
    leaning = np.where(steps < np.roll(steps, -1, axis=1), 1.1, 0.9)[:, :, None]
    votes = np.where(votes.any(axis=2, keepdims=True), votes, leaning * below + above)
    winners = (votes + np.bincount(y, minlength=n_classes) / (100 * len(y))).argmax(axis=2)
    return np.asarray((winners != y[order]).sum(axis=1), np.float64)
