"""Text files whose rows and columns are not plain CSV."""

import gzip

import pytest

from app.config.limits import Limits
from app.tables.files.fileset import open_source
from app.tables.files.options import ReadOptions
from tests.tables.files.reading import CLEAN, CLEAN_CSV, holding, read, refusal

LABELS = ["good", "bad"] * 30


def reviews(delimiter, changed, text_first=True):
    """Sixty rows, written with no quoting, and their texts."""
    texts = [changed.get(row, f"phone {row}") for row in range(60)]
    rows = [("text", "label"), *zip(texts, LABELS, strict=True)]
    return "".join(delimiter.join(row[:: 1 if text_first else -1]) + "\n" for row in rows), texts


def message(reading, code):
    [found] = [warning.message for warning in reading.profile.warnings if warning.code == code]
    return found


@pytest.mark.parametrize("padding", [",,,", ""], ids=["padded rows", "short rows"])
def test_cells_under_blank_names_are_left_out_and_counted_over_all_files(padding):
    lines = [f"ham,hello {row}{padding}" for row in range(300)]
    lines[3], lines[290] = "spam,win,now,,", "spam,call,us,today,"
    content = "label,text,,,\n" + "\n".join(lines)
    reading = read(content, content)
    assert (len(reading.values["text"]), reading.values["text"][290]) == (600, "call")
    assert "6 cells" in message(reading, "unnamed_cells")
    assert "line 5" in message(reading, "unnamed_cells")


def test_rows_with_cells_under_blank_names_have_no_fault_for_scoring():
    with holding("a,b,,\n1,x,,\n2,y,z,\n3,x,,\n") as file:
        [block] = open_source(file, ReadOptions(), Limits()).blocks()
    assert (block.columns[1].to_pylist(), block.faults) == (["x", "y", "x"], {})


@pytest.mark.parametrize("n_rows", [1, 2, 30])
def test_a_filled_column_beyond_an_empty_one_is_no_note(n_rows):
    assert read("a,,b\n" + "1,,2\n" * n_rows).values == {"a": [1] * n_rows, "b": [2] * n_rows}


def test_a_padded_title_is_no_header_with_blank_names():
    assert "`header_row`" in refusal("Report,May,\nx,y,z\n1,a,2\n2,b,3\n").detail


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("text_first", [True, False])
@pytest.mark.parametrize(
    "changed",
    [
        {5: '"Great phone', 15: 'screen is 5"'},
        {5: '"Great phone', 6: 'screen is 5"'},
        {0: '"Great phone', 50: 'screen is 5"'},
        {5: '"Great phone'},
        {5: '"Great phone', 9: '"Poor phone', 20: 'a 5" screen'},
    ],
    ids=["inch mark", "next line", "first row", "lone", "several"],
)
def test_a_stray_quote_merges_no_rows(delimiter, text_first, changed):
    content, texts = reviews(delimiter, changed, text_first)
    reading = read(content)
    assert reading.values == {"text": texts, "label": LABELS}
    assert f"line {min(changed) + 2}," in message(reading, "stray_quotes")


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("text_first", [True, False])
@pytest.mark.parametrize("text", ["two\nlines", "two\nlines, long", "Hi, Ann\nit is 5"])
def test_a_quoted_line_break_stays_in_its_cell(delimiter, text_first, text):
    reading = read(reviews(delimiter, {5: f'"{text}"'}, text_first)[0])
    assert (reading.values["text"][5], reading.values["label"]) == (text, LABELS)
    assert "stray_quotes" not in reading.warnings


def test_a_stray_quote_among_quoted_cells_is_in_doubt_until_the_option_is_set():
    content, texts = reviews(",", {1: '"fine"', 5: '"Great phone', 15: 'screen is 5"'})
    refused = refusal(content)
    assert (refused.code, refused.detail[:14]) == ("ambiguous_quote", "Lines 7 to 17 ")
    assert read(content, quote="none").values["text"] == texts
    assert read(content, quote='"').profile.rows == 50


