import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from app.classifiers.knn import search
from tests.learning import clouds, learn

RAW = {"scale": "none"}


def distances(model, rows):
    lines = model.ask(rows, include=["neighbors"])["neighbors"]
    return [[neighbour["distance"] for neighbour in line] for line in lines]


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "minkowski", "chebyshev", "cosine"])
@pytest.mark.parametrize("features", [3, 20])
def test_votes_and_distances_agree_with_scikit_learn(metric, weights, features):
    (x, y), (queries, _) = clouds(3_000, features), clouds(300, features, seed=1)
    q = {"q": 3.0} if metric == "minkowski" else {}
    model = learn("knn", x, y, {"k": 7, "metric": metric, "weights": weights, **q}, preprocess=RAW)
    peer = KNeighborsClassifier(7, metric=metric, weights=weights, p=3).fit(x, y)
    assert_allclose(distances(model, queries), peer.kneighbors(queries)[0], atol=1e-9)
    assert_allclose(model.probabilities(queries), peer.predict_proba(queries), atol=1e-6)


@pytest.mark.parametrize(
    ("preprocess", "scaler"),
    [
        ({}, StandardScaler()),
        ({"scale": "minmax", "range": [-1, 3]}, MinMaxScaler((-1, 3))),
        ({"scale": "max"}, MaxAbsScaler()),
    ],
)
def test_each_scaler_agrees_with_scikit_learn(preprocess, scaler):
    (x, y), (queries, _) = clouds(), clouds(seed=1)
    found = distances(learn("knn", x, y, {"k": 1}, preprocess=preprocess), queries)
    expected = cdist(scaler.fit(x).transform(queries), scaler.transform(x)).min(axis=1)
    assert_allclose(np.ravel(found), expected)


@pytest.mark.slow
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 999),
    k=st.integers(1, 12),
    features=st.sampled_from([2, 3, 12]),
    offset=st.sampled_from([0, 1e12]),
    metric=st.sampled_from(["euclidean", "manhattan", "chebyshev", "hamming"]),
)
def test_all_rows_tied_with_the_kth_neighbour_vote(seed, k, features, offset, metric):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, 3, (2_500, features)) + offset, rng.integers(0, 3, 2_500)
    queries = rng.integers(-1, 4, (30, features)) + offset
    between = cdist(queries, x, metric.replace("manhattan", "cityblock"))
    votes = (between <= np.sort(between)[:, k - 1, None] * (1 + 1e-9)) @ np.eye(3)[y]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "NARROW", search.Tiling(512, 4_000))
        found = learn("knn", x, y, {"k": k, "metric": metric}, preprocess=RAW).probabilities(
            queries
        )
    assert_allclose(found, votes / votes.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("batch", [1, 20, 140])
def test_hamming_counts_more_mismatches_than_a_byte_holds(batch):
    codes = np.random.default_rng(0).integers(0, 50, (200, 300))
    model = learn("knn", codes[:60].tolist(), [0, 1] * 30, {"k": 3, "metric": "hamming"})
    queries = codes[60 : 60 + batch]
    expected = np.sort((queries[:, None] != codes[:60]).sum(axis=2))[:, :3]
    assert expected.min() > 255
    assert distances(model, queries.tolist()) == expected.tolist()


def test_gower_averages_range_scaled_differences_and_mismatches():
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(260, 2)), rng.integers(0, 4, (260, 3))
    codes[200:, 0] += 2  # some levels unseen in training
    rows = [[*a, *map(str, b)] for a, b in zip(numbers.tolist(), codes.tolist(), strict=True)]
    ranged = numbers / np.ptp(numbers[:200], axis=0)
    expected = cdist(ranged[200:], ranged[:200], "cityblock") + 3 * cdist(
        codes[200:], codes[:200], "hamming"
    )
    model = learn("knn", rows[:200], [0, 1] * 100, {"k": 4})
    assert_allclose(distances(model, rows[200:]), np.sort(expected)[:, :4] / 5)


def test_a_tied_vote_goes_to_the_nearer_class_and_then_to_the_larger():
    model = learn("knn", [[0], [3], [50]], ["a", "b", "b"], {"k": 2}, preprocess=RAW)
    assert model.predict([[1], [2], [1.5]]) == ["a", "b", "b"]


def test_tuning_scores_for_k_are_leave_one_out_accuracies():
    x, y = clouds(120, classes=2, apart=0.5)
    tuning = learn("knn", x, y, preprocess=RAW).report.tuning
    nearest = y[np.argsort(cdist(x, x))[:, 1:]]
    for k in 1, 5, 15:
        expected = np.mean((nearest[:, :k].mean(axis=1) > 0.5) == y)
        assert tuning.scores[tuning.values.index(k)] == pytest.approx(expected)
    assert tuning.scores[tuning.values.index(tuning.chosen)] == max(tuning.scores)


def test_neighbour_indices_refer_to_rows_of_the_original_table():
    model = learn("knn", [[0], [5], [9]], [None, "a", "b"], {"k": 1})
    assert model.ask([[8]], include=["neighbors"])["neighbors"][0][0]["row"] == 2


def test_the_dimensionality_warning_needs_many_dimensions():
    noise, y = np.random.default_rng(0).normal(size=(100, 300)), [0, 1] * 50
    assert "high_dimensionality" in learn("knn", noise, y).warnings
    assert "high_dimensionality" not in learn("knn", noise[:, :3], y).warnings


def test_gower_leaves_out_a_feature_that_either_row_lacks():
    rows = [[0, 10, "a"], [4, None, "b"], [None, 30, None], [8, 20, "a"]]
    model = learn("knn", rows, [0, 1, 0, 1], {"k": 4})
    queries = [[2, None, "a"], [None, None, "new"], [None, 15, None]]
    expected = [[1 / 8, 3 / 8, 5 / 8, 1], [1, 1, 1, 1], [1 / 4, 1 / 4, 3 / 4, 1]]
    assert_allclose(distances(model, queries), expected)


@pytest.mark.parametrize(("scale", "warned"), [("auto", True), ("zscore", False), ("none", False)])
def test_cosine_warns_of_a_scaling_that_was_not_asked_for(scale, warned):
    model = learn("knn", *clouds(30), {"k": 1, "metric": "cosine"}, preprocess={"scale": scale})
    assert ("scaled_before_cosine" in model.warnings) == warned


@pytest.mark.parametrize("ids", [[f"Kö-{i}" for i in range(30)], list(range(700, 730))])
@pytest.mark.parametrize("exclude", [[], ["customer_id"]])
def test_neighbours_carry_the_identifier_of_their_row(ids, exclude):
    rows = [{"customer_id": key, "x": i} for i, key in enumerate(ids)]
    model = learn("knn", rows, [None, 0, 1] * 10, {"k": 2}, cuts=[1, 12], exclude=exclude)
    [found] = model.ask([{"x": 13.1}], include=["neighbors"])["neighbors"]
    assert repr([(each["row"], each["id"]) for each in found]) == repr(
        [(13, ids[13]), (14, ids[14])]
    )
