"""Accuracy and ROC AUC without labels, from corrected probabilities.

A row with probability p of a class counts as p of a positive and 1 − p of a negative. That gives a
confusion matrix and a ROC curve. The variance of either figure has three parts:

- the chance in these rows' outcomes;
- the chance in the held-out outcomes that the correction rests on;
- an allowance for the correction suiting these rows less well, which grows with the distance
  between their scores and the held-out ones. Its size was set by simulation.

The first two are carried to the figure by its gradient in each group's number of positives.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from app.compute.arrays import Floats
from app.evaluation.schemas import Metrics
from app.monitoring.calibration import HeldOutCalibration, group_shares
from app.monitoring.schemas import Estimated, EstimatedFigure
from app.pipeline.score_histogram import ScoreHistogram

Z = 1.96
SHIFT_ERROR = 0.04
"""The standard error that a complete change of the scores would add."""
VOTE_ERROR = 0.2
"""The same, further, for the vote of one neighbour. It falls with the root of their number."""
TIE_ERROR = 0.2
"""The same for the share of the pairs within a group that are ordered rightly."""
PRIOR_ROWS = 100


class _Figure(NamedTuple):
    value: float
    variance: float


@dataclass(frozen=True)
class PerformanceEstimator:
    calibration: HeldOutCalibration
    concordance: Floats
    """For each class, the share of the pairs within a group that its scores order rightly."""
    votes: int | None = None
    """How many neighbours each probability is a vote of, if it is one."""

    @classmethod
    def of(
        cls, calibration: HeldOutCalibration, validation: Metrics | None, votes: int | None = None
    ) -> Self:
        """The concordance is that which makes the groups give the validation's ROC AUC."""
        if validation is None:
            return cls(calibration, np.full(len(calibration.rows), 0.5))
        positives, negatives = group_shares(calibration.positives, calibration.rows)
        between = (positives * _below(negatives)).sum(axis=1)
        within = (positives * negatives).sum(axis=1).clip(1e-12)
        areas = np.array([each.roc_auc or 0.5 for each in validation.per_class])
        return cls(calibration, ((areas - between) / within).clip(0.5, 1), votes)

    def estimate(self, scores: ScoreHistogram, unfamiliar: float = 0) -> Estimated:
        """`unfamiliar` is the share of rows with a cell unlike any in training. Nothing is known
        of the probabilities of those, so the lower bounds let every one of them be wrong."""
        rows, sums = self.calibration.group(scores)
        positives = self.calibration.correct(rows, sums)
        if self.votes is not None:
            held_out = self.calibration.rows, self.calibration.sums
            live = rows.sum(axis=0), sums.sum(axis=0)
            change = _shrink_votes(rows, sums, *live, self.votes)
            change -= _shrink_votes(rows, sums, *held_out, self.votes)
            # A few rows say little about their own spread.
            positives = (positives + change / (1 + PRIOR_ROWS / rows[:, 0].sum())).clip(0, rows)
        all_rows, all_positives = rows.sum(axis=0), positives.sum(axis=0)
        variances = all_positives * (1 - all_positives / all_rows.clip(1))
        variances += all_rows**2 * self.calibration.variances
        shift = self._shift(all_rows)
        accuracy = _accuracy(rows, positives, variances)
        auc = self._roc_auc(all_rows, all_positives, variances, shift)
        corrected = bool(self.calibration.rows.any())

        def interval(figure: _Figure) -> EstimatedFigure:
            allowance = shift**2 * (SHIFT_ERROR**2 + VOTE_ERROR**2 / (self.votes or np.inf))
            error = np.sqrt(figure.variance + allowance) if corrected else 1
            ends = figure.value + np.array([0, -Z * error - unfamiliar, Z * error])
            value, low, high = ends.clip(0, 1)
            return EstimatedFigure(value=value, low=low, high=high)

        return Estimated(
            accuracy=interval(accuracy),
            roc_auc=None if auc is None else interval(auc),
            corrected=corrected,
        )

    def _shift(self, rows: Floats) -> float:
        """The total variation distance from the held-out scores, for the class that moved most."""
        held_out = self.calibration.rows / max(1, self.calibration.rows[0].sum())
        return float(np.abs(rows / rows[0].sum() - held_out).sum(axis=1).max() / 2)

    def _roc_auc(
        self, rows: Floats, positives: Floats, variances: Floats, shift: float
    ) -> _Figure | None:
        """The mean over the classes that are expected both in and out of the rows."""
        n_positive, n_negative = positives.sum(axis=1), (rows - positives).sum(axis=1)
        if not (kept := np.minimum(n_positive, n_negative) >= 0.5).any():
            return None
        ups, downs = group_shares(positives[kept], rows[kept])
        concordance = self.concordance[kept, None]
        outranks = _below(downs) + concordance * downs
        outranked_by = 1 - _below(ups) - ups + concordance * ups
        areas = (ups * outranks).sum(axis=1, keepdims=True)
        gradient = (outranks - areas) / n_positive[kept, None]
        gradient -= (outranked_by - areas) / n_negative[kept, None]
        # A row's outcome counts for two classes, so their errors are not independent.
        variance = 2 * (gradient**2 * variances[kept]).sum() / kept.sum() / max(2, kept.sum())
        ties = (ups * downs).sum(axis=1).mean()
        return _Figure(float(areas.mean()), float(variance + (TIE_ERROR * shift * ties) ** 2))


def _shrink_votes(
    rows: Floats, sums: Floats, population: Floats, population_sums: Floats, votes: int
) -> Floats:
    """The positives expected among these rows, if their votes came from this population.

    A vote of k neighbours is a noisy reading of a probability, so what 4 of 5 means depends on the
    population: less, where most rows are near the border. The beta-binomial model, fitted by its
    moments, draws each vote towards the population's mean.
    """
    total = population.sum(axis=1, keepdims=True)
    mean = population_sums.sum(axis=1, keepdims=True) / total
    variance = (population_sums**2 / population.clip(1)).sum(
        axis=1, keepdims=True
    ) / total - mean**2
    noise = (mean * (1 - mean) - variance) / max(1, votes - 1)
    reliability = (1 - noise / variance.clip(1e-12)).clip(0, 1)
    return np.asarray(reliability * sums + (1 - reliability) * mean * rows)


def _accuracy(rows: Floats, positives: Floats, variances: Floats) -> _Figure:
    """The expected share of rows that belong to the class that they were given."""
    total = rows[:, 0].sum()
    if rows.shape[1] == 2:
        # One class's groups tell all: a row that was not given it is right unless it is positive.
        right = positives[1, 1].sum() + (rows - positives)[0, 1].sum()
        return _Figure(right / total, variances[1].sum() / total**2)
    given = rows[1] / rows.sum(axis=0).clip(1)
    return _Figure(positives[1].sum() / total, (given * variances).sum() / total**2)


def _below(shares: Floats) -> Floats:
    return np.asarray(np.cumsum(shares, axis=1) - shares)
