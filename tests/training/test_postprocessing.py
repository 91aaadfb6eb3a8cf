import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss

from app.training.postprocessing import fit_calibrator
from tests.learning import clouds, learn, refused


def rare(rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.15
    return rng.normal(size=(rows, 2)) + y[:, None], y


def test_the_positive_class_is_predicted_above_the_threshold():
    x, y = rare(300, 0)
    labels = np.where(y, "fraud", "honest")
    model = learn("lda", x, labels, decision={"threshold": 0.2}, positive_class="fraud")
    assert (
        model.predict(x) == np.where(model.probabilities(x)[:, 0] > 0.2, "fraud", "honest").tolist()
    )


def test_five_to_one_costs_equal_a_threshold_of_one_sixth():
    x, y = rare(300, 0)
    model = learn("lda", x, y, decision={"costs": {"true": {"false": 5}}}, validation={})
    assert model.predict(x) == (model.probabilities(x)[:, 1] > 1 / 6).tolist()
    (_, false_alarms), (misses, _) = model.metrics.confusion
    assert model.metrics.mean_cost == pytest.approx((5 * misses + false_alarms) / 300)


@pytest.mark.parametrize("validation", [None, {}, {"holdout": 0.5}])
def test_a_tuned_threshold_is_near_optimal_on_new_rows(validation):
    model = learn("lda", *rare(4_000, 0), decision={"optimize": "f1"}, validation=validation)
    x, y = rare(4_000, 1)
    p = model.probabilities(x)[:, 1]
    assert model.predict(x) == (p > model.report.decision.threshold).tolist()
    best = max(f1_score(y, p > cut) for cut in np.linspace(0.1, 0.6, 11))
    assert f1_score(y, model.predict(x)) > best - 0.02 > f1_score(y, p > 0.5)


@pytest.mark.parametrize(
    ("method", "labels", "decision", "words"),
    [
        ("lda", ["cat", "dog"], {"threshold": 0.2}, "positive_class"),
        ("lda", [0, 1, 2], {"optimize": "f1"}, "two classes"),
        ("fisher", [0, 1], {"threshold": 0.2}, "calibration"),
        ("lda", [0, 1], {"costs": {"2": {"0": 1}}}, "'2'"),
    ],
)
def test_a_decision_that_cannot_apply_is_refused(method, labels, decision, words):
    assert words in refused(method, clouds(60)[0], (labels * 30)[:60], decision=decision).detail


@pytest.mark.parametrize("calibration", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("method", ["naive_bayes", "fisher"])
def test_calibration_corrects_overconfidence_and_adds_probabilities(method, calibration):
    (x, y), (fresh, truth) = rare(3_000, 0), rare(3_000, 1)
    model = learn(method, np.tile(x, 4), y, calibration=calibration, validation={})
    ideal = log_loss(truth, 1 / (1 + np.exp(1 - fresh.sum(axis=1)) * 0.85 / 0.15))
    assert log_loss(truth, model.probabilities(np.tile(fresh, 4))) < ideal + 0.015
    assert model.metrics.log_loss == pytest.approx(ideal, abs=0.03)


def test_both_calibrators_agree_with_scikit_learn_on_platts_targets():
    x, y = rare(500, 0)
    margin, scores = x[:, 0], np.column_stack([np.zeros(500), x[:, 0]])
    targets = np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / ((~y).sum() + 2))
    twice = np.tile(margin, 2)[:, None], np.repeat([1, 0], 500), np.append(targets, 1 - targets)
    for kind, expected in {
        "sigmoid": LogisticRegression(C=np.inf, tol=1e-12)
        .fit(*twice)
        .predict_proba(x[:, :1])[:, 1],
        "isotonic": IsotonicRegression().fit_transform(margin, targets),
    }.items():
        found = fit_calibrator(kind, scores, y.astype(int)).probabilities(scores)
        assert_allclose(found[:, 1], expected, atol=1e-6)


@pytest.mark.parametrize("coverage", [0.8, 0.95])
@pytest.mark.parametrize("spec", [{}, {"calibration": "isotonic"}])
def test_conformal_sets_reach_their_coverage_on_new_rows(coverage, spec):
    model = learn("naive_bayes", *clouds(3_000, apart=0.6), validation={}, **spec)
    x, y = clouds(5_000, seed=1, apart=0.6)
    sets = model.ask(x, include=["sets"], coverage=coverage)["sets"]
    covered = np.mean([label in labels for label, labels in zip(y, sets, strict=True)])
    assert covered == pytest.approx(coverage, abs=0.025)
