"""The matrix that a classifier sees, against scikit-learn's preprocessing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from app.pipeline.batch import UNSEEN, Batch
from tests.learning import clouds, learn

(X, Y), (FRESH, _) = clouds(60, 3), clouds(20, 3, seed=1)
SHADES = [["dark"], ["mid"], ["mid"], ["pale"]] * 15


def encoder_of(rows, **preprocess):
    """Euclidean KNN asks for the user's scaling with no further centring, and plain indicators."""
    model = learn("knn", rows, Y, {"k": 1, "metric": "euclidean"}, preprocess=preprocess)
    return model.pipeline.estimator.encoder


def encode(encoder, values):
    return encoder.encode(Batch(np.array(values, float)))


@pytest.mark.parametrize(
    ("preprocess", "scaler"),
    [
        ({"scale": "minmax"}, MinMaxScaler()),
        ({"scale": "minmax", "range": [-1, 3]}, MinMaxScaler((-1, 3))),
        ({"scale": "max"}, MaxAbsScaler()),
        ({"scale": "none"}, StandardScaler(with_mean=False, with_std=False)),
        ({}, StandardScaler()),
    ],
)
def test_new_rows_are_scaled_by_the_training_rows(preprocess, scaler):
    assert_allclose(encode(encoder_of(X, **preprocess), FRESH), scaler.fit(X).transform(FRESH))


def test_a_missing_number_takes_the_mean_of_the_known_training_values():
    rows = [[None, *row[1:]] if i % 5 == 0 else row for i, row in enumerate(X.tolist())]
    mean = np.delete(X[:, 0], slice(None, None, 5)).mean()
    assert_allclose(encode(encoder_of(rows, scale="none"), [[np.nan, 1, 2]]), [[mean, 1, 2]])


def test_a_category_becomes_one_indicator_for_each_level():
    expected = OneHotEncoder(sparse_output=False).fit(SHADES).transform([["pale"], ["dark"]])
    assert_array_equal(encode(encoder_of(SHADES), [[2], [0]]), expected)


@pytest.mark.parametrize("code", [UNSEEN, np.nan])
def test_a_level_that_training_never_met_takes_the_levels_shares(code):
    assert_allclose(encode(encoder_of(SHADES), [[code]]), [[0.25, 0.5, 0.25]])


def test_a_category_with_gaps_in_training_has_a_level_for_them():
    encoder = encoder_of([[None], *SHADES[1:]])
    assert encoder.terms.names[-1].endswith("=(missing)")
    assert_array_equal(encode(encoder, [[np.nan]]), [[0, 0, 0, 1]])


def test_products_are_made_of_the_scaled_numbers_and_scaled_again():
    first, products = StandardScaler().fit(X), PolynomialFeatures(2, include_bias=False)
    second = StandardScaler().fit(products.fit_transform(first.transform(X)))
    expected = second.transform(products.transform(first.transform(FRESH)))
    assert_allclose(encode(encoder_of(X, expand={"polynomial": 2}), FRESH), expected)


def test_encoding_leaves_the_batch_unchanged():
    values = np.array([[np.nan, 1.0, 2.0], [3.0, 4.0, 5.0]])
    encoder_of(X).encode(batch := Batch(values.copy()))
    assert_array_equal(batch.values, values)
