import itertools

import numpy as np
import pytest
from sklearn.metrics import log_loss

from app.classifiers.catalogue import CLASSIFIERS
from app.training import auto, parallel, search, selection
from tests.learning import clouds, learn, messages, mixed, refused


def ring(rows=500):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    return x, np.hypot(x[:, 0], x[:, 1] - x[:, 2]) + 0.2 * rng.normal(size=rows) > 1.4


def checkerboard(rows=500):
    x = np.random.default_rng(0).uniform(-1.5, 1.5, size=(rows, 2))
    return x, (abs(x[:, 0]) > 0.75) ^ (x[:, 1] > 0)


def errors(report, phrase):
    return [entry for entry in report.leaderboard if phrase in (entry.error or "")]


def test_auto_prefers_a_linear_model_when_it_is_sufficient():
    report = learn("auto", *clouds(600, classes=2)).report
    assert (report.algorithm in ("logistic", "lda"), report.preprocess.expand) == (True, None)
    assert [entry.chosen for entry in report.leaderboard].count(True) == 1


def test_auto_finds_a_nonlinear_boundary():
    x, y = checkerboard(1_100)
    model = learn("auto", x, y, validation={})
    assert model.metrics.accuracy > 0.95
    assert model.report.leaderboard[0].score == pytest.approx(model.metrics.log_loss, rel=0.05)


def test_a_candidate_that_trails_is_dropped_early():
    assert errors(learn("auto", *clouds(1_100, 12, apart=0.4)).report, "Dropped after")


@pytest.mark.slow
def test_racing_and_reusing_the_path_choose_the_strength_that_plain_tuning_does():
    raced = learn("auto", *checkerboard()).report
    expand = raced.preprocess.expand.model_dump()
    plain = learn("logistic", *checkerboard(), preprocess={"expand": expand}).report
    assert (raced.tuning.values, raced.params) == (plain.tuning.values, plain.params)
    # Only `auto` keeps BLAS to one thread, which changes the rounding.
    assert raced.tuning.scores == pytest.approx(plain.tuning.scores, abs=1e-4)


def test_interpretable_keeps_to_ramps_and_pairs():
    report = learn("auto", *checkerboard(), {"interpretable": True}).report
    expands = [
        entry.expand.model_dump(exclude_none=True) for entry in report.leaderboard if entry.expand
    ]
    assert {key for expand in expands for key in expand} == {"ramps", "pairs"}
    assert {entry.algorithm for entry in report.leaderboard} == {"logistic", "lda", "naive_bayes"}
    assert report.preprocess.expand.pairs
    kernel = {"expand": {"kernel": 9}}
    assert "`kernel`" in refused("auto", *ring(), {"interpretable": True}, preprocess=kernel).detail


def test_a_slow_clock_changes_nothing_unless_seconds_are_given(monkeypatch):
    expected = learn("auto", *ring(150)).report
    monkeypatch.setattr(search.time, "time", itertools.count(step=1_000).__next__)
    model = learn("auto", *ring(150))
    assert model.report.leaderboard == expected.leaderboard
    assert "search_cut_short" not in model.warnings


def test_the_first_candidate_finishes_despite_the_time_budget_and_a_warning_says_so():
    model = learn("auto", *clouds(), {"seconds": 1e-9})
    first, *others = model.report.leaderboard
    assert first.score is not None
    assert all("time budget" in entry.error for entry in others)
    assert f"{len(others)} of {len(others) + 1} candidates" in model.warnings["search_cut_short"]


def test_nothing_slow_is_tried_once_the_classes_are_told_apart():
    report = learn("auto", *clouds(apart=9)).report
    slow = [entry for entry in report.leaderboard if entry.expand and entry.expand.pairs]
    assert slow == errors(report, "too little error") != []


def test_candidates_beyond_the_work_limit_are_listed_and_not_tried(monkeypatch):
    monkeypatch.setattr(auto, "MAX_WORK", 20_000)
    skipped = errors(learn("auto", *ring(150)).report, "would take too long")
    assert [bool(e.expand.pairs or e.expand.kernel) for e in skipped] == [True] * 2


def test_a_search_on_a_sample_keeps_its_prior_for_the_whole_table(monkeypatch):
    monkeypatch.setattr(auto, "MAX_SEARCH_CELLS", 0)
    monkeypatch.setattr(auto, "MIN_SEARCH_ROWS", 400)
    report = learn("auto", *checkerboard(1_600), {"interpretable": True}).report
    searched = report.leaderboard[0].params["strength"]
    assert report.params["strength"] == pytest.approx(searched / 4, rel=0.15)


@pytest.mark.parametrize("algorithm", ["qda", "naive_bayes"])
def test_a_gaussian_method_wins_on_classes_that_are_as_it_assumes(algorithm):
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    scales = [np.diag(each) for each in rng.uniform(0.4, 1.6, (2, 20))]
    mixing = rng.normal(size=(2, 6, 6)) if algorithm == "qda" else np.array(scales)
    x = np.einsum("nij,nj->ni", mixing[y], rng.normal(size=(200, mixing.shape[1])))
    assert learn("auto", x, y).report.algorithm == algorithm


