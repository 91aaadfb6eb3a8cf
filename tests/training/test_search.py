import numpy as np

from tests.learning import clouds, learn, messages, refused


def test_auto_prefers_a_linear_model_when_it_is_sufficient():
    report = learn("auto", *clouds(1_200, classes=2), {"seconds": 600}).report
    assert (report.algorithm in ("logistic", "lda"), report.preprocess.expand) == (True, None)
    assert [entry.chosen for entry in report.leaderboard] == [True] + [False] * 9


def test_auto_finds_a_nonlinear_boundary():
    x = np.random.default_rng(0).normal(size=(1_200, 2))
    assert (
        learn("auto", x, x[:, 0] * x[:, 1] > 0, {"seconds": 600}, validation={}).metrics.accuracy
        > 0.95
    )


def test_a_failed_candidate_reports_its_error_and_the_search_continues():
    x, y = clouds(60)
    board = learn("auto", x, [7, *y[1:].tolist()], {"seconds": 600}).report.leaderboard
    [failed] = [entry for entry in board if entry.error]
    assert (failed.algorithm, failed.score) == ("qda", None)
    assert "Class 7 has one row" in failed.error


def test_the_first_candidate_finishes_despite_the_time_budget():
    first, *others = learn("auto", *clouds(), {"seconds": 1e-9}).report.leaderboard
    assert first.score is not None
    assert all("time budget" in entry.error for entry in others)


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
