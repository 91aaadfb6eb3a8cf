import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression

from app.pipeline.postprocessing import Isotonic, Sigmoid, margins


def test_a_margin_is_the_lead_over_the_best_other_class():
    assert_array_equal(margins(np.array([[5, 2, 4], [3, 3, 0.0]])), [[1, -3, -1], [0, 0, -3]])


def test_sigmoids_of_the_margins_are_normalised():
    sigmoid = Sigmoid(slopes=np.array([2, 1, 0.5]), intercepts=np.array([0, 1, -1.0]))
    curves = expit([2 * 1, 1 * -3 + 1, 0.5 * -1 - 1])
    assert_allclose(sigmoid.probabilities(np.array([[5, 2, 4.0]])), [curves / curves.sum()])


def test_extreme_scores_neither_overflow_nor_give_a_probability_of_zero():
    found = Sigmoid(np.ones(2), np.zeros(2)).probabilities(np.array([[0, 1e300]]))
    assert_allclose(found, [[0, 1]], atol=1e-11)
    assert found.min() > 0


def test_isotonic_curves_are_interpolated_and_clipped_as_by_scikit_learn():
    rng = np.random.default_rng(0)
    leads, fresh = rng.normal(size=200), np.linspace(-5, 5, 41)
    peer = IsotonicRegression(out_of_bounds="clip").fit(leads, rng.random(200) < expit(2 * leads))
    x, y = peer.X_thresholds_, peer.y_thresholds_
    isotonic = Isotonic(margins=np.array([-x[::-1], x]), shares=np.array([1 - y[::-1], y]))
    found = isotonic.probabilities(np.column_stack([np.zeros(41), fresh]))
    assert_allclose(found[:, 1], peer.predict(fresh), atol=1e-9)


def test_where_every_curve_is_zero_the_classes_are_equally_likely():
    isotonic = Isotonic(margins=np.tile([0, 1.0], (4, 1)), shares=np.zeros((4, 2)))
    assert_allclose(isotonic.probabilities(np.array([[1, 2, 3, 4.0]])), [[0.25] * 4])