def test_another_character_can_be_the_quote():
    assert read("a,b\n'x, y',1\n\"z,2\n", quote="'").values == {"a": ["x, y", '"z'], "b": [1, 2]}
    assert refusal("a;b\n1;2\n", quote=";", delimiter=";").code == "invalid_option"


@pytest.mark.parametrize(
    ("content", "header_row"),
    [
        ("x1     x2  x3\n1.5    10  a\n-2.25   7  b\n", None),
        ("x1 x2 x3\n1.5 10 a\n-2.25 7 b\n", None),
        ("# made by hand\n  x1  x2  x3  \n  1.5  10  a \n\n-2.25   7  b\n", None),
        ("     x1 x2 x3\n1  1.50 10  a\n2 -2.25  7  b\n", None),
        ("x1 x2 x3\n1 1.5 10 a\n2 -2.25 7 b\n", None),
        ("   1.5  10  a\n -2.25   7  b\n", 0),
        ("1.5 10 a \n-2.25 7 b \n", 0),
    ],
    ids=["runs", "single", "margins", "R's print", "R's write.table", "no header", "trailing"],
)
def test_columns_aligned_with_spaces_are_read(content, header_row):
    values = read(content, header_row=header_row).values
    assert values == {"x1": [1.5, -2.25], "x2": [10, 7], "x3": ["a", "b"]}


@pytest.mark.parametrize(
    "content",
    [
        "x1     x2    x3\n1,5    1200  a\n-2,25     7  b\n",
        "x1 x2 x3\n1,5 1200,0 a\n-2,25 7,0 b\n",
        "x1     x2        x3\n1.5    1,200.00  a\n-2.25      7.00  b\n",
        "x1,x2,x3\n\uff11\uff0e\uff15,\uff11\uff12\uff10\uff10,a\n\uff0d\uff12.25,7,b\n",
    ],
    ids=["decimal commas", "single spaces", "thousands", "full-width digits"],
)
def test_numbers_keep_their_commas_and_may_be_full_width(content):
    assert read(content).values == {"x1": [1.5, -2.25], "x2": [1200, 7], "x3": ["a", "b"]}


@pytest.mark.parametrize(
    "content",
    [
        "city       age  kind\nNew York   31   a\nSan Jose        b\nLos Altos  22   a\n",
        "       city age kind\n1  New York  31    a\n2  San Jose  NA    b\n3 Los Altos  22    a\n",
    ],
    ids=["left-aligned", "R's print"],
)
def test_fixed_width_cells_may_hold_spaces_or_nothing(content):
    assert read(content).values == {
        "city": ["New York", "San Jose", "Los Altos"],
        "age": [31, None, 22],
        "kind": ["a", "b", "a"],
    }


def test_aligned_columns_may_have_a_tab_and_quoted_text():
    content = '18.0   8   307.0   1\t"ford torino"\n15.0   4   ?       3\t"fiat 128"\n'
    values = read(content, header_row=0).values
    assert (values["x3"], values["x5"]) == ([307, None], ["ford torino", "fiat 128"])
    assert refusal(content).code == "ambiguous_header"


@pytest.mark.parametrize(
    "lines",
    [
        ["text", "this is 1 good film", "this is 2 bad films", "this is 3 odd films"],
        ["full name", "Ann Lee", "Bo Chan", "Cy Twombly"],
        ["street address", "12 Main St", "14 Oak St", "9 Elm Rd"],
        ["review text", "Good.  I liked it", "Bad.  No", "So so.  It was what it was"],
    ],
)
def test_a_single_column_of_text_is_not_split_at_its_spaces(lines):
    assert read("\n".join(lines)).values == {lines[0]: lines[1:]}


