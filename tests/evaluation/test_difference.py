"""The paired difference and its interval, against SciPy, scikit-learn and known truths."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from app.classifiers.predictions import Predictions
from app.compute.partitions import Partitions
from app.evaluation.difference import PairedRows, PairedTest
from app.evaluation.verdict import Difference
from app.pipeline.costs import Costs
from benchmarks import verdicts

COSTS = np.array([[0.0, 1, 2], [5, 0, 1], [3, 1, 0]])
REFERENCES = {
    "log_loss": lambda y, p, w: metrics.log_loss(y, p, sample_weight=w),
    "brier": lambda y, p, w: metrics.brier_score_loss(y, p, sample_weight=w),
    "mean_cost": lambda y, p, w: np.average(COSTS[y, p.argmax(1)], weights=w),
    "accuracy": lambda y, p, w: metrics.accuracy_score(y, p.argmax(1), sample_weight=w),
    "balanced_accuracy": lambda y, p, w: metrics.recall_score(
        y, p.argmax(1), average="macro", sample_weight=w
    ),
    "macro_f1": lambda y, p, w: metrics.f1_score(y, p.argmax(1), average="macro", sample_weight=w),
    "roc_auc": lambda y, p, w: metrics.roc_auc_score(y, p, multi_class="ovr", sample_weight=w),
}


def draw(rows=1_500, weighted=False):
    rng = np.random.default_rng(0)
    y = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    shared = np.eye(3)[y] + rng.normal(size=(rows, 3))
    first, second = (
        Predictions.of_log_odds(shared + noise * rng.normal(size=(rows, 3))) for noise in (0.8, 0.4)
    )
    weights = rng.uniform(0.2, 3, rows) if weighted else np.ones(rows)
    return PairedRows(first, second, y, weights, np.arange(rows))


def take(pairs, rows):
    return PairedRows(*(each if each is None else each[rows] for each in vars(pairs).values()))


def run(pairs, metric="log_loss", **settings):
    return PairedTest(metric, costs=Costs(COSTS), **settings).run(Partitions.of([pairs]))


def reference(metric, pairs):
    first, second = (
        REFERENCES[metric](pairs.y, each.probabilities, pairs.weights)
        for each in (pairs.first, pairs.second)
    )
    return second - first


def losses(pairs):
    rows = np.arange(len(pairs.y))
    return [-np.log(each.probabilities[rows, pairs.y]) for each in (pairs.second, pairs.first)]


@pytest.mark.parametrize("metric", REFERENCES)
def test_each_weighted_metric_has_scikit_learns_difference_and_the_bootstraps_spread(metric):
    pairs, rng = draw(weighted=True), np.random.default_rng(1)
    found = run(pairs, metric)
    assert found.value == pytest.approx(reference(metric, pairs))
    resampled = [reference(metric, take(pairs, rng.integers(0, 1_500, 1_500))) for _ in range(80)]
    assert (found.high - found.low) / 3.92 == pytest.approx(np.std(resampled), rel=0.2)


@pytest.mark.parametrize("metric", ["log_loss", "macro_f1", "roc_auc"])
def test_partitions_do_not_matter_and_may_be_empty(metric):
    pairs = replace(draw(), times=np.arange(1_500.0) // 7)
    parts = [take(pairs, np.arange(a, b)) for a, b in [(0, 700), (700, 700), (700, 1_500)]]
    test = PairedTest(metric, ordered=True)
    whole, cut = (
        test.run(Partitions.of(each)) for each in ([take(pairs, np.arange(1_500))], parts)
    )
    assert cut.value == pytest.approx(whole.value)
    assert cut.high - cut.low == pytest.approx(whole.high - whole.low, rel=0.05)


def test_independent_rows_give_about_the_paired_t_interval():
    pairs = draw()
    found, expected = run(pairs), stats.ttest_rel(*losses(pairs)).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected, rel=0.005)


def test_copies_of_a_row_in_one_group_add_no_certainty():
    pairs = draw(200)
    once, copied = run(pairs), run(take(pairs, np.arange(200).repeat(10)))
    expected = stats.ttest_rel(*losses(pairs)).confidence_interval()
    assert (copied.low, copied.high) == pytest.approx(expected, rel=0.005)
    assert (once.rows, copied.rows) == (200, 2_000)


def test_a_single_period_is_judged_by_its_rows():
    pairs = draw()
    assert run(replace(pairs, times=np.zeros(1_500)), ordered=True) == run(pairs)


def test_too_few_rows_groups_or_classes_give_no_difference():
    pairs = draw()
    assert run(take(pairs, np.arange(29))) is None
    assert run(replace(pairs, units=pairs.units % 4)) is None
    assert run(take(pairs, np.flatnonzero(pairs.y == 0)), "roc_auc") is None


def test_agreement_on_a_few_rows_does_not_prove_equivalence_but_identity_does():
    pairs = draw(40)
    agreeing = replace(pairs, second=Predictions.of_log_odds(2 * pairs.first.scores))
    assert run(agreeing, "accuracy", margin=0.02).verdict == "inconclusive"
    assert run(replace(pairs, second=pairs.first), "accuracy").verdict == "equivalent"


def test_the_default_margin_is_a_fiftieth_of_the_first_versions_loss_or_error():
    pairs = draw()
    assert run(pairs).margin == pytest.approx(losses(pairs)[1].mean() / 50)
    errors = np.mean(pairs.first.choices != pairs.y)
    assert run(pairs, "accuracy").margin == pytest.approx(errors / 50)


@pytest.mark.parametrize(
    ("low", "high", "verdict", "not_worse"),
    [
        (0.001, 0.005, "better", True),
        (-0.005, 0.005, "equivalent", True),
        (-0.005, -0.001, "equivalent", True),
        (-0.005, 0.05, "inconclusive", True),
        (-0.05, 0.005, "inconclusive", False),
        (-0.05, -0.001, "worse", False),
    ],
)
def test_the_verdict_follows_the_interval_in_the_metrics_direction(low, high, verdict, not_worse):
    for metric, a, b in ("accuracy", low, high), ("log_loss", -high, -low):
        found = Difference(metric=metric, value=(a + b) / 2, low=a, high=b, rows=99, margin=0.01)
        assert (found.verdict, found.not_worse) == (verdict, not_worse)


@pytest.mark.parametrize(
    "case",
    [
        "log loss, 300 rows",
        "accuracy, 300 rows",
        "certain but rarely wrong, 100 rows",
        "30 groups of 20",
        "autocorrelated, 1,000 rows",
        "best of 10, 2,000 rows",
    ],
)
def test_an_equally_good_version_is_seldom_called_better(case):
    assert verdicts.simulate(verdicts.EQUAL[case], 200)[0] <= 0.05


@pytest.mark.parametrize("case", verdicts.NAIVE)
def test_each_allowance_is_needed(case):
    assert verdicts.simulate(verdicts.NAIVE[case], 100)[0] > 0.07


def test_a_gain_of_four_hundredths_in_log_loss_is_found_on_three_thousand_rows():
    found, gain = verdicts.simulate(verdicts.GAINS["log_loss, 3,000 rows"], 100)
    assert found > 0.8
    assert gain == pytest.approx(-0.04, abs=0.005)
