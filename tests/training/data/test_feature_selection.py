import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2_contingency
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.pipeline import make_pipeline

from tests.learning import clouds, learn


def kept(model):
    return model.pipeline.estimator.encoder.layout.feature_names


def test_the_fit_is_that_of_select_k_best():
    x, y = clouds(90, 40, apart=0.3)
    model = learn("lda", x, y, preprocess={"select": {"top": 6}}, cuts=[1, 40])
    peer = make_pipeline(SelectKBest(f_classif, k=6), LinearDiscriminantAnalysis(solver="lsqr"))
    assert_allclose(model.probabilities(x), peer.fit(x, y).predict_proba(x), atol=1e-8)
    assert kept(model) == [f"x{k + 1}" for k in peer[0].get_support(indices=True)]


def test_categories_and_numbers_compete_by_p_value():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 200)
    x = rng.normal(size=(200, 4)) + np.outer(y, [0, 0.2, 0.4, 0.6])
    codes = np.digitize(rng.normal(size=(200, 4)) + np.outer(y, [0, 0.3, 0.5, 0.7]), [-1, 0, 1])
    tables = [np.histogram2d(column, y, [4, 2])[0] for column in codes.T]
    p_values = [*f_classif(x, y)[1], *(chi2_contingency(table).pvalue for table in tables)]
    rows = [[*a, *map("abcd".__getitem__, b)] for a, b in zip(x.tolist(), codes, strict=True)]
    model = learn("logistic", rows, y, preprocess={"select": {"top": 4}})
    assert kept(model) == [f"x{k + 1}" for k in sorted(np.argsort(p_values)[:4])]


def test_noise_shows_no_skill_because_each_fold_selects_again():
    x, y = np.random.default_rng(0).normal(size=(60, 3_000)), np.arange(60) % 2
    model = learn("lda", x, y, preprocess={"select": {"top": 20}}, validation={})
    assert np.mean(model.predict(x) == y) > 0.9
    assert model.metrics.roc_auc == pytest.approx(0.5, abs=0.2)
    assert "no_better_than_baseline" in model.warnings
