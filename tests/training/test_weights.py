"""Row weights, in fitting and in the metrics."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from app.classifiers.predictions import Predictions
from app.classifiers.weights import quantiles
from app.evaluation.evaluate import evaluate
from app.evaluation.statistics import PredictionStats
from app.tables.reader import TableReader
from app.training.data.columns import target_column
from tests.learning import clouds, learn, refused, request_for, table_of


def weigh(algorithm, x, y, weights, params=None, by=learn, **spec):
    rows = [[*row, weight] for row, weight in zip(x.tolist(), weights, strict=True)]
    return by(algorithm, rows, y, params, weights=f"x{x.shape[1] + 1}", **spec)


def test_logistic_inference_is_that_of_frequency_weights():
    x, y = clouds(200, 3, 2, apart=0.4)
    weights = np.random.default_rng(0).integers(1, 6, 200)
    found = weigh("logistic", x, y, weights.tolist(), cuts=[70]).parameters
    peer = sm.GLM(y, sm.add_constant(x), sm.families.Binomial(), freq_weights=weights).fit()
    assert_allclose([each.estimate for each in found.coefficients], peer.params, rtol=1e-6)
    assert_allclose([each.std_error for each in found.coefficients], peer.bse, rtol=1e-5)
    assert found.log_likelihood == pytest.approx(peer.llf)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("algorithm", "peer"),
    [
        ("naive_bayes", GaussianNB(var_smoothing=0)),
        ("logistic", LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)),
    ],
)
def test_fractional_weights_in_any_unit_agree_with_scikit_learn(algorithm, peer, unit):
    x, y = clouds(200, 3, 2, apart=0.4)
    weights = np.random.default_rng(0).uniform(0.1, 2, 200)
    model = weigh(algorithm, x, y, (unit * weights).tolist())
    expected = peer.fit(x, y, sample_weight=weights).predict_proba(x)
    assert_allclose(model.probabilities(x), expected, atol=1e-6)
    assert ("small_weights" in model.warnings) == (unit < 1)


def test_weighted_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    y, weights = rng.integers(0, 2, 300), rng.uniform(0.01, 3, 300)
    predictions = Predictions.of_log_odds(np.column_stack([0 * y, (y + rng.normal(size=300))]))
    p, said, given = (
        predictions.probabilities[:, 1],
        predictions.choices,
        {"sample_weight": weights},
    )
    found = PredictionStats.of(predictions, y, weights, positive=1).headline()
    assert dict(found) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, said, **given),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, said, **given),
            "macro_f1": metrics.f1_score(y, said, average="macro", **given),
            "roc_auc": metrics.roc_auc_score(y, p, **given),
            "log_loss": metrics.log_loss(y, p, **given),
            "average_precision": metrics.average_precision_score(y, p, **given),
        }
    )


@pytest.mark.parametrize("calibration", ["sigmoid", "isotonic"])
def test_validation_and_calibration_describe_the_weighted_population(calibration):
    x, y = clouds(400, 2, 2, apart=0.3)
    weights = np.where(y == 0, 9.5, 1)
    model = weigh("lda", x, y, weights.tolist(), validation={}, calibration=calibration)
    share = weights @ y / weights.sum()
    assert (model.metrics.rows, model.metrics.weight) == (400, weights.sum())
    assert model.metrics.baseline.accuracy == pytest.approx(1 - share)
    mean = np.average(model.probabilities(x)[:, 1], weights=weights)
    assert mean == pytest.approx(share, abs=0.01)


def test_quantiles_are_those_of_the_repeated_values():
    rng, shares = np.random.default_rng(0), np.linspace(0, 1, 13)
    values, weights = rng.normal(size=40), rng.integers(1, 5, 40)
    expected = np.quantile(values.repeat(weights), shares, method="nearest")
    assert_allclose(quantiles(values, shares, weights.astype(float)), expected)


@pytest.mark.parametrize(("weight", "cause"), [(-2, "it is -2"), (None, "it is missing")])
def test_a_bad_weight_is_refused_by_row(weight, cause):
    x, y = clouds(30)
    error = weigh("lda", x, y, [1] * 17 + [weight] + [1] * 12, by=refused, cuts=[10])
    assert (error.code, error.errors[0].loc) == ("invalid_weights", ["data", "rows", 17, "x5"])
    assert cause in error.detail


def test_weights_that_are_all_zero_are_refused():
    assert weigh("lda", *clouds(30), [0] * 30, by=refused).code == "invalid_weights"


def test_a_class_of_weight_zero_is_not_there():
    x, y = clouds(60)
    model = weigh("lda", x, y, (y != 1).astype(int).tolist())
    assert (model.report.classes, model.warnings) == ([0, 2], {})


def test_auto_leaves_out_the_methods_that_cannot_take_weights():
    x, y = clouds(40, 2, 2)
    board = weigh("auto", x, y, [1, 2] * 20).report.leaderboard
    assert all("`weights`" in entry.error for entry in board if entry.algorithm == "knn")
    assert board[0].score is not None


def test_drift_is_measured_against_the_population_that_the_weights_restore():
    def sampled(seed, share):
        x, y = clouds(3_000, 2, 2, seed, apart=3)
        kept = (y == 1) | (np.arange(len(y)) % round(1 / share) == 0)
        return np.column_stack([x, np.where(y, 1, 1 / share)])[kept], y[kept]

    def levels(rows, y, weights):
        table = table_of(request_for(rows, y))
        reader, target = TableReader(table, weights=weights), target_column(table, None)
        return {each.level for each in evaluate(pipeline, pipeline.rule, reader, target, {}).drift}

    pipeline = learn("lda", *sampled(0, 0.1), weights="x3").pipeline
    assert levels(*sampled(1, 1), None) == levels(*sampled(1, 0.1), "x3") == {"stable"}
    assert "large" in levels(*sampled(1, 0.1), None)
