"""A setting names a class as a cell does."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.learning import clouds, learn, refused

X, Y = clouds(120, 3, 2)


def settings(no, yes):
    return [
        ("logistic", {"class_weight": {yes: 3}, "reference_class": yes}, {}),
        ("lda", {"priors": {no: 0.9, yes: 0.1}}, {}),
        ("lda", {}, {"search": {"priors": [{no: 0.9, yes: 0.1}]}}),
        ("lda", {}, {"decision": {"costs": {yes: {no: 9}}}}),
    ]


@pytest.mark.parametrize(
    ("classes", "names"), [(["FALSE", "TRUE"], ["false", "true"]), ([1, 2], ["1.0", " 2"])]
)
def test_other_spellings_of_a_class_give_the_same_model(classes, names):
    labels = np.array(classes)[Y]
    for exact, other in zip(settings(*map(str, classes)), settings(*names), strict=True):
        first, second = (
            learn(name, X, labels, params, **rest) for name, params, rest in (exact, other)
        )
        assert_array_equal(first.probabilities(X), second.probabilities(X))
        assert first.predict(X) == second.predict(X)


def test_a_class_that_is_named_twice_is_refused():
    error = refused("logistic", X, Y > 0, {"class_weight": {"true": 2, "TRUE": 3}})
    assert "names a class twice" in error.detail
