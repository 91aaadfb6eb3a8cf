"""How exports read cells, and what they refuse."""

import csv
import io
import sqlite3

import numpy as np
import pytest
import sqlglot

from app.core.errors import Invalid
from app.export.description import describe
from app.pipeline import steps
from app.pipeline.cells import USUAL_MISSING
from tests.export.cell_cases import (
    SPELLINGS,
    check_flags_of_numbers,
    check_spellings,
    check_times,
    check_typed_columns,
    check_unreadable_levels,
    with_markers,
)
from tests.exporting import (
    assert_same_answers,
    check_dates,
    check_hostile_names,
    connect,
    export,
    hard_rows,
    model_for,
    model_with,
    model_with_many_landmarks,
    run_onnx,
    run_scorecard,
    run_sql,
    select,
)
from tests.learning import clouds, learn, messages

ENGINES = ["sqlite", "duckdb"]


def answers(model, engine, rows, types=None):
    if engine == "onnx":
        return run_onnx(export(model, "onnx"), rows)
    if engine == "scorecard":
        return run_scorecard(export(model, "scorecard"), rows)
    with connect(engine) as connection:
        return run_sql(connection, export(model, "sql", dialect=engine), rows, types)


def answers_of(engine):
    return lambda model, rows, types: answers(model, engine, rows, types)


@pytest.mark.parametrize("engine", [*ENGINES, "onnx"])
@pytest.mark.parametrize("case", SPELLINGS)
def test_a_level_is_found_however_it_is_written(case, engine):
    check_spellings(answers_of(engine), case)


@pytest.mark.parametrize("dialect", ENGINES)
def test_a_level_is_found_in_a_column_of_any_type(dialect):
    check_typed_columns(answers_of(dialect))
    check_flags_of_numbers(answers_of(dialect))


def test_a_level_that_an_export_cannot_read_fails():
    check_unreadable_levels(answers_of("sqlite"))
    check_unreadable_levels(answers_of("duckdb"))
    check_unreadable_levels(answers_of("onnx"), "out of data bounds")


@pytest.mark.parametrize("dialect", ENGINES)
def test_times_are_read_as_by_the_service(dialect):
    check_times(answers_of(dialect))


def test_duckdb_plans_no_join():
    """With one for each feature, a query of 400 features would not finish."""
    model = with_markers(model_for("logistic"), [*USUAL_MISSING, *"1234567"])
    with connect("duckdb") as connection:
        query = b"EXPLAIN " + export(model, "sql", dialect="duckdb")
        _, [(_, plan)] = select(connection, query, hard_rows())
    assert "projection" in plan.lower()
    assert "join" not in plan.lower()


def test_bigquery_gets_only_names_that_it_allows():
    model = model_with([1, 2], ["<=50K.", "é (a/b)" + "c" * 300], name="Sepal.Length")
    text = export(model, "sql", dialect="bigquery", keep=["id?"]).decode()
    assert "t.`Sepal_Length`" in text
    assert sqlglot.parse_one(text, "bigquery").named_selects == [
        *["id_", "prediction", "probability_<=50K_"],
        "probability_é _a_b_".ljust(300, "c"),
    ]


@pytest.mark.parametrize("dialect", ENGINES)
def test_names_stay_text(dialect):
    with connect(dialect) as connection:
        check_hostile_names(connection, dialect)


def test_dates_in_sqlite():
    with connect("sqlite") as connection:
        check_dates(connection, "sqlite", ["TEXT"])


def test_dates_in_duckdb_do_not_depend_on_the_session():
    with connect("duckdb") as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
        check_dates(connection, "duckdb", ["TEXT", "DATE", "TIMESTAMP", "TIMESTAMPTZ"])


@pytest.mark.parametrize("engine", [*ENGINES, "onnx"])
def test_missing_markers_are_missing(engine):
    numbers = with_markers(model_with([1.0, 2.0, 4.0]), ["-999", "-99.9"])
    rows = [{"x": x} for x in (-999.0, -99.9, float(np.float32(-99.9)), -998.0, None)]
    assert_same_answers(numbers, rows, answers(numbers, engine, rows))
    levels = with_markers(model_with(["a", "b", None, "c"]), ["none"])
    rows = [{"x": x} for x in ("none", "NA", "", "a")]
    assert_same_answers(levels, rows, answers(levels, engine, rows))


@pytest.mark.parametrize("dialect", ENGINES)
def test_a_text_column_may_hold_numbers_and_gaps(dialect):
    model = model_with([1.0, 2.0, 4.0])
    found = answers(model, dialect, [{"x": x} for x in ("1.5", " 3 ", "", "NA", "NaN")])
    assert_same_answers(model, [{"x": x} for x in (1.5, 3, None, None, None)], found)


def test_sqlite_does_not_guess_at_a_number_that_it_cannot_read():
    with pytest.raises(sqlite3.OperationalError, match="cannot read the cell 1,5"):
        answers(model_with([1, 2, 4]), "sqlite", [{"x": "1,5"}])


