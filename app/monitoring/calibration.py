"""How a version's probabilities compared with the outcomes of held-out rows.

Each class's probabilities are cut into groups. Within a group they are corrected by the linear map
that takes the held-out rows' mean probability to the share of them that were positive, and keeps
probabilities between 0 and 1. A model that was right is left as it is. One that was overconfident,
or was fitted with class weights, is put right.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from app.compute.arrays import Floats, Ints
from app.evaluation.schemas import Metrics
from app.evaluation.statistics import BINS
from app.pipeline.score_histogram import ScoreHistogram
from app.pipeline.score_reference import ScoreReference
from app.registry.upgrade import held_out_tenths, served_tenths

MAX_GROUPS = 24


@dataclass(frozen=True)
class HeldOutCalibration:
    """The arrays are classes by groups, in rising order of probability."""

    rows: Floats
    sums: Floats
    """The sum of those rows' probabilities."""
    positives: Floats
    groups: Ints | None
    """The group of each score bin, as classes by bins. None if the groups are tenths."""
    odds: Floats | None = None
    """Without held-out rows, the factor on each class's odds that undoes its class weight."""

    @classmethod
    def of_reference(cls, reference: ScoreReference, most: int = MAX_GROUPS) -> Self:
        """The groups are equal steps along the ROC curve, so a rare class gets its share."""
        rows, sums, positives = reference.rows, reference.sums, reference.positives
        steps = np.mean(group_shares(positives, rows), axis=0)
        size = int(np.clip(np.sqrt(rows[0].sum()) / 2, 3, most))
        groups = ((np.cumsum(steps, axis=1) - steps / 2) * size).astype(np.int64).clip(0, size - 1)
        # An empty bin joins the nearest filled one, so that no score falls in an empty group.
        groups = np.take_along_axis(groups, np.array([_nearest_filled(r) for r in rows]), axis=1)
        rows, sums, positives = _add_by_group(np.array([rows, sums, positives]), groups, size)
        return cls(rows, sums, positives, groups)

    @classmethod
    def in_tenths(cls, reference: ScoreReference) -> Self:
        """The groups are tenths of probability, as in `ProbabilityStats`."""
        means = reference.sums / reference.rows.clip(1e-300)
        tenths = ((means + 1e-9) * BINS).astype(np.int64).clip(0, BINS - 1)
        totals = np.array([reference.rows, reference.sums, reference.positives])
        rows, sums, positives = _add_by_group(totals, tenths, BINS)
        return cls(rows, sums, positives, None)

    @classmethod
    def of_curves(cls, metrics: Metrics) -> Self | None:
        """For a version that stored only its calibration curves."""
        if (tenths := held_out_tenths(metrics)) is None:
            return None
        rows, sums, positives = tenths
        return cls(rows, sums, positives, None)

    @classmethod
    def unknown(cls, n_classes: int, n_bins: int, correction: list[float] | None = None) -> Self:
        """No held-out rows: each bin is a group, and only class weights are corrected.

        A bin does not say which rivals its rows had, so a class is set against their mean.
        """
        nothing, odds = np.zeros((n_classes, n_bins)), None
        if correction is not None:
            factors = np.array(correction)[:, None]
            odds = factors * (n_classes - 1) / (factors.sum() - factors).clip(1e-300)
        return cls(nothing, nothing, nothing, np.tile(np.arange(n_bins), (n_classes, 1)), odds)

    def group(self, scores: ScoreHistogram) -> tuple[Floats, Floats]:
        """The histogram's rows and sums by group, with the shape (2, classes, groups)."""
        groups = served_tenths(scores, self.rows) if self.groups is None else self.groups
        size = self.rows.shape[1]
        return _add_by_group(scores.rows, groups, size), _add_by_group(scores.sums, groups, size)

    def correct(self, rows: Floats, sums: Floats) -> Floats:
        """How many of these rows, with these sums of probabilities, are expected to be positive."""
        if self.odds is not None:
            return np.asarray(
                rows * sums * self.odds / (sums * self.odds + rows - sums).clip(1e-300)
            )
        excess = self.positives - self.sums
        raised = (rows - sums) * excess.clip(0) / (self.rows - self.sums).clip(1e-300)
        lowered = sums * (-excess).clip(0) / self.sums.clip(1e-300)
        return np.asarray((sums + raised - lowered).clip(0, rows))

    @property
    def variances(self) -> Floats:
        """Of each group's share of positives, under Jeffreys' prior."""
        shares = (self.positives + 0.5) / (self.rows + 1)
        return np.asarray(shares * (1 - shares) / (self.rows + 1))


def group_shares(positives: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """Each group's share of its class's positives, and of its negatives."""
    ups, downs = (
        side / side.sum(axis=1, keepdims=True).clip(1e-12) for side in (positives, rows - positives)
    )
    return ups, downs


def _nearest_filled(rows: Floats) -> Ints:
    filled = np.flatnonzero(rows)
    return filled[np.searchsorted((filled[:-1] + filled[1:]) / 2, np.arange(len(rows)))]


def _add_by_group(values: Floats, groups: Ints, size: int) -> Floats:
    """Add up the last axis into `size` groups."""
    lines = np.arange(values[..., 0].size).reshape(*values.shape[:-1], 1)
    totals = np.bincount((lines * size + groups).ravel(), values.ravel(), lines.size * size)
    return totals.astype(float).reshape(*values.shape[:-1], size)