ARFF = r"""% The weather, with an apostrophe's comment
@RELATION 'the weather'

@attribute 'wind speed' REAL
@Attribute	sky{sunny, 'light rain'}
@attribute note string % free text
@attribute grade {1,2,3}
@DATA
% first rows
1.234,sunny,'it\'s 50%, or so',1
?, 'light rain', "a\tb", 3 % checked

7	?	'?'	2
8,sunny,plain,1,
"""


@pytest.mark.parametrize(
    "content",
    [ARFF, "% a long description\n" * 500 + ARFF, gzip.compress(ARFF.encode())],
    ids=["plain", "long comment", "gzip"],
)
def test_arff_is_read(content):
    reading = read(content, types={"grade": "categorical"})
    assert reading.profile.layout.format == "arff"
    assert reading.values == {
        "wind speed": [1.234, None, 7, 8],
        "sky": ["sunny", "light rain", None, "sunny"],
        "note": ["it's 50%, or so", "a\tb", None, "plain"],
        "grade": ["1", "3", "2", "1"],
    }


def test_arff_declares_its_nominal_and_numeric_attributes():
    with holding(ARFF) as file:
        types = open_source(file, ReadOptions(), Limits()).types
    assert types == {"wind speed": "numeric", "sky": "categorical", "grade": "categorical"}


@pytest.mark.parametrize(
    ("content", "code", "phrase"),
    [
        (ARFF + "1,sunny\n", "broken_line", "Line 15 has 2 values"),
        (ARFF + "1,sunny,'open,1\n", "broken_line", "Line 15 opens a quote"),
        (ARFF + "1,sunny,a,1,{5}\n", "broken_line", "weight"),
        (ARFF + "{0 1.5, 3 2}\n", "unsupported_file", "sparse ARFF"),
        (ARFF.replace("string", "relational"), "unsupported_file", "relational"),
        (ARFF.replace(" REAL", ""), "broken_line", "Line 4"),
        (ARFF.partition("@DATA")[0], "empty_file", "@data"),
        ("+1 1:0.5 3:1 11:-2e-3\n-1 2:1 4:0.25\n", "unsupported_file", "LIBSVM"),
        ("# comment\n3 qid:1 1:1 2:0\n2 qid:1 1:0\n", "unsupported_file", "LIBSVM"),
        ("1 10:30 17:00\n2 11:15 18:00\n", "ambiguous_header", "`header_row`"),
        (CLEAN_CSV.replace("ö", "o").encode("utf-16-le"), "unsupported_file", "utf-16"),
        (b"a,b\n" + b"1,x\n" * 50_000 + b"2,\xe9\n", "wrong_encoding", "Line 50002 "),
        (b"\xef\xbb\xbfa,b\n1,x\n\xe9,y\n", "wrong_encoding", "Line 3 "),
    ],
    ids=range(13),
)
def test_a_file_that_cannot_be_read_is_refused_for_its_real_cause(content, code, phrase):
    refused = refusal(content)
    assert (refused.code, phrase in refused.detail) == (code, True)


@pytest.mark.parametrize("encoding", ["UTF8", "utf-16-le"])
def test_a_byte_order_mark_is_no_part_of_the_first_name(encoding):
    assert read(("\ufeff" + CLEAN_CSV).encode(encoding), encoding=encoding).values == CLEAN


def test_a_first_row_whose_words_all_recur_is_no_header():
    content = "red,small,yes\nblue,small,no\nred,big,yes\n"
    assert refusal(content).code == "ambiguous_header"
    assert read(content, header_row=0).profile.rows == 3
    assert read(content, header_row=1).warnings == []


def test_a_first_row_with_some_words_that_recur_gets_a_warning():
    assert "'ham'" in message(read("ham\tHello\nspam\tWin now\nham\tBye\n"), "doubtful_header")


def test_a_name_may_be_a_category_where_other_names_stand_above_numbers():
    assert read("smoker,age\nsmoker,31\nnever,45\n").warnings == []
