"""Every format gives the service's own answers."""

import onnx
import pytest
import sqlglot

from tests.exporting import (
    CASES,
    assert_same_answers,
    check_reasons,
    connect,
    export,
    hard_rows,
    model_for,
    run_onnx,
    run_scorecard,
    run_sql,
)


@pytest.mark.parametrize("dialect", ["sqlite", "duckdb"])
@pytest.mark.parametrize("case", CASES)
def test_sql(case, dialect):
    model, rows = model_for(case), hard_rows()
    with connect(dialect) as connection:
        found = run_sql(connection, export(model, "sql", dialect=dialect), rows)
    assert_same_answers(model, rows, found)


@pytest.mark.parametrize(
    ("case", "dialect"), [*((case, "sqlite") for case in CASES), ("rules", "duckdb")]
)
def test_reasons_in_sql(case, dialect):
    # Rounding swamps a row's other contributions once one of its numbers is huge.
    rows = [row for row in hard_rows() if abs(row["size"] or 0) + (row["count"] or 0) < 100]
    with connect(dialect) as connection:
        check_reasons(connection, dialect, model_for(case), rows)


@pytest.mark.parametrize("case", CASES)
def test_onnx(case):
    model, rows = model_for(case), hard_rows()
    file = export(model, "onnx")
    onnx.checker.check_model(file, full_check=True)
    assert_same_answers(model, rows, run_onnx(file, rows))


@pytest.mark.parametrize("case", CASES)
def test_scorecard(case):
    model, rows = model_for(case), hard_rows()[37:]
    assert_same_answers(model, rows, run_scorecard(export(model, "scorecard"), rows))


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
@pytest.mark.parametrize("case", ["kernel", "isotonic", "naive_splines"])
def test_the_warehouses_queries_parse_as_one_select(case, dialect):
    model = model_for(case)
    (query,) = sqlglot.parse(
        export(model, "sql", 1, dialect=dialect, keep=["id"]).decode(), dialect
    )
    probabilities = [f"probability_{label}" for label in model.pipeline.classes]
    assert query.named_selects == [
        "id",
        "prediction",
        *probabilities,
        "reason_1",
        "contribution_1",
        "explanation_1",
    ]
