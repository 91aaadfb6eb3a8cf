import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import PolynomialFeatures, scale

from app.classifiers.logistic.loss import FirthLoss, LogisticLoss
from app.classifiers.sample import Block, Sample
from app.compute.partitions import Partitions
from app.training import fitting
from tests.learning import clouds, learn, refused


def column(model, name):
    return np.array([getattr(row, name) for row in model.parameters.coefficients])


@pytest.mark.parametrize("classes", [2, 4])
def test_estimates_and_inference_agree_with_statsmodels(classes):
    x, y = clouds(300, classes=classes, apart=0.5)
    model, peer = learn("logistic", x, y), sm.MNLogit(y, sm.add_constant(x)).fit(disp=False)
    assert model.report.params["penalty"] == "none"
    for name, expected in {
        "estimate": peer.params,
        "std_error": peer.bse,
        "p_value": peer.pvalues,
    }.items():
        assert_allclose(column(model, name), expected.T.ravel(), rtol=1e-5, atol=1e-9)
    assert model.parameters.aic == pytest.approx(peer.aic)
    assert model.parameters.log_likelihood == pytest.approx(peer.llf)


def test_coefficients_are_relative_to_the_chosen_reference_class():
    x, y = clouds(300, apart=0.5)
    model = learn("logistic", x, y, {"reference_class": 2})
    peer = sm.MNLogit((y + 1) % 3, sm.add_constant(x)).fit(disp=False)
    assert_allclose(column(model, "estimate"), peer.params.T.ravel(), rtol=1e-6)
    assert_allclose(column(model, "std_error"), peer.bse.T.ravel(), rtol=1e-5)


def test_polynomial_coefficients_are_in_original_units():
    x, y = clouds(300, features=2, classes=2, apart=0.5)
    model = learn("logistic", x, y, preprocess={"expand": {"polynomial": 2}})
    peer = sm.Logit(y, PolynomialFeatures(2).fit_transform(x)).fit(disp=False)
    assert column(model, "term").tolist() == ["intercept", "x1", "x2", "x1^2", "x1*x2", "x2^2"]
    assert_allclose(column(model, "estimate"), peer.params, rtol=1e-6)
    assert_allclose(column(model, "std_error"), peer.bse, rtol=1e-5)


@pytest.mark.parametrize(
    ("rows", "features", "classes"), [(200, 6, 2), (200, 6, 3), (40, 60, 2), (200, 110, 3)]
)
@pytest.mark.parametrize(("penalty", "ratio"), [("l2", 0), ("l1", 1), ("elasticnet", 0.5)])
def test_penalised_fits_agree_with_scikit_learn(rows, features, classes, penalty, ratio):
    x, y = clouds(rows, features, classes, apart=0.4)
    peer = LogisticRegression(
        C=1 / (0.05 * rows),
        l1_ratio=ratio,
        solver="saga",
        tol=1e-7,
        max_iter=20_000,
        random_state=0,
    )
    model = learn("logistic", x, y, {"penalty": penalty, "strength": 0.05})
    assert_allclose(
        model.probabilities(x), peer.fit(scale(x), y).predict_proba(scale(x)), atol=1e-4
    )
    assert model.parameters.converged
    assert set(column(model, "std_error")) == {None}


@pytest.mark.parametrize(("ours", "theirs"), [("balanced", "balanced"), ({"1": 4.0}, {0: 1, 1: 4})])
def test_class_weights_agree_with_scikit_learn(ours, theirs):
    x, y = clouds(classes=2, apart=0.5)
    peer = LogisticRegression(C=np.inf, class_weight=theirs, solver="newton-cholesky", tol=1e-12)
    found = learn("logistic", x, y, {"class_weight": ours}).probabilities(x)
    assert_allclose(found, peer.fit(x, y).predict_proba(x), atol=1e-8)


def test_the_separation_error_names_both_separating_features():
    x, _ = clouds()
    y = x[:, 0] + x[:, 1] / 3 > 0.5
    error = refused("logistic", x, y, {"penalty": "none"})
    assert error.code == "separation"
    assert "'x1'" in error.detail
    assert "'x2'" in error.detail
    assert learn("logistic", x, y).report.params["penalty"] == "l2"


