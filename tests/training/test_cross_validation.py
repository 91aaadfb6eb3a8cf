import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.metrics import confusion_matrix, log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from app.config.limits import Limits
from app.tables.reader import TableReader
from app.training import held_out
from app.training.data import prepare
from app.training.data.prepare import prepare_data
from tests.learning import clouds, data_file, learn, refused, request_for, table_of


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize(
    ("method", "params", "peer"),
    [("lda", {}, LinearDiscriminantAnalysis()), ("knn", {"k": 9}, KNeighborsClassifier(9))],
)
def test_preprocessing_is_fitted_inside_each_fold_as_in_scikit_learn(method, params, peer, gaps):
    x, y = clouds(classes=2, apart=0.5)
    x[np.random.default_rng(0).random(x.shape) < gaps] = np.nan
    rows = np.where(np.isnan(x), None, x)
    request = request_for(rows, y, validation={})
    data, _ = prepare_data(TableReader(table_of(request)), request, Limits())
    folds = [(train.subsample().rows, test.subsample().rows) for train, test in data.whole.splits()]
    steps = make_pipeline(SimpleImputer(), StandardScaler(), peer)
    expected = cross_val_predict(steps, x, y, cv=folds, method="predict_proba")
    found = learn(method, rows, y, params, validation={}).metrics
    assert found.confusion == confusion_matrix(y, expected.argmax(axis=1)).tolist()
    assert found.log_loss == pytest.approx(log_loss(y, expected.clip(1e-15, 1 - 1e-15)), abs=1e-6)


def test_uncached_rows_give_the_same_report(monkeypatch):
    x, y = clouds()
    held = learn("qda", x, y, validation={}).metrics
    monkeypatch.setattr(prepare, "MAX_HELD_BYTES", 0)
    streamed = learn("qda", x, y, validation={}, cuts=[40, 41, 99]).metrics
    assert (streamed.confusion, streamed.log_loss) == (held.confusion, pytest.approx(held.log_loss))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "columns", "tables"), [("knn", 50, 8), ("auto", 5, 3), ("lda", 7_000, 2)]
)
def test_random_labels_stay_at_chance(method, columns, tables):
    rng = np.random.default_rng(0)
    models = [
        learn(method, rng.normal(size=(72, columns)), [0, 1] * 36, validation={})
        for _ in range(tables)
    ]
    chance = 2.5 * 0.5 / np.sqrt(72 * tables)
    assert np.mean([model.metrics.accuracy for model in models]) < 0.5 + chance
    assert any("no_better_than_baseline" in model.warnings for model in models)


def test_tuning_is_nested_on_small_tables_and_reuses_folds_on_large_ones():
    kinds = [
        learn("knn", *clouds(rows), validation={}).metrics.method.tuning for rows in (200, 1_100)
    ]
    assert kinds == ["nested", "same_folds"]


def test_the_description_says_whether_nested_validation_repeats_every_candidate():
    x, y = clouds(60, classes=2, apart=8)
    searched = learn("lda", x, y, search={"shrinkage": [0, 0.5]}, validation={}).metrics.method
    narrowed = learn("auto", x, y, validation={}).metrics.method
    assert searched.tuning == narrowed.tuning == "nested"
    assert "Every choice was made again" in searched.description
    assert "narrowed down on all rows" in narrowed.description


