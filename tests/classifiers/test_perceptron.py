import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import scale

from tests.learning import clouds, learn


@pytest.mark.parametrize("classes", [2, 4])
def test_separable_classes_end_with_no_training_error(classes):
    x, _ = clouds()
    y = (scale(x) @ np.random.default_rng(1).normal(size=(4, classes))).argmax(axis=1)
    model = learn("perceptron", x, y)
    assert model.predict(x) == y.tolist()
    assert model.parameters.converged
    assert "not_converged" not in model.warnings


def test_inseparable_classes_give_a_warning_and_averaged_weights():
    x, y = clouds(classes=2, apart=0.3)
    rows, signs = np.column_stack([scale(x), np.ones(len(y))]), 2 * y - 1
    rng, weights, visited = np.random.default_rng(7), np.zeros(5), []
    for i in np.concatenate([rng.permutation(len(y)) for _ in range(3)]):
        if signs[i] * (rows[i] @ weights) <= 0:
            weights = weights + signs[i] * rows[i]
        visited.append(weights)
    model = learn("perceptron", x, y, {"max_epochs": 3, "seed": 7})
    assert_allclose(model.scores(x)[:, 1], rows @ np.mean(visited, axis=0))
    assert "not_converged" in model.warnings
