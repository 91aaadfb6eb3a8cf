"""What spreadsheets, ledgers and R write that could pass for something else."""

import pytest

from tests.tables.files.reading import column_file, read, refusal, xlsx


@pytest.mark.parametrize(
    "content",
    [
        xlsx(data=[["x", "other"], [1.234, "1,5"], ["n/a", "2,5"], [-2.345, "3,5"]]),
        '{"x": 1.234, "other": "1,5"}\n{"x": "n/a"}\n{"x": -2.345}\n',
    ],
    ids=["xlsx", "json"],
)
@pytest.mark.parametrize("decimal", [None, ","])
def test_a_formats_own_numbers_are_not_read_by_a_decimal_comma(content, decimal):
    assert read(content, decimal=decimal).values["x"] == [1.234, None, -2.345]


def test_text_in_a_sheet_follows_its_decimal_comma():
    content = xlsx(data=[["x", "other"], ["1.234", "1,5"], ["2.345", "2,5"]])
    assert read(content).values["x"] == [1234, 2345]


def test_a_formats_own_number_beside_a_decimal_comma_is_refused():
    assert refusal(xlsx(data=[["x"], [1.234], ["2,5"], [2.345]])).code == "stray_value"


@pytest.mark.parametrize(
    ("texts", "unit"),
    [
        ([" $1,234.50 ", " $(45.00)", " $-   "], "$"),
        (["1.234,50 €", "-45,00 €", " -   € "], "€"),
        (["1.234,50", "45,00-", "0,00"], None),
        (["R$ 1.234,50", "-R$ 45,00", "R$ -"], "R$"),
        (["CHF 1'234.50", "CHF -45.00", "CHF 0.00"], "CHF"),
        (["1.234,50 EUR", "45,00- EUR", "0 EUR"], "EUR"),
        (["1 234,50 kr.", "-45 kr.", "0 kr."], "kr."),
        (["1 234,50 zł", "(45,00) zł", "0 zł"], "zł"),
    ],
)
def test_money_is_read_as_ledgers_write_it(texts, unit):
    reading = read(column_file(texts))
    assert (reading.values["x"], reading.profile.columns[0].unit) == ([1234.5, -45, 0], unit)


@pytest.mark.parametrize("texts", [["EUR1", "EUR2"], ["1-", "2-"]])
def test_codes_that_resemble_money_stay_categories(texts):
    assert read(column_file(texts)).values["x"] == texts


def test_a_point_before_three_digits_is_in_doubt_beside_a_euro_sign():
    assert refusal(column_file(["1.234 €", "12 €"])).code == "ambiguous_number"
    assert read(column_file(["$1.234", "$12"])).values["x"] == [1.234, 12]


def test_whole_numbers_have_one_checksum_however_they_are_written():
    forms = [["1200", "-5"], ["1200.0", "-5.0"], ["$1,200", "($5)"]]
    assert len({read(column_file(texts)).profile.checksum for texts in forms}) == 1


def test_one_slip_among_many_numbers_is_named_and_casts_no_doubt_on_the_rest():
    refused = refusal(column_file([*["1.5"] * 20, "1.234", "2,5"]))
    assert (refused.code, refused.detail[:11]) == ("stray_value", "In line 23,")


def test_commas_in_every_line_do_not_outvote_the_semicolons():
    content = "Name, first;Sum, EUR\nA, B;1,5\nC, D;2,5\n"
    assert refusal(content).code == "ambiguous_delimiter"
    assert read(content, delimiter=";").values["Sum, EUR"] == [1.5, 2.5]


@pytest.mark.parametrize("options", [{}, {"header_row": 1}])
def test_a_single_column_keeps_its_decimal_commas(options):
    assert read("x\n1,5\n2,5\n3,25\n", **options).values == {"x": [1.5, 2.5, 3.25]}


def test_rs_write_table_is_read():
    assert read('"x" "y"\n"1" 1.5 "a, b"\n"2" NA "c"\n').values == {
        "x": [1.5, None],
        "y": ["a, b", "c"],
    }


@pytest.mark.parametrize("row", ["2025-01-0{},a", "${}.50,a"])
def test_a_first_line_of_dates_or_money_is_no_header(row):
    assert refusal("".join(row.format(n) + "\n" for n in (1, 2, 3))).code == "ambiguous_header"


def test_dates_may_name_columns_of_numbers():
    assert list(read("2025-01-01,2025-02-01\n1,2\n3,4\n").values) == ["2025-01-01", "2025-02-01"]


def test_a_header_that_comes_again_is_no_row():
    refused = refusal("colour,kind\nred,a\ncolour,kind\nblue,b\n")
    assert (refused.code, refused.detail[:14]) == ("broken_line", "Line 3 repeats")


def test_a_title_as_wide_as_the_table_is_answered_with_the_option_for_it():
    assert "`header_row`" in refusal("Report, May\nx,y\n1,a\n2,b\n3,a\n").detail