def test_grouping_vowels_by_speaker_scores_far_below_random_folds():
    table = np.loadtxt(data_file("vowel_train.csv"), delimiter=",", dtype=str)
    target = [name.strip('"') for name in table[0]].index("vowel")
    x, y = np.delete(table[1:], target, axis=1).astype(float), table[1:, target]
    spoken = np.column_stack([x, np.arange(len(y)) // 66])
    assert learn("knn", x, y, {"k": 1}, validation={}).metrics.accuracy > 0.97
    grouped = learn("knn", spoken, y, {"k": 1}, validation={"group_by": "x11"})
    assert grouped.metrics.accuracy == pytest.approx(0.55, abs=0.06)
    assert "x11" not in [feature.name for feature in grouped.report.features]


@pytest.mark.parametrize("method", ["auto", "knn", "logistic", "lda"])
def test_too_few_rows_to_split_still_train_with_a_warning(method):
    model = learn(method, [[1], [2], [8], [9]], ["lo", "lo", "hi", "hi"], validation={})
    assert model.metrics is None
    assert "not_validated" in model.warnings
    assert model.predict([[0], [10]]) == ["lo", "hi"]


@pytest.mark.parametrize("method", ["auto", "lda", "knn", "logistic", "fisher"])
def test_a_class_of_one_row_is_tested_and_counted_as_missed(method):
    x, y = clouds(60)
    found = learn(method, x, [7, *y[1:].tolist()], validation={}).metrics
    assert (found.rows, found.per_class[3].support, found.per_class[3].recall) == (60, 1, 0)


def test_a_fold_that_cannot_be_fitted_is_skipped_with_a_warning():
    x, y = clouds(60)
    model = learn("qda", x, [7, 7, *y[2:].tolist()], validation={})
    assert model.metrics.method.folds == 3
    assert "Class 7" in model.warnings["folds_skipped"]


def test_a_costly_neighbour_search_is_validated_on_a_reported_sample(monkeypatch):
    monkeypatch.setattr(held_out, "MIN_TESTED", 100)
    monkeypatch.setattr(held_out, "MAX_SEARCH_WORK", 1)
    found = learn("knn", *clouds(600), {"k": 3}, validation={}).metrics
    assert 60 < found.rows < 140
    assert f"{found.rows} of 600" in found.method.description


def test_importance_ranks_signal_above_noise_and_leakage_is_reported():
    rng = np.random.default_rng(0)
    y = rng.random(400) < 0.1
    x = rng.normal(size=(400, 3)) + np.outer(y, [0, 2, 30])
    honest = learn("lda", x[:, :2], y, validation={})
    signal, noise = honest.metrics.importance
    assert (signal.feature, noise.feature) == ("x2", "x1")
    assert signal.importance > 10 * abs(noise.importance)
    assert "possible_leakage" not in honest.warnings
    leaks = [w.feature for w in learn("lda", x, y).report.warnings if w.code == "possible_leakage"]
    assert leaks == ["x3"]


def test_importance_is_not_fooled_by_an_overconfident_model():
    """Naive Bayes counts eight copies of one signal as eight, so shuffling one used to help it."""
    rng = np.random.default_rng(0)
    y = rng.random(3_000) < 0.3
    copies = (y + rng.normal(size=3_000))[:, None] + rng.normal(0, 0.3, (3_000, 8))
    x = np.column_stack([rng.normal(size=3_000), copies])
    ranked = learn("naive_bayes", x, y, validation={}).metrics.importance
    assert ranked[-1].feature == "x1"
    assert min(one.importance for one in ranked[:-1]) > 0


def test_a_drifting_base_rate_does_not_inflate_the_metrics():
    rng, day = np.random.default_rng(0), np.arange(1_200)
    x, y = np.column_stack([rng.normal(size=(1_200, 2)), day]), rng.random(1_200) < day / 1_200
    found = learn("lda", x, y, validation={"order_by": "x3"}).metrics
    [half] = [lift for lift in found.curves[0].lift if lift.share == 0.5]
    assert (found.roc_auc, half.captured) == pytest.approx((0.5, 0.5), abs=0.05)


def test_importance_finds_a_rare_class_predictor_among_many_columns():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (1_000, 80))
    y = rng.random(1_000) < 0.01 + 0.13 * x[:, -1]
    assert learn("naive_bayes", x, y, validation={}).metrics.importance[0].feature == "x80"


def test_duplicate_rows_are_reported_as_duplicates_not_leakage():
    x, y = np.random.default_rng(0).normal(size=(150, 4)), [0, 1] * 150
    twice = learn("knn", np.tile(x, (2, 1)), y, {"k": 1}, validation={})
    assert list(twice.warnings) == ["duplicate_rows", "no_better_than_baseline"]
    assert (
        "duplicate_rows" not in learn("lda", np.tile(x, (2, 1)).round(), y, validation={}).warnings
    )


def test_a_class_in_only_one_group_gets_a_warning_and_blocks_calibration():
    x, y = clouds()
    rows, validation = (
        np.column_stack([x, np.where(y == 2, 0, np.arange(150) % 9)]),
        {"group_by": "x5"},
    )
    assert (
        "on 2 without"
        in learn("lda", rows, y, validation=validation).warnings["class_unseen_in_fold"]
    )
    assert (
        "has 2 in both"
        in refused("lda", rows, y, validation=validation, calibration="sigmoid").detail
    )


def test_a_good_model_of_a_rare_class_is_better_than_the_baseline():
    rng = np.random.default_rng(0)
    y = np.arange(5_000) < 50
    model = learn("logistic", rng.normal(1.4 * y)[:, None], y, validation={})
    assert model.metrics.roc_auc == pytest.approx(0.84, abs=0.05)
    assert model.metrics.accuracy < model.metrics.baseline.accuracy + 0.001
    assert "no_better_than_baseline" not in model.warnings
