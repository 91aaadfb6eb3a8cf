from decimal import Decimal

import pyarrow as pa
import pytest

from app.config.limits import Limits
from app.core.errors import Invalid
from app.pipeline.schema import Feature, Schema
from app.tables.files.fileset import open_source
from app.tables.files.options import ReadOptions
from app.tables.files.scan import FileScan
from tests.tables.files.reading import holding, parquet


@pytest.fixture
def scanned():
    def run(content, types, keep=()):
        options = ReadOptions()
        schema = Schema(features=[Feature(name=name, type=kind) for name, kind in types.items()])
        with holding(content) as file:
            batches = list(
                FileScan(open_source(file, options, Limits()), options, schema).rows(keep)
            )
        return (
            pa.concat_tables(rows.values for rows in batches).to_pydict(),
            pa.concat_tables(rows.kept for rows in batches).to_pydict(),
            [rows.errors.get(row) for rows in batches for row in range(len(rows))],
        )

    return run


def test_columns_take_the_models_types_and_names(scanned):
    types = {"size": "numeric", "zip": "categorical", "member": "categorical"}
    values, _, errors = scanned("Zip,member,other,size\n10,TRUE,x,007\n", types)
    assert values == {"size": [7], "zip": ["10"], "member": ["true"]}
    assert errors == [None]


def test_kept_columns_are_as_written(scanned):
    _, kept, _ = scanned("id,x\n007,1.50\nNA,2\n", {"x": "numeric"}, keep=["x", "id"])
    assert kept == {"x": ["1.50", "2"], "id": ["007", "NA"]}


def test_a_stored_whole_number_is_the_category_of_its_digits(scanned):
    values, _, _ = scanned(parquet({"x": [1.0, 2.5, None]}), {"x": "categorical"})
    assert values == {"x": ["1", "2.5", None]}


def test_kept_numbers_have_the_digits_that_were_stored(scanned):
    ids = pa.array([Decimal(f"{2**53 + 1}.00")])
    content = parquet({"x": [1], "id": ids, "rate": pa.array([0.1], pa.float32())})
    _, kept, _ = scanned(content, {"x": "numeric"}, keep=["id", "rate"])
    assert kept == {"id": [str(2**53 + 1)], "rate": ["0.1"]}


def test_bad_rows_get_errors_and_keep_their_places(scanned):
    content = 'id,x\na,1\nb,old\nc\nd,"4\ne,5,5\nf,NA\ng,7\n'
    values, kept, errors = scanned(content, {"x": "numeric"}, keep=["id"])
    assert kept == {"id": list("abcdefg")}
    assert values == {"x": [1, None, None, None, None, None, 7]}
    assert [error and error[:14] for error in errors] == [
        *[None, "In line 3, col", "Line 4 has 1 c", "Line 5 opens a", "Line 6 has 3 c", None, None]
    ]


def test_a_broken_json_line_is_one_bad_row(scanned):
    values, _, errors = scanned('{"x": oops}\n{"x": 2}\n{"x": [3]}\n{"x": 4}\n', {"x": "numeric"})
    assert values == {"x": [None, 2, None, 4]}
    assert [error is not None for error in errors] == [True, False, True, False]


def test_a_column_that_the_model_does_not_use_can_settle_the_decimal_mark(scanned):
    for other, meant in ("0,5", 1.234), ("0.5", 1234):
        values, _, _ = scanned(f"size\tother\n1,234\t{other}\n", {"size": "numeric"})
        assert values == {"size": [meant]}


def test_the_decimal_mark_is_the_whole_columns(scanned):
    values, _, _ = scanned("x;y\n1,234;a\n0,5;b\n", {"x": "numeric"})
    assert values == {"x": [1.234, 0.5]}


@pytest.mark.parametrize(
    ("content", "kind", "code"),
    [
        ("x;y\n1,234;a\n", "numeric", "ambiguous_number"),
        ("x;y\n1,234;a\n0,5;a\n0.5;a\n", "numeric", "ambiguous_number"),
        ("x\n03/04/2025\n", "date", "ambiguous_date"),
        ("y\n1\n", "numeric", "missing_column"),
        ("x\n", "numeric", "empty_file"),
    ],
)
def test_a_fault_of_the_whole_file_is_refused(scanned, content, kind, code):
    with pytest.raises(Invalid) as raised:
        scanned(content, {"x": kind})
    assert raised.value.code == code