def test_auto_selects_features_on_wide_data():
    x = np.random.default_rng(0).normal(size=(60, 400))
    y = np.arange(60) % 2
    x[:, :10] += 1.2 * y[:, None]
    report = learn("auto", x, y).report
    assert {entry.select.top for entry in report.leaderboard if entry.select} == {10, 50}
    assert report.preprocess.select == report.leaderboard[0].select


def test_a_failed_candidate_reports_its_error_and_the_search_continues():
    x, y = clouds(60)
    report = learn("qda", x, [7, *y[1:].tolist()], search={"pooling": [0, 0.5]}).report
    [failed] = errors(report, "Class 7 has one row")
    assert (failed.algorithm, failed.score) == ("qda", None)


def test_auto_classifies_text_messages():
    model = learn("auto", *messages(300))
    assert model.predict([["Cash PRIZE, free!"], ["lunch meeting"]]) == ["spam", "ham"]


def test_search_selects_the_best_combination_by_the_requested_metric():
    search = {"pooling": [0, 0.5, 1], "divisor": ["mle", "unbiased"]}
    x, y = clouds(80)
    report = learn("qda", x, y, search=search, validation={"metric": "roc_auc"}).report
    assert len(report.leaderboard) == 6
    for entry in report.leaderboard:
        assert entry.score == learn("qda", x, y, entry.params, validation={}).metrics.roc_auc
    assert report.params == max(report.leaderboard, key=lambda entry: entry.score).params


def test_search_reports_the_error_when_every_candidate_fails():
    assert refused("knn", *clouds(30), search={"k": [40, 50]}).code == "k_too_large"


def test_the_chosen_strength_has_the_best_score_on_the_path():
    model = learn("logistic", *clouds(100, 30, 2, apart=0.2), {"penalty": "l1"})
    path = model.report.tuning
    assert model.report.params["strength"] == path.values[np.argmin(path.scores)]
    assert 0 < np.argmin(path.scores) < len(path.values) - 1


def test_tuning_goes_on_past_the_flat_start_of_a_path_over_rare_levels():
    rng = np.random.default_rng(0)
    shops, odds = rng.integers(0, 4_000, 20_000), rng.normal(-2, 1.3, 4_000)
    rows = [{"shop": f"s{shop}"} for shop in shops]
    y = rng.random(20_000) < 1 / (1 + np.exp(-odds[shops]))
    model = learn("logistic", rows[:16_000], y[:16_000], {"penalty": "l2"})
    found = log_loss(y[16_000:], model.probabilities(rows[16_000:]))
    assert found < 0.97 * log_loss(y[16_000:], np.full(4_000, y.mean()))


def test_fitting_side_by_side_gives_the_model_and_report_of_fitting_in_turn(monkeypatch):
    monkeypatch.setattr(selection, "MAX_NESTED_ROWS", 0)

    def run(min_cells):
        monkeypatch.setattr(parallel, "MIN_CELLS", min_cells)
        return learn("auto", *ring(150), {"interpretable": True}, validation={})

    together, in_turn = run(0), run(np.inf)
    assert together.report == in_turn.report
    np.testing.assert_equal(together.pipeline.save()[1], in_turn.pipeline.save()[1])


def test_a_candidate_that_crashes_does_not_end_the_search(monkeypatch):
    def crash(*_):
        raise FloatingPointError

    monkeypatch.setattr(CLASSIFIERS["lda"], "fit", crash)
    leaderboard = learn("auto", *clouds()).report.leaderboard
    [failed] = [entry for entry in leaderboard if entry.algorithm == "lda"]
    assert "failed unexpectedly" in failed.error
    assert leaderboard[0].score is not None


@pytest.mark.parametrize("algorithm", ["knn", "auto"])
def test_selection_may_leave_knn_with_gaps_and_no_category(algorithm):
    rows, labels = mixed()
    rows = [row | {"shade": "ab"[i % 2]} for i, row in enumerate(rows)]
    model = learn(algorithm, rows, labels, preprocess={"select": {"top": 2}}, validation={})
    assert model.report.selected == ["size", "mass"]
    assert not any("unexpected" in (e.error or "") for e in model.report.leaderboard or ())
    assert model.metrics.accuracy > 0.5


def test_the_search_keeps_the_rows_of_a_rare_class_and_weights_the_rest_back(monkeypatch):
    monkeypatch.setattr(auto, "MAX_SEARCH_CELLS", 0)
    monkeypatch.setattr(auto, "MIN_SEARCH_ROWS", 1_000)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30_000, 2))
    chances = 1 / (1 + np.exp(7 - 1.5 * x[:, 0]))
    y = rng.random(30_000) < chances
    searched, run = [], search.ModelSearch.run
    monkeypatch.setattr(
        search.ModelSearch, "run", lambda *args: (searched.append(args[1]), run(*args))[1]
    )
    report = learn("auto", x, y).report
    assert searched[0].counts[1] == y.sum() < searched[0].counts[0] < 1_100
    assert report.leaderboard[0].score == pytest.approx(log_loss(y, chances), rel=0.1)
