"""Tiny tables on which other tools go wrong, over HTTP. Each answer can be worked out by hand."""

import pytest
from numpy.testing import assert_allclose

from tests.service import refusal

LOANS = [
    [25, 40_000], [35, 60_000], [45, 80_000], [20, 20_000], [35, 120_000], [52, 18_000],
    [23, 95_000], [40, 62_000], [60, 100_000], [48, 220_000], [33, 150_000],
]  # fmt: skip
FLAGS, FLAGGED = [[0]] * 5 + [[1]] * 3, ["no"] * 3 + ["yes"] * 5


@pytest.fixture
def post(client, name):
    def post(algorithm, rows, labels, columns=None, scale="auto", **params):
        data = {"rows": rows, "labels": list(labels), "columns": columns}
        body = {"algorithm": algorithm, "params": params, "data": data, "validation": None}
        body["preprocess"] = {"scale": scale}
        return client.post(f"/models/{name}/train?wait=120", json=body)

    return post


@pytest.fixture
def ask(client, name):
    def ask(trained, rows):
        assert trained.status_code == 201, trained.text
        include = ["neighbors"] * (trained.json()["algorithm"] == "knn")
        answer = client.post(
            f"/models/{name}/predict", json={"rows": rows, "include": include}
        ).json()
        nearest = [n["distance"] for n in answer.get("neighbors", [[]])[0]]
        said = " ".join(w["message"] for w in trained.json()["warnings"] + answer["warnings"])
        return answer | {"nearest": nearest, "said": said}

    return ask


def column(*values):
    return [[value] for value in values]


def test_fishers_cut_has_the_fewest_errors_and_is_not_the_midpoint(post, ask):
    trained = post("fisher", column(1, 2, 3, 4, 6, 7, 8, 39), "aaaabbbb")
    assert ask(trained, column(4.9, 5.1, 8))["predictions"] == ["a", "b", "b"]


def test_hamming_counts_the_positions_that_differ(post, ask):
    names = [list(name) for name in ("Kathrin", "Kerstin", "Karolin")]
    answer = ask(post("knn", names, "aab", k=3, metric="hamming"), names[2:])
    assert (answer["predictions"], answer["nearest"]) == (["a"], [0, 3, 3])


@pytest.mark.parametrize(
    ("scale", "label", "nearest"),
    [
        ("none", "Y", [8000.0140625, 22000.0038409, 42000.0017143]),
        ("minmax", "N", [0.3159612, 0.3427632, 0.3650083]),
    ],
)
def test_scaling_decides_who_the_neighbours_are(post, ask, scale, label, nearest):
    answer = ask(post("knn", LOANS, "NNNNNNYYYYY", scale=scale, k=3), [[48, 142_000]])
    assert answer["predictions"] == [label]
    assert_allclose(answer["nearest"], nearest, rtol=0, atol=1e-6)


def test_mixed_columns_get_gowers_distance(post, ask):
    rows = [["ash", 50], ["yew", 54], ["box", 20], ["fir", 80]]
    answer = ask(post("knn", rows, ["keep", "sell"] * 2, k=1), [["yew", 50]])
    assert (answer["predictions"], answer["nearest"]) == (["sell"], [pytest.approx(4 / 60 / 2)])


def test_three_equally_near_rows_all_vote(post, ask):
    rows = [[3, 5], [7, 5], [5, 3], [20, 20], [21, 20], [20, 22]]
    trained = post("knn", rows, ["elm", "oak", "oak", "elm", "elm", "oak"], scale="none", k=1)
    assert_allclose(ask(trained, [[5, 5]])["probabilities"], [[1 / 3, 2 / 3]])


def test_epoch_milliseconds_lose_no_digits(post, ask):
    start = 1_760_000_000_000
    rows = column(*(start + 1_000 * second for second in (0, 1, 2, 7, 8, 9)))
    trained = post("knn", rows, ["idle"] * 3 + ["busy"] * 3, scale="none", k=3)
    assert ask(trained, column(start + 1_200, start + 7_900))["probabilities"] == [[0, 1], [1, 0]]


def test_labels_that_look_like_one_number_stay_apart(post, ask):
    rows, labels = column(1, 5, 9), ["01", "1", "1.0"]
    assert ask(post("knn", rows, labels, k=1), rows)["predictions"] == labels


def test_a_sum_and_a_constant_add_nothing_to_lda(post, ask):
    pairs = [(1, 2), (2, 5), (4, 3), (3, 4), (5, 4), (7, 8), (8, 5), (6, 7)]
    trained = post("lda", [[u, v, u + v, 7] for u, v in pairs], "aaaabbbb")
    found = ask(trained, [[4, 4, 8, 7], [5, 5, 10, 7]])["probabilities"]
    assert_allclose([row[0] for row in found], [0.8851929947964726, 0.15792366774750288])


def test_a_column_constant_within_each_class_decides_alone(post, ask):
    rows = [[0, 1], [0, 2], [0, 6], [1, 3], [1, 5], [1, 7]]
    trained = post("lda", rows, ["pass"] * 3 + ["fail"] * 3, ["cracked", "weight"])
    answer = ask(trained, [[0, 7], [1, 1]])
    assert answer["predictions"] == ["pass", "fail"]
    assert "cracked" in answer["said"]


def test_firth_adds_a_half_to_each_cell_of_a_saturated_table(post, ask):
    found = ask(post("logistic", FLAGS, FLAGGED, penalty="firth"), column(0, 1))["probabilities"]
    assert_allclose([row[1] for row in found], [2.5 / 6, 3.5 / 4])


def test_epoch_seconds_do_not_stall_logistic_regression(post, ask):
    rows = column(*range(1_760_000_000, 1_760_800_000, 86_400))
    found = ask(post("logistic", rows, "nnnynnyyyy"), [rows[0], rows[-1]])["probabilities"]
    assert_allclose([found[0][1], found[1][0]], 0.0187309798762155)


def test_naive_bayes_skips_an_unseen_category(post, ask):
    rows = [[mode, "am"] for mode in ("bus", "bus", "car")]
    rows += [[mode, "pm"] for mode in ("car", "tram", "tram")]
    trained = post("naive_bayes", rows, ["early"] * 3 + ["late"] * 3, ["mode", "half"])
    answer = ask(trained, [["ferry", "am"]])
    assert_allclose(answer["probabilities"], [[0.8, 0.2]])
    assert "mode" in answer["said"]


@pytest.mark.parametrize(
    ("algorithm", "rows", "labels", "params", "words"),
    [
        ("knn", column(1, 2, 8, 9), "llhh", {"k": 5}, ["5", "4"]),
        ("logistic", FLAGS, FLAGGED, {"penalty": "none"}, ["separation", "flag"]),
        ("qda", column(1, 2, 3, 7, 8, 10, 20), [*"sssmmm", "xl"], {}, ["xl"]),
    ],
)
def test_what_could_never_predict_is_refused_by_name(post, algorithm, rows, labels, params, words):
    response = post(algorithm, rows, labels, ["flag"], **params)
    assert refusal(response)[0] == 422
    assert all(word in response.json()["detail"] for word in words)
