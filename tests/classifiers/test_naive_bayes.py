import numpy as np
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB

from tests.learning import clouds, learn, messages


def test_numbers_agree_with_scikit_learn():
    x, y = clouds()
    model, peer = learn("naive_bayes", x, y), GaussianNB(var_smoothing=0).fit(x, y)
    assert_allclose(model.probabilities(x), peer.predict_proba(x), atol=1e-12)
    assert_allclose(model.parameters.means, peer.theta_)
    assert_allclose(model.parameters.variances, peer.var_)


def test_categories_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    codes, y = rng.integers(0, [2, 5, 9], (80, 3)), rng.integers(0, 3, 80)
    model = learn("naive_bayes", codes.astype(str), y, {"alpha": 0.5})
    peer = CategoricalNB(alpha=0.5).fit(codes, y)
    assert_allclose(model.probabilities(codes), peer.predict_proba(codes))
    assert_allclose(model.parameters.tables[1].probabilities, np.exp(peer.feature_log_prob_[1]))


def test_text_agrees_with_scikit_learn():
    rows, labels = messages()
    counts = CountVectorizer().fit_transform(row["message"] for row in rows)
    expected = MultinomialNB().fit(counts, labels).predict_proba(counts)
    assert_allclose(learn("naive_bayes", rows, labels).probabilities(rows), expected)


def test_a_missing_number_contributes_nothing():
    x, y = clouds()
    found = learn("naive_bayes", x, y).probabilities([[None, *row] for row in x[:, 1:].tolist()])
    assert_allclose(
        found, GaussianNB(var_smoothing=0).fit(x[:, 1:], y).predict_proba(x[:, 1:]), atol=1e-12
    )


def test_a_row_impossible_in_every_class_still_has_probabilities():
    model = learn("naive_bayes", [["a", "x"], ["b", "y"]], [0, 1], {"alpha": 0})
    assert_allclose(model.probabilities([["a", "y"], ["a", "x"]]), [[0.5, 0.5], [1, 0]], atol=1e-12)
