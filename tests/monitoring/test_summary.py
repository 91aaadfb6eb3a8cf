import csv
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from app.classifiers.predictions import Predictions
from app.evaluation.statistics import PredictionStats
from app.monitoring.counts import Counts
from app.monitoring.outcome_alerts import calibration_drift
from app.monitoring.outcome_stats import OutcomeStats
from app.monitoring.summary import Summarizer
from app.pipeline.batch import Batch
from app.pipeline.rows import RowFormat, RowValidator
from app.registry.artifact import Artifact
from benchmarks import outcome_alerts
from benchmarks.drift import METHODS, Trial, as_first_release, fit, population
from tests.learning import data_file, learn


def rows(count, classes=2, hard=False, seed=1):
    return population(np.random.default_rng(seed), count, classes, hard)


@cache
def version(method="logistic", classes=2):
    return fit(*rows(3_000, classes, seed=0), **METHODS[method])


def summarize(artifact, x, y=None, **options):
    pipeline, summarizer = artifact.pipeline, Summarizer(artifact)
    is_numbers = isinstance(x, np.ndarray)
    batch = Batch(x) if is_numbers else RowValidator(pipeline.schema).batch(x, RowFormat())
    predictions = pipeline.predict(batch)
    summary = summarizer.summarize(Counts.of(pipeline, batch, predictions), **options)
    if y is not None:
        outcomes = OutcomeStats(summarizer.classes, PredictionStats.of(predictions, y))
        summary.alerts.extend(summarizer.check_outcomes(outcomes))
    return summary


def alerts(summary):
    return [(alert.code, alert.feature) for alert in summary.alerts]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("method", ["naive Bayes", "5 neighbours", "class weights"])
@pytest.mark.parametrize("stored", [replace, as_first_release])
def test_the_estimate_is_near_the_truth_however_miscalibrated_the_model(method, classes, stored):
    artifact = stored(version(method, classes))
    alike, harder = (Trial.of(artifact, *rows(8_000, classes, hard)) for hard in (False, True))
    assert alike.errors == pytest.approx([0, 0], abs=0.025)
    assert harder.errors == pytest.approx([0, 0], abs=0.05)
    assert max(alike.widths) < 0.03
    assert (alike.alerted, harder.alerted) == (False, True)


def test_class_weights_are_undone_without_validation_too():
    model = learn("logistic", *rows(3_000, seed=0), {"class_weight": {"1": 9}})
    trial = Trial.of(Artifact(model.pipeline, model.report), *rows(8_000))
    assert trial.errors == pytest.approx([0, 0], abs=0.025)


@pytest.mark.parametrize("decision", [{"threshold": 0.23}, {"costs": {"1": {"0": 6}}}])
def test_the_estimate_follows_the_decision_rule(decision):
    artifact = fit(*rows(3_000, seed=0), algorithm="lda", decision=decision, positive_class=1)
    assert artifact.report.metrics.accuracy < version().report.metrics.accuracy - 0.02
    assert Trial.of(artifact, *rows(8_000)).errors == pytest.approx([0, 0], abs=0.02)


@pytest.mark.parametrize("algorithm", ["logistic", "naive_bayes"])
def test_month_to_month_customers_are_expected_to_be_harder(algorithm):
    customers = list(csv.DictReader(data_file("telco_churn.csv").read_text().splitlines()))
    churn = np.array([each.pop("Churn") == "Yes" for each in customers])
    for each in customers:
        numbers = ("tenure", "MonthlyCharges", "TotalCharges")
        each |= {name: float(each[name].strip() or 0) for name in numbers}
    model = learn(algorithm, customers[::2], churn[::2], validation={})
    monthly = [i for i in range(1, len(churn), 2) if customers[i]["Contract"] == "Month-to-month"]
    sent, truth = [customers[i] for i in monthly], churn[monthly]
    found = summarize(Artifact(model.pipeline, model.report), sent)
    accuracy = np.mean(model.predict(sent) == truth)
    assert found.estimated.accuracy.low < accuracy < found.estimated.accuracy.high
    area = roc_auc_score(truth, model.probabilities(sent)[:, 1])
    assert found.estimated.roc_auc.low < area < found.estimated.roc_auc.high
    assert {("estimated_drop", None), ("feature_drift", "Contract")} <= set(alerts(found))


def test_changed_outcomes_show_in_the_measured_figures_alone():
    x, y = rows(1_000)
    assert alerts(summarize(version(), x, y)) == []
    flipped = summarize(version(), x, np.where(np.arange(1_000) % 4, y, 1 - y))
    assert alerts(flipped) == [("measured_drop", None), ("calibration_drift", None)]
    assert "accuracy is" in flipped.alerts[0].message
    assert "ROC AUC is" in flipped.alerts[0].message


