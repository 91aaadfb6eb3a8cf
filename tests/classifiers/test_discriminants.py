"""LDA, QDA, Fisher's discriminant and least squares, against scikit-learn and the formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pydantic import ValidationError
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss

from app.pipeline.batch import Batch
from tests.learning import clouds, learn, refused


def scatters(x, y):
    return np.array([np.cov(x[y == k].T, ddof=0) * (y == k).sum() for k in np.unique(y)])


def posterior(x, y, covariances, priors, queries):
    means = [x[y == k].mean(axis=0) for k in np.unique(y)]
    logs = [
        multivariate_normal(*pair).logpdf(queries) for pair in zip(means, covariances, strict=True)
    ]
    return softmax(np.transpose(logs) + np.log(priors), axis=1)


def shrunk(covariance, gamma):
    return (1 - gamma) * covariance + gamma * np.diag(np.diag(covariance))


@pytest.mark.parametrize(
    ("method", "peer"),
    [("lda", LinearDiscriminantAnalysis), ("qda", QuadraticDiscriminantAnalysis)],
)
def test_probabilities_agree_with_scikit_learn(method, peer):
    x, y = clouds()
    assert_allclose(
        learn(method, x, y).probabilities(x), peer().fit(x, y).predict_proba(x), atol=1e-9
    )


def test_lda_reports_parameters_in_original_units():
    x, y = clouds()
    model = learn("lda", x, y, {"divisor": "unbiased", "priors": "uniform"})
    found = model.parameters
    assert_allclose(found.means, [x[y == k].mean(axis=0) for k in range(3)])
    assert_allclose(found.covariance, scatters(x, y).sum(axis=0) / (len(y) - 3))
    assert_allclose(x @ np.transpose(found.weights) + found.intercepts, model.scores(x), atol=1e-9)


def test_qda_covariances_are_pooled_then_shrunk_and_ignore_priors():
    x, y = clouds()
    own, priors = scatters(x, y), {"0": 0.7, "1": 0.2, "2": 0.1}
    pooled = 0.6 * own / (np.bincount(y) - 1)[:, None, None] + 0.4 * own.sum(axis=0) / (len(y) - 3)
    params = {"pooling": 0.4, "shrinkage": 0.25, "divisor": "unbiased", "priors": priors}
    expected = posterior(x, y, [shrunk(each, 0.25) for each in pooled], [0.7, 0.2, 0.1], x)
    assert_allclose(learn("qda", x, y, params).probabilities(x), expected, atol=1e-9)


@pytest.mark.parametrize("method", ["lda", "qda"])
def test_low_rank_covariance_matches_the_full_matrix_on_wide_data(method):
    x, y = clouds(rows=21, features=40, apart=0.1)
    own, queries = scatters(x, y), clouds(rows=30, features=40, seed=5, apart=0.1)[0]
    plain = own / np.bincount(y)[:, None, None] if method == "qda" else [own.sum(axis=0) / 21] * 3
    expected = posterior(x, y, [shrunk(each, 0.6) for each in plain], np.bincount(y) / 21, queries)
    assert_allclose(
        learn(method, x, y, {"shrinkage": 0.6}).probabilities(queries), expected, atol=1e-8
    )


@pytest.mark.parametrize("features", [6, 90])
def test_ledoit_wolf_agrees_with_scikit_learn_on_standardised_residuals(features):
    x, y = clouds(rows=60, features=features)
    residuals = x - np.array([x[y == k].mean(axis=0) for k in range(3)])[y]
    expected = ledoit_wolf_shrinkage(residuals / residuals.std(axis=0))
    found = learn("lda", x, y, {"shrinkage": "ledoit_wolf"}).report.params["shrinkage"]
    assert found == pytest.approx(expected)


def test_a_singular_covariance_is_shrunk_or_the_error_names_the_class():
    x, _ = clouds(features=6)
    labels = ["rare"] * 4 + ["common"] * 146
    assert "shrinkage_applied" in learn("qda", x, labels).warnings
    assert "'rare'" in refused("qda", x, labels, {"shrinkage": 0}).detail


def test_fishers_two_class_direction_criterion_and_least_squares_agree():
    x, y = clouds(classes=2)
    gap, within = x[y == 1].mean(axis=0) - x[y == 0].mean(axis=0), scatters(x, y).sum(axis=0)
    direction = np.linalg.solve(within, gap)
    fisher, squares = learn("fisher", x, y).parameters, learn("least_squares", x, y).parameters
    targets = np.where(y == 0, len(y) / (y == 0).sum(), -len(y) / (y == 1).sum())
    for other in (
        fisher.directions[0],
        squares.weights[1],
        -LinearRegression().fit(x, targets).coef_,
    ):
        assert_allclose(other / np.linalg.norm(other), direction / np.linalg.norm(direction))
    assert fisher.criterion == pytest.approx(gap @ direction)


@pytest.mark.parametrize("seed", range(4))
def test_fisher_threshold_minimises_training_errors(seed):
    x, y = clouds(classes=2, seed=seed, apart=0.4)
    model = learn("fisher", x, y)
    along = x @ model.parameters.directions[0]
    assert model.predict(x) == (along + model.parameters.intercept >= 0).tolist()
    assert np.sum(model.predict(x) != y) == min(
        np.sum((along > cut) != y) for cut in np.sort(along)[:-1]
    )


@pytest.mark.parametrize("method", ["fisher", "lda"])
def test_projections_are_centred_with_unit_variance_within_classes(method):
    x, y = clouds()
    coordinates = learn(method, x, y).pipeline.estimator.project(Batch(x))
    assert_allclose(coordinates.mean(axis=0), 0, atol=1e-12)
    assert_allclose(scatters(coordinates, y).sum(axis=0) / len(y), np.eye(2), atol=1e-12)


def test_least_squares_is_regression_on_indicators():
    x, y = clouds()
    expected = LinearRegression().fit(x, np.eye(3)[y]).predict(x)
    assert_allclose(learn("least_squares", x, y).scores(x), expected, atol=1e-10)


@pytest.mark.parametrize("method", ["lda", "fisher"])
def test_collinear_class_means_have_one_axis(method):
    spread = np.random.default_rng(0).normal(size=(20, 3))
    x = np.vstack([spread + step * np.array([0.1, 2.3, -0.7]) for step in (0, 1, 3)])
    model = learn(method, x, np.arange(60) // 20)
    assert (len(model.parameters.directions), model.parameters.explained) == (1, [1])


def with_a_rare_level(seed):
    """The category says nothing, and a few hundred rows leave some class without a rare level."""
    x, y = clouds(300 + 3_000 * seed, 3, 3, seed, apart=0.5)
    kinds = np.random.default_rng(seed).choice(list("abcde"), len(y), p=[0.5, 0.47, *[0.01] * 3])
    return [[*row, kind] for row, kind in zip(x.tolist(), kinds.tolist(), strict=True)], y


def test_qda_pools_by_validation_when_a_class_lacks_a_level():
    training, (rows, y) = with_a_rare_level(0), with_a_rare_level(1)
    qda, plain = learn("qda", *training), learn("qda", *training, {"pooling": 0})
    losses = [log_loss(y, m.probabilities(rows)) for m in (qda, plain, learn("lda", *training))]
    assert losses[0] < 1.05 * losses[2] < losses[1] / 1.2
    assert qda.report.params["pooling"] == qda.report.tuning.chosen > 0
    assert "'x4=e'" in qda.warnings["pooling_applied"]
    assert "'x4=e'" in plain.warnings["constant_within_class"]
    sound = learn("qda", [[*row[:3], "a" if row[3] == "a" else "b"] for row in rows], y)
    assert (sound.report.params["pooling"], sound.warnings) == (0, {})


@pytest.mark.parametrize(
    ("priors", "cause"),
    [
        ([0.2, 0.3, 0.5], "an object that names each class with its share"),
        (0.5, "an object that names each class with its share"),
        ({"0": 0.5, "1": -1, "2": 0.5}, "the share of '1' is -1"),
    ],
)
def test_priors_of_the_wrong_shape_name_the_cause(priors, cause):
    with pytest.raises(ValidationError, match=cause):
        learn("lda", *clouds(), {"priors": priors})