def test_large_logits_are_not_mistaken_for_separation():
    x = np.append(np.linspace(-1, 1, 40), 500)[:, None]
    y = x[:, 0] + np.tile([0.3, -0.3], 21)[:41] > 0
    model = learn("logistic", x, y, {"penalty": "none"})
    assert model.parameters.converged
    assert np.ptp(model.scores([[500]])) > 700


def test_a_warm_start_from_a_sample_reaches_the_same_maximum():
    x, y = clouds(125_000, features=2, classes=2)
    model, peer = learn("logistic", x, y), sm.Logit(y, sm.add_constant(x)).fit(disp=False)
    assert_allclose(column(model, "estimate"), peer.params, rtol=1e-8)
    assert_allclose(column(model, "std_error"), peer.bse, rtol=1e-6)


def loss_on(classes, vectors):
    x, y = clouds(40, 3, classes)
    blocks = Partitions.of([Block(scale(x), y, np.arange(40))])
    return LogisticLoss(
        Sample(blocks, None, np.bincount(y), None, None),
        vectors,
        1.0 + np.arange(classes),
        3,
        l2=0.1,
    )


@pytest.mark.parametrize(("classes", "vectors"), [(2, 1), (3, 2), (3, 3)])
def test_gradient_and_hessian_match_finite_differences(classes, vectors):
    loss = loss_on(classes, vectors)
    theta = np.random.default_rng(0).normal(size=loss.size)
    here = loss(theta, True)
    assert_allclose(here.gradient, approx_fprime(theta, lambda t: loss(t, False).value), atol=1e-6)
    assert_allclose(
        here.hessian, approx_fprime(theta, lambda t: loss(t, False).gradient), atol=1e-6
    )


def test_firths_gradient_matches_finite_differences():
    loss, theta = FirthLoss(loss_on(2, 1)), np.array([0.2, -0.5, 0.3, 0.9])
    expected = approx_fprime(theta, lambda t: loss(t, False).value)
    assert_allclose(loss(theta, False).gradient, expected, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("params", [{}, {"strength": 0.01}, {"penalty": "l1", "strength": 0.02}])
@pytest.mark.parametrize("offset", [20, 1e6])
def test_rows_too_many_to_hold_encoded_give_the_same_fit(classes, params, offset, monkeypatch):
    """Their numbers are used unscaled, unless they lie far from zero."""
    x, y = clouds(200, 3, classes)
    x = np.column_stack([x, 2 * x[:, 0]] if not params else [x]) + offset
    held = learn("logistic", x, y, params).pipeline.classifier
    monkeypatch.setattr(fitting, "MAX_SCALED_BYTES", 0)
    monkeypatch.setattr(fitting, "HELD_SHARE", 0)
    streamed = learn("logistic", x, y, params, cuts=[70]).pipeline.classifier
    for name in "weights", "intercepts", "covariance", "log_likelihood":
        assert_allclose(getattr(streamed, name), getattr(held, name), rtol=1e-7, atol=1e-8)


def test_texts_of_more_words_than_rows_are_fitted_as_their_counts():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in rng.integers(0, 900, 12)) for _ in range(200)]
    y, counts = np.arange(200) % 2, CountVectorizer().fit_transform(texts)
    model = learn(
        "logistic", [[text] for text in texts], y, {"strength": 0.01}, types={"x1": "text"}
    )
    peer = LogisticRegression(C=0.5, tol=1e-10).fit(counts, y)
    assert_allclose(
        model.probabilities([[t] for t in texts]), peer.predict_proba(counts), atol=1e-5
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_many_texts_with_common_words_are_fitted_as_their_counts(classes):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=1200)
    texts = [" ".join(f"w{word % 700}" for word in rng.zipf(1.2 + k / 20, 30)) for k in y]
    rows = [[text] for text in texts]
    model = learn("logistic", rows, y, {"strength": 0.01}, types={"x1": "text"})
    counts = CountVectorizer(vocabulary=model.pipeline.schema.vocabularies["x1"]).transform(texts)
    peer = LogisticRegression(C=1 / 12, solver="newton-cg", tol=1e-10).fit(counts, y)
    assert_allclose(model.probabilities(rows), peer.predict_proba(counts), atol=1e-5)
