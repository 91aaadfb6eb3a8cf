import numpy as np
from numpy.testing import assert_allclose
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import scale

from tests.learning import clouds, learn


def test_predictions_agree_with_scikit_learn():
    x, y = clouds()
    expected = NearestCentroid().fit(scale(x), y).predict(scale(x))
    assert learn("nearest_centroid", x, y).predict(x) == expected.tolist()


def test_unscaled_two_class_weights_follow_the_difference_of_means():
    x, y = clouds(classes=2)
    found = learn("nearest_centroid", x, y, preprocess={"scale": "none"}).parameters
    assert_allclose(np.diff(found.weights, axis=0)[0], x[y == 1].mean(0) - x[y == 0].mean(0))
