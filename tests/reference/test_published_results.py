"""Figures from The Elements of Statistical Learning (ESL) and An Introduction to Statistical
Learning (ISL), as R and statsmodels give them, through upload, training and evaluation."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.learning import data_file

RAW = {"preprocess": {"scale": "none"}}


@pytest.fixture(scope="module")
def stored(client):
    @cache
    def stored(file):
        response = client.post("/datasets?wait=120", files={"file": data_file(file).read_bytes()})
        return {"dataset": response.json()["id"]}

    return stored


@pytest.fixture
def train(client, name, stored):
    def train(file, target, algorithm, params, **spec):
        body = {"data": stored(file), "target": target, "algorithm": algorithm, "params": params}
        response = client.post(
            f"/models/{name}/train?wait=120", json=body | {"validation": None} | spec
        )
        assert response.status_code == 201, response.text
        return client.get(f"/models/{name}/parameters").json()

    return train


@pytest.fixture
def confusion(client, name, stored):
    def confusion(file, **request):
        response = client.post(
            f"/models/{name}/evaluate?wait=120", json={"data": stored(file), **request}
        )
        return response.json()["metrics"]["confusion"]

    return confusion


def errors(confusion):
    return np.sum(confusion) - np.trace(confusion)


@pytest.mark.parametrize(
    ("algorithm", "params", "expected"),
    [
        ("least_squares", {}, [252, 308]),
        ("lda", {}, [167, 257]),
        ("qda", {}, [6, 244]),
        ("logistic", {}, [118, 237]),
        ("qda", {"pooling": 0.1, "divisor": "unbiased"}, [11, 209]),
        ("knn", {"k": 1}, [0, 202]),
        ("knn", {"k": 1, "metric": "manhattan"}, [0, 204]),
        ("knn", {"k": 1, "metric": "minkowski", "q": 3}, [0, 210]),
    ],
)
def test_vowel_errors_of_esl_table_4_1(train, confusion, algorithm, params, expected):
    train("vowel_train.csv", "vowel", algorithm, params, **RAW)
    assert [errors(confusion(f"vowel_{part}.csv")) for part in ("train", "test")] == expected


def test_vowel_errors_in_each_number_of_fishers_dimensions(train, confusion):
    found = []
    for dimensions in range(1, 11):
        train("vowel_train.csv", "vowel", "fisher", {"dimensions": dimensions})
        found.append(errors(confusion("vowel_test.csv")))
    assert found == [323, 227, 229, 236, 238, 256, 256, 257, 255, 257]


def test_heart_disease_coefficients_of_esl_table_4_3(train):
    found = train(
        "saheart.csv", "chd", "logistic", {}, features=["tobacco", "ldl", "famhist", "age"]
    )
    assert {row["term"]: [row["estimate"], row["std_error"]] for row in found["coefficients"]} == {
        "intercept": pytest.approx([-4.204275, 0.498348], abs=1e-6),
        "tobacco": pytest.approx([0.080701, 0.025515], abs=1e-6),
        "ldl": pytest.approx([0.167584, 0.054190], abs=1e-6),
        "famhist=Present": pytest.approx([0.924117, 0.223183], abs=1e-6),
        "age": pytest.approx([0.044042, 0.009743], abs=1e-6),
    }
    assert found["aic"] == pytest.approx(495.4439, abs=1e-4)


def test_credit_default_confusions_of_isl_chapter_4(train, confusion):
    features = ["balance", "student"]
    train("default.csv", "default", "lda", {"divisor": "unbiased"}, features=features)
    assert confusion("default.csv") == [[9644, 23], [252, 81]]
    assert confusion("default.csv", threshold=0.2) == [[9432, 235], [138, 195]]
    train(
        "default.csv",
        "default",
        "naive_bayes",
        {"alpha": 0, "divisor": "unbiased"},
        features=features,
    )
    assert confusion("default.csv") == [[9621, 46], [244, 89]]


def test_fishers_iris_axis(train):
    found = train("iris.csv", "Species", "fisher", {"divisor": "unbiased"})
    assert_allclose(
        found["directions"][0], [-0.8293776, -1.5344731, 2.2012117, 2.8104603], atol=1e-6
    )
    assert_allclose(found["explained"], [0.9912, 0.0088], atol=1e-4)


def test_spam_has_a_finite_maximum(train, confusion):
    assert train("spam_train.csv", "spam", "logistic", {})["aic"] is not None
    assert errors(confusion("spam_test.csv")) == 117


def test_zip_code_digits_by_the_nearest_neighbour(train, confusion):
    train("zip_train.csv.gz", "digit", "knn", {"k": 1}, **RAW)
    assert errors(confusion("zip_test.csv.gz")) == 113
