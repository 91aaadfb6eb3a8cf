"""The cluster-robust covariance of a logistic regression, for rows that come in groups.

    V = c · I⁻¹ (Σ_g s_g s_gᵀ) I⁻¹        c = G/(G − 1) · (N − 1)/(N − p)

I is the information, and s_g sums the score vectors of the rows of group g. The correction c, for
G groups, N rows and p coefficients, is that of statsmodels.
"""

from functools import partial, reduce
from operator import add

import numpy as np

from app.classifiers.group_sums import GroupSums
from app.classifiers.logistic.loss import class_scores, with_ones
from app.classifiers.predictions import Predictions
from app.classifiers.sample import Block, Sample
from app.classifiers.weights import weighted
from app.compute.arrays import Flags, Floats, Ints, row_slices


def cluster_robust(
    sample: Sample, coefficients: Floats, kept: Flags, covariance: Floats
) -> Floats | None:
    """Turn the model-based covariance into the robust one. None if there is only one group."""
    scores = sample.blocks.map_reduce(partial(_sum_scores, coefficients, np.flatnonzero(kept))).sums
    groups, rows = len(scores), max(sample.total, sample.n_rows)
    if groups < 2 or rows <= len(covariance):
        return None
    influences = scores @ covariance
    correction = groups / (groups - 1) * (rows - 1) / (rows - len(covariance))
    return np.asarray(correction * influences.T @ influences)


def _sum_scores(coefficients: Floats, columns: Ints, block: Block) -> GroupSums:
    assert block.groups is not None
    n_classes, groups = len(coefficients), block.groups
    size = (n_classes - 1) * (1 + len(columns))
    scores = class_scores(coefficients, block.x, n_classes).T
    probabilities = Predictions.of_log_odds(scores).probabilities
    assert probabilities is not None
    residuals = weighted((np.eye(n_classes)[block.y] - probabilities).T[1:], block.weights).T

    def sum_rows(rows: slice) -> GroupSums:
        products = residuals[rows, :, None] * with_ones(block.x[rows], columns)[:, None, :]
        return GroupSums.of(groups[rows], products.reshape(-1, size))

    return reduce(add, map(sum_rows, row_slices(len(block.y), size)))