def test_sqlite_does_not_take_an_absent_column_for_a_level():
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        answers(model_with(["a", "b"]), "sqlite", [{"y": "a"}])


@pytest.mark.parametrize("engine", [*ENGINES, "onnx"])
@pytest.mark.parametrize("labels", [(3, -7), (False, True)])
def test_labels_keep_their_type_and_codes_match_by_value(labels, engine):
    model, rows = (
        model_with([1, 2, 4], labels, types={"x": "categorical"}),
        [{"x": 1.0}, {"x": 4.0}],
    )
    found = answers(model, engine, rows)
    assert_same_answers(model, rows, found)
    assert all(isinstance(label, int) for label in found[0])


@pytest.mark.parametrize("engine", [*ENGINES, "onnx", "scorecard"])
@pytest.mark.parametrize("algorithm", ["logistic", "naive_bayes", "nearest_centroid"])
def test_many_levels_and_pooled_ones(algorithm, engine):
    levels = [f"level{i}" for i in range(230) for _ in range(6 if i < 215 else 1)]
    labels = np.random.default_rng(0).choice(["no", "yes"], len(levels))
    params = {"penalty": "l2", "strength": 0.01} if algorithm == "logistic" else {}
    model = learn(algorithm, [{"x": x} for x in levels], labels, params, types={"x": "categorical"})
    assert "level229" in model.pipeline.schema.pooled["x"]
    rows = [
        {"x": x}
        for x in ("level0", "level214", "LEVEL213", "level229", "Level228", "(other)", "new", None)
    ]
    assert_same_answers(model, rows, answers(model, engine, rows))


@pytest.mark.slow
def test_a_sum_may_have_more_terms_than_sqlite_nests():
    model, rows = model_with_many_landmarks()
    assert_same_answers(model, rows, answers(model, "sqlite", rows))


@pytest.mark.parametrize(
    ("cells", "cell", "spec"),
    [
        ([1.0, 2.0], None, {"preprocess": {"missing": "refuse"}}),
        (["a", "b"], None, {"preprocess": {"missing": "refuse"}}),
        ([1.0, 2.0], 1e300, {"algorithm": "qda"}),
    ],
)
def test_a_row_that_the_service_refuses_gets_no_answer(cells, cell, spec):
    model, rows = model_with(cells, **spec), [{"x": cells[0]}, {"x": cell}]
    with pytest.raises(Invalid):
        model.ask(rows)
    predictions, probabilities = answers(model, "sqlite", rows)
    assert (predictions, probabilities[1]) == ([*model.predict(rows[:1]), None], (None, None))
    with pytest.raises(Exception, match="out of data bounds"):
        answers(model, "onnx", rows)


def test_a_scorecard_holds_no_formula_that_a_spreadsheet_would_run():
    model = model_with(["=A1", "@B(2)", "c"], ["+cmd|x", "no"], name="-x+1")
    cells = {c for row in csv.reader(io.StringIO(export(model, "scorecard").decode())) for c in row}
    assert {"'=A1", "'@B(2)", "'+cmd|x", "'-x+1"} <= cells
    assert not cells & {"=A1", "@B(2)", "+cmd|x", "-x+1"}


def test_a_scorecard_tells_a_feature_from_a_term_of_the_same_name():
    expand, rows = {"expand": {"polynomial": 2}}, [{"product_0": 3.0}]
    model = model_with([1.0, 2.0, 4.0], name="product_0", preprocess=expand)
    lines = csv.DictReader(io.StringIO(export(model, "scorecard").decode()))
    assert "product_0" not in [line["result"] for line in lines]
    assert_same_answers(model, rows, answers(model, "scorecard", rows))


def wide_model():
    return learn("nearest_centroid", *clouds(6, 1_700, 2))


@pytest.mark.parametrize(
    ("model", "format_", "options", "why"),
    [
        (lambda: model_with([1, 2], algorithm="knn"), "sql", {}, "`knn`"),
        (lambda: learn("naive_bayes", *messages()), "onnx", {}, "'message' is a text feature"),
        (lambda: model_with([1, 2], name="label"), "onnx", {}, "cannot be named 'label'"),
        (lambda: model_with([1, 2], ["a", "A"]), "sql", {"dialect": "duckdb"}, "same column"),
        (lambda: model_with([1, 2], ["a" * 60, "a" * 61]), "sql", {}, "same column"),
        (lambda: model_with([1, 2], ["a.", "a?"]), "sql", {"dialect": "bigquery"}, "same column"),
        (lambda: model_with([1, 2]), "sql", {"keep": ["prediction"]}, "'prediction' twice"),
        (lambda: model_with([1, 2]), "sql", {"table": "a\0b"}, "NUL"),
        (wide_model, "sql", {}, "1,70. columns at once"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_the_reason(model, format_, options, why):
    with pytest.raises(Invalid, match=why) as raised:
        export(model(), format_, **options)
    assert raised.value.code == "not_supported"


def test_a_model_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(steps, "MAX_NUMBERS", 100)
    with pytest.raises(Invalid, match="over 100 numbers"):
        describe(model_for("kernel").pipeline)
