"""Decide which features have drifted: the change must be both beyond chance and large.

Beyond chance: each bin of a feature, and each split of a number's bins into low and high, is a
2 × 2 table of training rows against new rows. Each gets Fisher's exact test, which holds for any
counts on either side. A Bonferroni correction covers the tables of a feature, and the features.

Large: the population stability index, less what sampling adds to it, is at least 0.1. So a
trivial shift stays `stable` on any number of rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from app.compute.arrays import Flags, Floats, Ints
from app.evaluation.schemas import Drift, DriftLevel
from app.pipeline.drift import DriftReference, bin_starts, psi_terms
from app.pipeline.schema import Schema

FALSE_ALARM_RATE = 0.04
"""The most often that a batch from the training population has any feature above `stable`."""
LEVELS: tuple[DriftLevel, ...] = ("stable", "moderate", "large")
MODERATE, LARGE = 0.1, 0.25
MIN_LATEST_GAIN = 0.8


def rise_p_value(
    new: ArrayLike, new_rows: ArrayLike, old: ArrayLike, old_rows: ArrayLike
) -> Floats:
    """Fisher's one-sided test that `new` of `new_rows` is a larger share than `old` of `old_rows`.

    The hypergeometric tail falls faster than a geometric series, whose sum is returned. That is
    never below the exact p-value, and is close to it wherever it is small.
    """
    a, n, b, m = (np.asarray(each, float) for each in (new, new_rows, old, old_rows))
    point = np.exp(_log_choose(n, a) + _log_choose(m, b) - _log_choose(n + m, a + b))
    ratio = b * (n - a) / ((a + 1) * (m - b + 1))
    return np.where(ratio < 1, point / (1 - ratio).clip(1e-12), 1).clip(0, 1)


def _log_choose(n: Floats, k: Floats) -> Floats:
    return _log_factorial(n) - _log_factorial(k) - _log_factorial(n - k)


def _log_factorial(x: Floats) -> Floats:
    """Stirling's series, shifted by one to be accurate at 0. Servers do not load SciPy."""
    z = x + 2
    series = (z - 0.5) * np.log(z) - z + 0.5 * np.log(2 * np.pi) + 1 / (12 * z) - 1 / (360 * z**3)
    return np.asarray(series - np.log1p(x))


def excess_psi(new: Floats, old: Floats, starts: ArrayLike = (0,)) -> Floats:
    """The PSI of each run of bins from `starts`, less what sampling adds to it.

    Samples of m and n rows from one population, in B bins, have a PSI near (B − 1)(1/m + 1/n).
    Half a row is added to each bin in use, so that a bin that is empty by chance counts little.
    """
    starts = np.asarray(starts)
    in_use, sizes = (new + old) > 0, np.diff(starts, append=len(new))
    padded = [counts + in_use / 2 for counts in (new, old)]
    totals = [np.add.reduceat(counts, starts).clip(1) for counts in padded]
    shares = [
        counts / np.repeat(total, sizes) for counts, total in zip(padded, totals, strict=True)
    ]
    by_chance = (np.add.reduceat(in_use, starts) - 1) * (1 / totals[0] + 1 / totals[1])
    return np.asarray(np.add.reduceat(psi_terms(*shares), starts) - by_chance)


@dataclass(frozen=True)
class FeatureDrift:
    """The drift of every feature, as arrays in the schema's order. Counts are numbers of rows."""

    schema: Schema
    rows: int
    psi: Floats
    levels: Ints
    """Positions in `LEVELS`."""
    missing: Ints
    unseen: Ints
    out_of_range: Ints

    def entries(self, positions: Iterable[int]) -> list[Drift]:
        """The features at these positions, largest first."""
        entries = [
            Drift(
                feature=self.schema.names[at],
                psi=self.psi[at],
                level=LEVELS[self.levels[at]],
                missing=self.missing[at] / self.rows,
                unseen=self.unseen[at] / self.rows,
                out_of_range=self.out_of_range[at] / self.rows,
            )
            for at in positions
        ]
        return sorted(entries, key=lambda entry: -entry.psi)


