"""Tests of how training interprets the columns and labels of a table."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from app.config.limits import Limits
from app.core.errors import TooLarge
from app.tables.table import Partition
from app.training.data import levels
from app.training.train import train
from tests.learning import clouds, learn, mixed, refused, request_for, table_of

X, Y = clouds(60, 2)


def with_column(name, cells, **spec):
    rows = [[*row, cell] for row, cell in zip(X.tolist(), cells, strict=True)]
    return learn("lda", rows, Y, columns=["a", "b", name], **spec)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("customer", [f"C-{i}" for i in range(60)], "identifier"),
        ("PassengerId", [i * i for i in range(60)], "identifier"),
        ("row number", range(1, 61), "identifier"),
        ("price_index", [i * i for i in range(60)], None),
        ("age", range(60), None),
        ("store_id", [1, 2, 3] * 20, None),
        ("site", ["north"] * 60, "constant"),
        ("dose", [2.5, None] * 30, "constant"),
        ("notes", [None] * 60, "empty"),
    ],
)
def test_uninformative_columns_are_dropped_with_a_warning(name, cells, reason):
    model = with_column(name, cells)
    assert model.report.features[2].unused_because == reason
    assert (name in model.warnings.get(f"{reason}_column", "")) == (reason is not None)


def test_identifier_detection_skips_typed_columns_and_tiny_tables():
    assert with_column("id", range(60), types={"id": "numeric"}).report.features[2].used
    assert learn("knn", [["a"], ["b"], ["c"]], [0, 1, 1]).report.features[0].used


def test_features_carry_their_range_or_categories_and_an_example():
    rows, labels = mixed()
    _, mass, shade = learn("lda", rows, labels).report.features
    known = [row["mass"] for row in rows if row["mass"] is not None]
    assert (mass.range, mass.example, mass.missing) == (
        (min(known), max(known)),
        np.median(known),
        9,
    )
    assert shade.categories == ["dark", "mid", "pale"]


def test_dates_are_numbers_of_days():
    days = (np.arange(60) * 7 % 50).tolist()
    dates = [str(np.datetime64("2024-02-20") + np.timedelta64(day, "D")) for day in days]
    by_date, by_number = with_column("seen", dates), with_column("seen", days)
    assert by_date.report.features[2].range == ("2024-02-20", "2024-04-09")
    assert_allclose(
        by_date.probabilities([[0, 0, "2024-03-01"]]), by_number.probabilities([[0, 0, 10]])
    )


def test_nulls_and_unseen_levels_are_imputed_with_training_means():
    model = with_column("c", ["u", "u", "v"] * 20)
    assert_allclose(model.scores([[None, 1, "u"]]), model.scores([[X[:, 0].mean().item(), 1, "u"]]))
    u, v, unseen = model.scores([[0, 1, level] for level in "uvw"])
    assert_allclose(unseen, (2 * u + v) / 3)


def test_rare_levels_are_pooled(monkeypatch):
    monkeypatch.setattr(levels, "MAX_DENSE_LEVELS", 2)
    monkeypatch.setattr(levels, "MAX_SPARSE_EXTRA", 0)
    monkeypatch.setattr(levels, "MAX_DENSE_EXTRA", 0)
    model = with_column("c", ["u", "u", "v", "v", "w", "x"] * 10)
    answer = model.ask([[0, 1, "w"], [0, 1, "x"]])
    assert (answer["probabilities"][0], answer["warnings"]) == (answer["probabilities"][1], [])
    assert "rare_categories_pooled" in model.warnings


def test_rows_without_a_label_are_dropped_and_counted():
    model = learn("lda", X, [None] * 5 + Y[5:].tolist(), cuts=[3])
    assert_allclose(model.scores(X), learn("lda", X[5:], Y[5:]).scores(X))
    assert (model.report.rows, model.warnings["unlabelled_rows"][:6]) == (55, "5 rows")


@pytest.mark.parametrize("labels", [[True, False], [-3, 2**62], ["é", "Z"]])
def test_labels_keep_their_type_and_classes_are_sorted(labels):
    answer = learn("knn", [[0], [1]], labels, {"k": 1}).ask([[0], [1]])
    assert repr((answer["predictions"], answer["classes"])) == repr((labels, sorted(labels)))


@pytest.mark.parametrize(
    ("rows", "labels", "spec", "code", "words"),
    [
        (X, ["a"] * 60, {}, "too_few_classes", "'a'"),
        (X, [0.5, 1] * 30, {}, "invalid_labels", "0.5"),
        (X, ["1", 1] * 30, {}, "invalid_labels", "all strings"),
        (X, Y, {"features": ["x9"]}, "unknown_column", "'x9'"),
        (X, Y, {"exclude": ["x1", "x2"]}, "no_features", "feature"),
        (X * 0, Y, {}, "no_features", "constant"),
        (X * 1e60, Y, {"preprocess": {"expand": {"polynomial": 2}}}, "invalid_data", "1e+50"),
        (X * 1e200, Y, {}, "invalid_data", "Rescale"),
        (
            [[1], [None], [3]],
            [0, 1, 1],
            {"preprocess": {"missing": "refuse"}},
            "missing_values",
            "'x1'",
        ),
        ([[1], ["n/a"], [3]], [0, 1, 1], {}, "invalid_data", "row 1"),
        (X, Y, {"limits": Limits(max_classes=2)}, "limit_exceeded", "MAX_CLASSES"),
        (X, Y, {"limits": Limits(job_memory_bytes=100)}, "limit_exceeded", "JOB_MEMORY_BYTES"),
    ],
)
def test_an_unusable_table_is_refused_with_the_cause(rows, labels, spec, code, words):
    error = refused("knn", rows, labels, **spec)
    assert error.code == code
    assert words in error.detail


@pytest.mark.parametrize("trained", [[True, False], ["True", "False"], ["TRUE", "FALSE"]])
def test_booleans_match_case_insensitively(trained):
    answer = learn("knn", [[cell] for cell in trained], [1, 0], {"k": 1}).ask(
        [[True], ["True"], ["FALSE"]]
    )
    assert (answer["predictions"], answer["warnings"]) == ([1, 1, 0], [])


@pytest.mark.parametrize(
    "texts",
    [["आज बहुत काम है", "आज बहुत कीमा है"], ["恭喜您中奖了请点击领取", "明天下午我们一起去吃饭"]],
)
def test_scripts_with_marks_or_without_spaces_are_text(texts):
    model = learn("naive_bayes", [[text] for text in texts], [0, 1])
    assert model.report.features[0].type == "text"
    assert model.probabilities([[texts[1]]])[0, 1] > 0.6


def test_knn_past_the_memory_budget_is_refused_before_a_row_is_read():
    request = request_for(X, Y, algorithm="knn")
    unreadable = replace(table_of(request), partitions=[Partition(92_000_000, None)])
    with pytest.raises(TooLarge, match=r"92,000,000 rows.*about [\d,]+ bytes.*`logistic`"):
        train(unreadable, request, Limits(), lambda *_: None)
