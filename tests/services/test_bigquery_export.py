"""The exported SQL on ZetaSQL, which is BigQuery's own analyser with its reference engine."""

import json

import pytest
from zetasql import api, types

from tests.export.cell_cases import (
    SPELLINGS,
    check_flags_of_numbers,
    check_spellings,
    check_times,
    check_typed_columns,
    check_unreadable_levels,
)
from tests.exporting import CASES, assert_same_answers, export, hard_rows, model_for, model_with

KINDS = {float: "FLOAT64", int: "INT64", bool: "BOOL", str: "STRING"}
RENAMED = {"DECIMAL(9, 3)": "NUMERIC", "REAL": "FLOAT64", "DOUBLE PRECISION": "FLOAT64"}
RENAMED |= {"INTEGER": "INT64"}


@pytest.fixture(scope="module")
def answers():
    language = types.LanguageOptions.maximum_features()
    language.product_mode = types.ProductMode.PRODUCT_EXTERNAL
    functions = types.ZetaSQLBuiltinFunctionOptions(language_options=language)
    catalog = api.CatalogBuilder("empty").with_builtin_functions(functions).build()
    options = types.AnalyzerOptions(language_options=language, default_timezone="Asia/Tokyo")

    def run(model, rows, column_types):
        query = export(model, "sql", dialect="bigquery").decode()
        sql = f"WITH input AS ({table_of(rows, column_types or {})}) SELECT * FROM ({query})"
        builder = api.PreparedQuery.builder().set_analyzer_options(options).set_catalog(catalog)
        with builder.set_sql(sql).prepare() as prepared:
            found = [row.cell for row in prepared.execute().content.table_data.row]
        probabilities = [[cell.double_value for cell in row[1:]] for row in found]
        return [row[0].string_value for row in found], probabilities

    return run


def table_of(rows, column_types):
    """A column has its cells' type, unless it is given one, and a name that BigQuery allows."""
    kinds = {name: KINDS[type(x)] for row in rows for name, x in row.items() if x is not None}
    kinds |= {name: RENAMED.get(kind, kind) for name, kind in column_types.items()}
    names = {name: name.translate(str.maketrans('"{}', "___")) for name in kinds}
    cells = (
        [f"CAST({json.dumps(row[name])} AS {kinds[name]}) AS `{names[name]}`" for name in kinds]
        for row in rows
    )
    return " UNION ALL ".join(f"SELECT {', '.join(row)}" for row in cells)


@pytest.mark.parametrize("case", CASES)
def test_bigquery_gives_the_services_answers(case, answers):
    model, rows = model_for(case), hard_rows()
    assert_same_answers(model, rows, answers(model, rows, None))


@pytest.mark.parametrize("case", SPELLINGS)
def test_a_level_is_found_however_it_is_written(case, answers):
    check_spellings(answers, case)


@pytest.mark.parametrize(
    "check", [check_typed_columns, check_flags_of_numbers, check_unreadable_levels, check_times]
)
def test_cells_are_read_as_by_the_service(check, answers):
    check(answers)


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        ("DATE", "2024-03-01"),
        ("DATETIME", "2024-03-01T00:01:02.000003"),
        ("TIMESTAMP", "2024-03-01T05:31:02.25+05:30"),
    ],
)
def test_a_time_may_have_any_type(kind, cell, answers):
    model = model_with([f"2024-03-01T00:0{minute}" for minute in range(4)], types={"x": "date"})
    assert_same_answers(model, [{"x": cell}], answers(model, [{"x": cell}], {"x": kind}))