class DriftTest:
    """Compares batches with one model's training rows."""

    def __init__(self, schema: Schema, reference: DriftReference) -> None:
        self.schema = schema
        self.used = np.flatnonzero([feature.used for feature in schema.features])
        self.bounds = bounds = bin_starts(schema)
        self.starts, sizes = bounds[:-1], np.diff(bounds)
        self.training = reference.counts
        self.training_rows = int(self.training[: sizes[0]].sum())
        self._owners = np.repeat(np.arange(len(sizes)), sizes)
        self._categorical = np.array([f.type == "categorical" for f in schema.features])
        self._is_date = np.array([f.type == "date" for f in schema.features])
        self._is_time = np.array([name == schema.time_column for name in schema.names])
        self._ordered = ~self._categorical[self._owners]
        self._training_below = self._cumulate(self.training, self.training_rows)
        self.expected_unseen = self._expect_unseen()
        """By feature, how many of the training rows might have been unseen in another sample."""
        pooled = np.array([name in schema.pooled for name in schema.names])
        self._pooled_bins = bounds[1:][pooled] - 1, self.starts[pooled] + 1

    def _expect_unseen(self) -> Floats:
        """New rows bring new levels about as often as training rows had a level of their own (the
        Good–Turing estimate). Levels seen twice are counted too, to allow for its error."""
        rare = np.where((self.training <= 2) & ~self._ordered, self.training, 0)
        rare[self.starts] = 0
        rare[self.starts + 1] = self.training[self.starts + 1] * self._categorical
        expected = np.add.reduceat(rare, self.starts).astype(float)
        for position, feature in enumerate(self.schema.features):
            if feature.name in self.schema.pooled:
                other = self.starts[position] + 1 + len(self.schema.levels(feature))
                pooled_levels = len(self.schema.pooled[feature.name])
                expected[position] += min(self.training[other], 2 * pooled_levels)
        return np.asarray(expected.clip(0, self.training_rows))

    def measure(self, bins: Ints, out_of_range: Ints) -> FeatureDrift:
        """`bins` counts at least one new row, in the layout of the training counts."""
        rows = int(bins.sum()) // len(self.starts)
        terms = psi_terms(bins / rows, self.training / self.training_rows)
        may_drift = ~self._counts_up(bins / rows - self.training / self.training_rows, bins / rows)
        return FeatureDrift(
            self.schema,
            rows,
            np.add.reduceat(terms, self.starts),
            np.digitize(self._significant_change(bins, rows), [MODERATE, LARGE]) * may_drift,
            bins[self.starts],
            bins[self.starts + 1] * self._categorical,
            out_of_range * may_drift,
        )

    def _counts_up(self, changes: Floats, shares: Floats) -> Flags:
        """The features that change only because time passes: the time column, and any date that
        has most of its rows in its latest bin, and has gained them nowhere else."""
        latest, gains = self.bounds[1:] - 1, np.add.reduceat(changes.clip(0), self.starts)
        is_later = (shares[latest] >= 0.5) & (changes[latest] >= MIN_LATEST_GAIN * gains)
        return np.asarray(self._is_time | (self._is_date & is_later))

    def _significant_change(self, bins: Ints, rows: int) -> Floats:
        """Each feature's change on the scale of the PSI, or 0 if chance could explain it."""
        new, old = self._discount_rare_levels(bins, rows)
        in_use = np.flatnonzero(new + old)
        splits = in_use[self._ordered[in_use]]
        owners = self._owners[np.append(in_use, splits)]
        new_counts = np.append(new[in_use], self._cumulate(bins, rows)[splits])
        old_counts = np.append(old[in_use], self._training_below[splits])
        tests = 2 * np.bincount(owners)[owners] * len(self.used)
        found = self._differ(new_counts, rows, old_counts, FALSE_ALARM_RATE / tests)

        change = np.zeros(len(self.starts))
        if found.any():
            # One bin among hundreds may have changed greatly while the whole looks like noise.
            a, b = new_counts[found] / rows, old_counts[found] / self.training_rows
            np.maximum.at(change, owners[found], psi_terms(a, b) + psi_terms(1 - a, 1 - b))
            change = np.where(change > 0, np.maximum(change, excess_psi(new, old, self.starts)), 0)
        return change

    def _discount_rare_levels(self, bins: Ints, rows: int) -> tuple[Floats, Floats]:
        """The new and training counts to compare, without the unseen levels that are expected.

        Where rare levels were pooled, it is chance that makes one of them pooled and not unseen.
        """
        new, old = bins.astype(float), self.training.astype(float)
        scale = self.training_rows / rows
        unseen = self.starts[self._categorical] + 1
        old[unseen] = np.clip(
            new[unseen] * scale, old[unseen], self.expected_unseen[self._categorical]
        )
        pooled, its_unseen = self._pooled_bins
        old[pooled] = np.clip(new[pooled] * scale, old[pooled] - old[its_unseen], old[pooled])
        return new, old

    def _cumulate(self, counts: Ints, rows: int) -> Ints:
        """The rows in each bin or a lower one of its feature."""
        return np.cumsum(counts) - self._owners * rows

    def _differ(self, new: Floats, rows: int, old: Floats, significance: Floats) -> Flags:
        n, m = rows, self.training_rows
        gap, share = new / n - old / m, (new + old) / (n + m)
        # A table within two standard errors is not significant, which saves most of the work.
        at = np.flatnonzero(gap**2 > 4 * share * (1 - share) * (1 / n + 1 / m))
        rose = gap[at] > 0
        a, b = np.where(rose, new[at], n - new[at]), np.where(rose, old[at], m - old[at])
        differs = np.zeros(len(new), bool)
        differs[at] = rise_p_value(a, n, b, m) <= significance[at]
        return differs
