"""Cluster-robust standard errors."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from app.classifiers import group_sums
from tests.learning import learn


def patients(classes):
    rng = np.random.default_rng(0)
    patient = rng.integers(0, 60, 500)
    x = np.column_stack([rng.normal(50, 9, 60)[patient], rng.normal(size=500)])
    risk = rng.normal(0, 2, 60)[patient] + x[:, 1] + rng.logistic(size=500)
    return x, np.digitize(risk, [0, 2][: classes - 1]), patient


def errors(columns, y, **spec):
    model = learn("logistic", np.column_stack(columns), y, validation={"group_by": "x3"}, **spec)
    return [each.std_error for each in model.parameters.coefficients]


def test_errors_under_group_by_are_those_of_statsmodels():
    x, y, patient = patients(2)
    peer = sm.Logit(y, sm.add_constant(x))
    robust = peer.fit(disp=False, cov_type="cluster", cov_kwds={"groups": patient}).bse
    assert_allclose(errors([x, patient], y, cuts=[1, 200]), robust, rtol=1e-6)
    assert robust[1] > 1.5 * peer.fit(disp=False).bse[1]


def test_with_three_classes_they_are_the_sandwich_of_statsmodels_scores():
    x, y, patient = patients(3)
    peer = sm.MNLogit(y, sm.add_constant(x))
    theta = peer.fit(disp=False).params.ravel("F")
    influences = np.eye(60)[patient].T @ peer.score_obs(theta) @ np.linalg.inv(peer.hessian(theta))
    expected = np.sqrt((influences**2).sum(axis=0) * 60 / 59 * 499 / 494)
    assert_allclose(errors([x, patient], y), expected, rtol=1e-6)


def test_whole_weights_give_the_errors_of_repeated_rows():
    (x, y, patient), counts = patients(2), np.arange(500) % 3 + 1
    rows = np.arange(500).repeat(counts)
    expected = errors([x[rows], patient[rows]], y[rows])
    assert_allclose(errors([x, patient, counts], y, weights="x4"), expected, rtol=1e-6)


def test_too_many_groups_are_joined_whole_however_the_rows_are_cut(monkeypatch):
    monkeypatch.setattr(group_sums, "MAX_CELLS", 1)
    keys = np.random.default_rng(0).integers(-(2**63), 2**63, 5_000).repeat(2)
    values = np.tile([[1.0, 1.0], [-1.0, 1.0]], (5_000, 1))
    first, second = (group_sums.GroupSums.of(keys[r::2], values[r::2]) for r in range(2))
    sums = (first + second).sums
    assert 400 < len(sums) <= group_sums.MIN_GROUPS
    assert (sums[:, 0].any(), sums[:, 1].sum()) == (False, pytest.approx(10_000))