def test_a_wrong_unit_leaves_the_truth_inside_the_interval():
    x, y = rows(1_000)
    x[:, 0] *= 30
    artifact = version("naive Bayes")
    assert Trial.of(artifact, x, y).covered == [True, True]
    assert ("data_quality", artifact.pipeline.schema.names[0]) in alerts(summarize(artifact, x))


def test_alerts_go_by_importance_and_drift_by_size():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1_000, 3))
    artifact = fit(x, (x[:, 2] + rng.normal(size=1_000) > 0).astype(int), algorithm="lda")
    noise, _, signal = artifact.pipeline.schema.names
    found = summarize(artifact, rng.normal([2, 0, 0.7], size=(500, 3)))
    assert [each.feature for each in found.drift[:2]] == [noise, signal]
    assert [name for code, name in alerts(found) if code == "feature_drift"] == [signal, noise]


def test_a_wide_model_gets_few_alerts_and_short_periods():
    rng = np.random.default_rng(0)
    artifact = fit(rng.normal(size=(60, 300)), np.arange(60) % 2, algorithm="naive_bayes")
    x = rng.normal(3, size=(50, 300))
    span = summarize(artifact, x)
    drifted = [alert for alert in span.alerts if alert.code == "feature_drift"]
    assert (len(span.drift), len(drifted)) == (300, 11)
    assert drifted[-1].message == "290 more features have drifted."
    period = summarize(artifact, x, keep=span)
    assert {each.feature for each in period.drift} == {each.feature for each in span.distributions}


def test_without_validation_nothing_is_vouched_for():
    artifact = fit(*rows(300), algorithm="naive_bayes", validation=None)
    found = summarize(artifact, rows(300, seed=2)[0])
    assert (found.estimated.accuracy.low, found.estimated.accuracy.high) == (0, 1)
    assert (found.estimated.corrected, found.predicted.scores) == (False, None)


def test_without_probabilities_the_classes_given_still_drift():
    artifact, (x, y) = fit(*rows(1_000, seed=0), algorithm="nearest_centroid"), rows(1_000)
    assert summarize(artifact, x).predicted.scores.level == "stable"
    found = summarize(artifact, x[y == 1])
    assert found.estimated is None
    assert ("prediction_drift", None) in alerts(found)


def test_weights_stand_for_the_population_that_was_sampled():
    x, y = rows(12_000, seed=0)
    kept = (y == 1) | (np.arange(len(y)) % 6 == 0)
    table = np.column_stack([x, np.where(y == 1, 0.01, 0.06)])[kept]
    model = learn("logistic", table, y[kept], columns=[*"abcdefw"], weights="w", validation={})
    trial = Trial.of(Artifact(model.pipeline, model.report), *rows(5_000))
    assert (trial.covered, trial.alerted) == ([True, True], False)


def test_bins_are_named_in_the_features_own_terms():
    days = [f"2024-03-{day:02}" for day in range(1, 21)]
    table = [{"day": day, "calls": 0 if i < 15 else 2} for i, day in enumerate(days)]
    model = learn("naive_bayes", table, [0, 1] * 10, types={"day": "date", "calls": "numeric"})
    sent = [{"day": "2025-01-01", "calls": calls} for calls in (-1, 0, 0, None)]
    found = summarize(Artifact(model.pipeline, model.report), sent).distributions
    shares = {each.feature: dict(zip(each.bins, each.live, strict=True)) for each in found}
    assert shares["day"]["over 2024-03-19"] == 1
    assert shares["calls"] == {"under 0": 0.25, "0": 0.5, "2": 0, "(missing)": 0.25}


@pytest.mark.parametrize("method", ["logistic", "class weights"])
def test_faulty_outcomes_raise_their_alerts_and_sound_ones_none(method):
    found = outcome_alerts.rates(method, "7,000 rows, 6%", repeats=2)
    assert found == {case: bool(code) for case, (_, code) in outcome_alerts.CASES.items()}


@pytest.mark.parametrize(("leavers", "fires"), [(171, True), (130, False), (65, True)])
def test_a_class_that_is_far_from_its_113_expected_rows_is_calibration_drift(leavers, fires):
    answers = Predictions.of_log_odds(np.log(np.tile([7_000 - 113, 113], (7_000, 1))))
    stats = PredictionStats.of(answers, (np.arange(7_000) < leavers).astype(int))
    found = [alert.message for alert in calibration_drift(stats, ["No", "Yes"], None, 7_000)]
    assert [
        f"{leavers} are 'Yes', where the model's probabilities imply 113" in x for x in found
    ] == [True] * fires
