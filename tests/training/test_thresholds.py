"""Thresholds for a least recall or precision, and decisions under class weights."""

import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve, precision_score, recall_score

from app.classifiers.predictions import Predictions
from app.core.errors import Invalid
from app.pipeline.postprocessing import DecisionRule
from app.training.held_out import HeldOut
from app.training.postprocessing import Postprocessor
from app.training.request import Decision
from app.training.thresholds import find_threshold
from tests.learning import learn, refused


def rare(rows, seed, apart=1.5):
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < 0.05).astype(int)
    return (rng.normal(size=rows) + apart * y)[:, None], y


@pytest.mark.parametrize("weights", [None, np.random.default_rng(1).uniform(0.1, 3, 500)])
def test_the_threshold_is_the_best_point_of_scikit_learns_curve(weights):
    rng = np.random.default_rng(0)
    p = rng.random(500).round(2).clip(0.01)
    y = rng.random(500) < p
    precisions, recalls, _ = precision_recall_curve(y, p, sample_weight=weights)

    def reached(**goal):
        said = p > find_threshold(p, y, weights, Decision(**goal), strict=True)
        return [score(y, said, sample_weight=weights) for score in (precision_score, recall_score)]

    precision, recall = reached(min_recall=0.8)
    assert (recall >= 0.8, precision) == (True, pytest.approx(precisions[recalls >= 0.8].max()))
    precision, recall = reached(min_precision=0.85)
    assert (precision >= 0.85, recall) == (True, pytest.approx(recalls[precisions >= 0.85].max()))


def test_a_share_is_flagged_on_new_rows():
    model = learn("lda", *rare(6_000, 0), decision={"share": 0.02}, validation={})
    assert np.mean(model.predict(rare(20_000, 1)[0])) == pytest.approx(0.02, abs=0.004)
    assert model.metrics.predicted_positive == pytest.approx(0.02, abs=0.002)


@pytest.mark.parametrize(("is_ordered", "expected"), [(True, 0.09), (False, 0.45)])
def test_a_share_in_time_order_goes_by_the_latest_folds(is_ordered, expected):
    def fold(highest):
        p = np.linspace(0, highest, 1_001)[1:]
        chances, y = np.column_stack([1 - p, p]), np.arange(1_000) % 2
        return HeldOut(Predictions(chances, y, chances), y, y >= 0)

    postprocessor = Postprocessor(DecisionRule(positive=1), None, Decision(share=0.1), is_ordered)
    _, rule = postprocessor.fit([fold(0.75), fold(0.1), fold(0.1), fold(0.1)])
    assert rule.threshold == pytest.approx(expected, abs=0.001)


def test_a_share_is_of_the_weight_and_is_never_exceeded_for_a_tie():
    p, weights = np.array([0.9, 0.8, 0.8, 0.1]), np.array([2.0, 1, 1, 6])

    def flagged(share):
        return sum(p > find_threshold(p, p > 0.5, weights, Decision(share=share), strict=True))

    assert [flagged(share) for share in (0.2, 0.39, 0.4, 0.99)] == [1, 1, 3, 3]
    with pytest.raises(Invalid, match=r"make up 0\.2\."):
        flagged(0.1)


def test_a_recall_holds_on_new_rows():
    model = learn("lda", *rare(6_000, 0), decision={"min_recall": 0.8}, validation={}, cuts=[900])
    x, y = rare(20_000, 1)
    assert recall_score(y, model.predict(x)) == pytest.approx(0.8, abs=0.05)
    assert model.metrics.recall == pytest.approx(0.8, abs=0.03)


def test_a_precision_out_of_reach_is_refused_with_one_that_is_not():
    error = refused("lda", *rare(2_000, 0, apart=0.5), decision={"min_precision": 0.9})
    best = float(error.detail.split("The best is ")[1].split(". ")[0])
    assert (error.errors[0].loc, 0.05 < best < 0.5) == (["decision", "min_precision"], True)
    assert learn(
        "lda", *rare(2_000, 0, apart=0.5), decision={"min_precision": best}
    ).report.decision


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [("logistic", {"class_weight": "balanced"}), ("lda", {"priors": "uniform"})],
)
def test_costs_use_the_true_probabilities_of_a_reweighted_fit(algorithm, params):
    x, y = rare(8_000, 0)
    model = learn(algorithm, x, y, params, decision={"costs": {"1": {"0": 4}}})
    assert "`calibration`" in model.warnings["weighted_probabilities"]
    served = model.probabilities(x)
    assert served[:, 1].mean() > 0.25
    assert model.pipeline.rule.corrected(served)[:, 1].mean() == pytest.approx(0.05, abs=0.005)
    # The true odds are exp(1.5x − 1.125)/19, and the rule is odds above 1/4.
    assert np.mean(model.predict(x) == (x[:, 0] > (np.log(19 / 4) + 1.125) / 1.5)) > 0.99


def test_a_calibration_is_the_remedy_for_weighted_probabilities():
    x, y = rare(4_000, 0)
    model = learn("logistic", x, y, {"class_weight": "balanced"}, calibration="sigmoid")
    assert "weighted_probabilities" not in model.warnings
    assert model.probabilities(x)[:, 1].mean() == pytest.approx(y.mean(), abs=0.005)


def test_sets_by_class_cover_a_rare_class_too():
    model, (x, y) = learn("lda", *rare(8_000, 0), validation={}), rare(20_000, 1)

    def coverage(**request):
        sets = model.ask(x, include=["sets"], **request)["sets"]
        held = np.array([label in each for label, each in zip(y, sets, strict=True)])
        return [held[y == k].mean() for k in (0, 1)]

    assert coverage()[1] < 0.3
    assert coverage(coverage_by="class") == pytest.approx([0.9, 0.9], abs=0.04)


def test_average_precision_can_choose_a_setting():
    x, y = rare(600, 0)
    spec = {"validation": {"metric": "average_precision"}, "search": {"k": [1, 60]}}
    report = learn("knn", x, y, **spec).report
    assert report.params["k"] == 60
    expected = report.metrics.per_class[1].average_precision
    assert [report.leaderboard[0].score, report.metrics.average_precision] == [expected] * 2
