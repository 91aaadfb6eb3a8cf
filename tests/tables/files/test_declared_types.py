"""Numbers that a file stores as text, in a format that has numbers of its own."""

import json

import pyarrow as pa
import pytest

from tests.tables.files.reading import parquet, read, xlsx

ROWS = range(60)
SIZES = [row + 0.5 for row in ROWS]


def rows_of(columns):
    return list(zip(*columns.values(), strict=True))


def arff(columns):
    kinds = {n: "string" if isinstance(cells[0], str) else "real" for n, cells in columns.items()}
    head = "".join(f"@attribute {name} {kind}\n" for name, kind in kinds.items())
    body = "".join(",".join(map(repr, row)) + "\n" for row in rows_of(columns))
    return f"@relation r\n{head}@data\n{body}"


@pytest.fixture(params=["Parquet", "JSON", "xlsx", "ARFF"])
def save(request):
    return {
        "Parquet": parquet,
        "JSON": lambda c: json.dumps([dict(zip(c, row, strict=True)) for row in rows_of(c)]),
        "xlsx": lambda c: xlsx(data=[list(c), *rows_of(c)]),
        "ARFF": arff,
    }[request.param]


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("area", [str(10115 + 997 * row) for row in ROWS]),
        ("area", [str(8001 + row) for row in ROWS]),
        ("area", [*(str(10115 + row) for row in ROWS[1:]), "K1A 0B1"]),
        ("month", [str(1 + row % 12) for row in ROWS]),
        ("storeId", [str(7 * row) for row in ROWS]),
        ("icd_code", [f"{row}.10" for row in ROWS]),
    ],
    ids=range(6),
)
def test_codes_that_are_stored_as_text_are_categories(save, name, texts):
    reading = read(save({name: texts, "size": SIZES}))
    assert (reading.types[name], reading.values[name]) == ("categorical", texts)


@pytest.mark.parametrize(
    ("template", "factor", "warnings"),
    [
        ("{}.0", 1, []),
        ("${:,}", 1000, []),
        ("{}%", 1, ["percent_column"]),
        ("{}", -100, []),
        ("{}", 37, ["text_as_numbers"]),
    ],
)
def test_amounts_that_are_stored_as_text_are_numbers(save, template, factor, warnings):
    numbers = [factor * (1 + row) for row in ROWS]
    reading = read(save({"x": list(map(template.format, numbers)), "size": SIZES}))
    assert (reading.values["x"], reading.warnings) == (numbers, warnings)


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("AnnualSalary", [20_000 + 997 * row for row in ROWS]),
        ("credit_score", [580 + 4 * row for row in ROWS]),
        ("age", [18 + row % 6 for row in ROWS]),
    ],
)
def test_digits_that_are_named_as_amounts_are_numbers(save, name, numbers):
    assert read(save({name: list(map(str, numbers)), "size": SIZES})).values[name] == numbers


def test_where_every_column_is_text_only_plain_codes_stay_text(save):
    columns = {
        "size": SIZES,
        "grams": [3000 + 25 * row for row in ROWS],
        "rooms": [row % 4 for row in ROWS],
        "plz": [8001 + row for row in ROWS],
        "area": [10115 + row for row in ROWS],
    }
    texts = {name: list(map(str, cells)) for name, cells in columns.items()}
    assert read(save(texts)).values == columns | {"plz": texts["plz"], "area": texts["area"]}


def test_digits_that_a_marker_turned_into_text_are_numbers(save):
    grades = [row % 10 for row in ROWS[1:]]
    reading = read(save({"x": [*map(str, grades), "NA"], "size": SIZES}))
    assert reading.values["x"] == [*grades, None]


def test_stored_numbers_and_named_types_are_no_codes(save):
    numbers = [10115 + row for row in ROWS]
    content = save({"zip": numbers, "pay": list(map(str, numbers))})
    assert read(content, types={"pay": "numeric"}).values == {"zip": numbers, "pay": numbers}


def test_a_column_that_holds_numbers_too_declares_nothing():
    assert read('{"zip": "10115"}\n{"zip": 10117}\n').values == {"zip": [10115, 10117]}
    assert read(parquet({"zip": ["10115"]}), "zip\n10117\n").values == {"zip": [10115, 10117]}


def test_a_dictionary_of_numbers_is_categories_and_one_of_dates_is_dates():
    columns = {"x": ["1.5", "20"], "day": ["2025-01-31", "2025-02-01"]}
    content = parquet({name: pa.array(c).dictionary_encode() for name, c in columns.items()})
    assert read(content).types == {"x": "categorical", "day": "date"}


def test_an_arff_number_is_no_code():
    assert read("@relation r\n@attribute x integer\n@data\n007\n120\n").values == {"x": [7, 120]}
