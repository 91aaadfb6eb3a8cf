"""The exported SQL on a real PostgreSQL."""

import psycopg
import pytest

from tests.export.cell_cases import (
    SPELLINGS,
    check_flags_of_numbers,
    check_spellings,
    check_times,
    check_typed_columns,
    check_unreadable_levels,
)
from tests.exporting import (
    CASES,
    assert_same_answers,
    check_dates,
    check_hostile_names,
    export,
    hard_rows,
    model_for,
    model_with,
    model_with_many_landmarks,
    run_sql,
)


@pytest.fixture(scope="module")
def connection(postgres):
    with psycopg.connect(postgres.new_database(), autocommit=True) as connection:
        yield connection


@pytest.mark.parametrize("case", CASES)
def test_postgresql_gives_the_services_answers(case, connection):
    model, rows = model_for(case), hard_rows()
    assert_same_answers(model, rows, run_sql(connection, export(model, "sql"), rows))


@pytest.fixture
def answers(connection):
    return lambda model, rows, types: run_sql(connection, export(model, "sql"), rows, types)


@pytest.mark.parametrize("case", SPELLINGS)
def test_a_level_is_found_however_it_is_written(case, answers):
    check_spellings(answers, case)


@pytest.mark.parametrize(
    "check", [check_typed_columns, check_flags_of_numbers, check_unreadable_levels, check_times]
)
def test_cells_are_read_as_by_the_service(check, answers):
    check(answers)


def test_dates_do_not_depend_on_the_session(connection):
    connection.execute("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'German'")
    check_dates(connection, "postgresql", ["TEXT", "DATE", "TIMESTAMP", "TIMESTAMPTZ"])
    connection.execute("RESET ALL")


def test_names_stay_text(connection):
    check_hostile_names(connection, "postgresql")


def test_a_kernel_may_have_more_landmarks_than_a_query_has_columns(connection):
    model, rows = model_with_many_landmarks()
    assert_same_answers(model, rows, run_sql(connection, export(model, "sql"), rows))


@pytest.mark.parametrize("kind", ["INTEGER", "NUMERIC(6, 2)", "REAL", "TEXT"])
def test_numbers_and_codes_may_have_any_type(kind, connection):
    rows = [{"x": 1}, {"x": 4}, {"x": None}]
    for types in ({"x": "numeric"}, {"x": "categorical"}):
        model = model_with([1, 2, 4], types=types)
        found = run_sql(connection, export(model, "sql"), rows, {"x": kind})
        assert_same_answers(model, rows, found)


def test_nan_is_missing(connection):
    model = model_with([1.0, 2.0, 4.0])
    found = run_sql(connection, export(model, "sql"), [{"x": float("nan")}])
    assert_same_answers(model, [{"x": None}], found)
