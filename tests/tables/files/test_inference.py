import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tables.files.reading import column_file, parquet, read, refusal

seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)


def several(values):
    return st.lists(values, min_size=1, max_size=20)


@pytest.mark.parametrize(
    "texts",
    [
        ["1", "2", "3", "4+"],
        ["1", "2", "3", "many"] * 3,
        ["007", "120", "300"],
        ["12345678901234567890", "12345678901234567891"],
        ["None", "Brick", "Stone", "-"],
        ["1.2.10", "1.2.11"],
        ["0x1F", "0x20"],
        ["2009-10", "2010-11", "2011-12", "2012-13"],
        [*map(str, range(1000, 1030)), *(f"PC {n}" for n in range(10))],
    ],
    ids=lambda texts: texts[-1],
)
def test_codes_and_grades_stay_categories_as_written(texts):
    reading = read(column_file(texts))
    assert (reading.types["x"], reading.values["x"]) == ("categorical", texts)


def test_words_among_grades_are_reported():
    assert read(column_file(["1", "2", "3", "4+"])).warnings == ["mixed_column"]


def test_placeholders_are_missing_among_numbers():
    reading = read(column_file(["1", "None", "-", "#DIV/0!", "2"]))
    assert reading.values["x"] == [1, None, None, None, 2]
    assert reading.warnings == ["placeholder_cells"]


def test_na_among_country_codes_is_reported_and_can_be_kept():
    content = column_file(["DE", "NA", "ZA"])
    assert read(content).warnings == ["possible_level"]
    assert read(content, missing_values=[]).values["x"] == ["DE", "NA", "ZA"]


@pytest.mark.parametrize("twin", ["Oslo.", "Ｏｓｌｏ"])
def test_categories_that_look_alike_are_reported(twin):
    assert read(column_file(["Oslo", twin])).warnings == ["similar_levels"]


def test_numbers_that_stay_categories_are_reported():
    assert read(column_file(f"{n}.5 kg" for n in range(30))).warnings == ["units_column"]
    assert read(column_file(["007", "120"])).warnings == ["codes_column"]


def test_two_digit_years_that_may_be_a_century_late_are_refused():
    content = column_file(["25/03/55", "14/07/82"])
    assert "2055 may be 1955" in refusal(content).detail
    assert read(content, date_format="%d/%m/%y").values["x"][0].year == 2055


def test_sentences_are_text():
    assert read(column_file([f"call me at {n} today" for n in range(9)])).types["x"] == "text"


@pytest.mark.parametrize("gap", [" ", "   ", " \t"])
def test_a_run_of_blanks_is_one_break_between_words(gap):
    for words, kind in (["bay", "north"], "categorical"), (["bay", "far", "north"], "text"):
        assert read(parquet({"x": [f"{gap.join(words)}{n}" for n in range(9)]})).types["x"] == kind


def test_types_override_inference():
    assert read(column_file(["007", "8"]), types={"x": "numeric"}).values["x"] == [7, 8]
    assert read(column_file(["1.0", "1"]), types={"X": "categorical"}).values["x"] == ["1.0", "1"]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;y\n1,234;0,5\n", {}, 1.234),
        ("x;y\n1,234;0.5\n", {}, 1234),
        ("x;y\n1.234;0,5\n", {}, 1234),
        ("x,y\n1.234,a\n", {}, 1.234),
        ('x,y\n"$40,000",a\n', {}, 40000),
        ("x;y\n1,234;a\n", {"decimal": ","}, 1.234),
        ("x;y\n1,234;a\n", {"decimal": "."}, 1234),
        ("x,y\n03/04/2025,13/04/2025\n", {}, datetime.datetime(2025, 4, 3)),
        ("x,y\n03/04/2025,04/13/2025\n", {}, datetime.datetime(2025, 3, 4)),
        ("x,y\n03/04/2025,a\n", {"date_format": "%m/%d/%Y"}, datetime.datetime(2025, 3, 4)),
    ],
)
def test_a_cell_that_reads_two_ways_follows_the_file_or_the_option(content, options, expected):
    assert read(content, **options).values["x"] == [expected]


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        (["1", "-1"], [1, -1]),
        (["yes", "no"], ["yes", "no"]),
        (["01", "02"], ["01", "02"]),
        (["1.0", "2.50"], ["1.0", "2.50"]),
        (["+1", "-1"], ["+1", "-1"]),
        (["TRUE", "False"], ["TRUE", "False"]),
        (["31/01/2025", "1/2/2025"], ["31/01/2025", "1/2/2025"]),
    ],
)
def test_only_plain_integers_become_integer_labels(texts, labels):
    assert read(column_file(texts)).labels("x") == labels


@seeded
@given(several(st.integers(-(9 * 10**18), 9 * 10**18) | st.none()))
def test_integers_are_exact(numbers):
    assert read(column_file("NA" if n is None else n for n in numbers)).values["x"] == numbers


@seeded
@given(several(st.floats(allow_nan=False, allow_infinity=False)))
def test_floats_are_exact(numbers):
    assert read(column_file(map(repr, numbers))).values["x"] == numbers


@seeded
@given(
    several(st.integers(-(10**12), 10**12)),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]),
    st.sampled_from(["{}", "${}", "{} €", "{}%"]),
)
def test_amounts_are_read_under_any_convention(cents, marks, template):
    local = str.maketrans(",.", marks)
    texts = [template.format(f"{n / 100:,.2f}".translate(local)) for n in cents]
    assert read(column_file(texts)).values["x"] == [n / 100 for n in cents]


@seeded
@given(
    several(st.datetimes(datetime.datetime(1000, 1, 1))),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%a, %d %B %Y", "%b %d %Y"]),
    st.sampled_from([" %H:%M:%S.%f", " %I:%M:%S.%f %p"]),
)
def test_dates_are_read_once_any_cell_shows_their_order(moments, day, time):
    moments = [*moments, datetime.datetime(2025, 1, 31)]
    assert read(column_file(m.strftime(day + time) for m in moments)).values["x"] == moments


@seeded
@given(st.integers(0, 40), st.text("bcdxyz", min_size=1))
def test_a_stray_word_is_found_on_its_line(row, word):
    texts = [str(n / 4) for n in range(40)]
    texts.insert(row, word)
    assert f"line {row + 2}, column 'x': '{word}'" in refusal(column_file(texts)).detail
