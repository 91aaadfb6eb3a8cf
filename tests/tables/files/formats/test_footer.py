"""Totals and notes after a table, and last rows that only resemble them."""

import pytest

from tests.tables.files.reading import read, refusal, xlsx

COLUMNS = {
    "kind": ["spam", "ham"] * 15,
    "size": [row + 0.125 for row in range(30)],
    "id": [f"c-{row}" for row in range(30)],
    "review": [f"the phone number {row} is fine" for row in range(30)],
}


def rows(first):
    names = sorted(COLUMNS, key=lambda name: name != first)
    return [names, *map(list, zip(*map(COLUMNS.get, names), strict=True))]


def text(first, footer):
    return "".join(",".join(map(str, row)) + "\n" for row in rows(first)) + footer + "\n"


@pytest.mark.parametrize("first", COLUMNS)
@pytest.mark.parametrize(
    "footer",
    [
        "Exported 2024-03-01,,,",
        "Exported 2024-03-01",
        "Exported,2024-03-01,,",
        "\nAlle Angaben ohne Gewähr",
        ",,,\n,Stand März,,",
        "Source: ACME, Inc., of Oslo, Norway, and others",
        "(30 rows)",
        "Rows:,30",
        "* provisional,,,\nsee the manual\n\n1,male",
        "# end of data",
        "EOF",
        "Applied filters:\nRegion is North",
        "-----------",
        "\x1a",
    ],
)
def test_notes_after_the_table_are_left_out_with_a_warning(first, footer):
    reading = read(text(first, footer))
    assert (reading.values, reading.warnings) == (COLUMNS, ["footer_notes"])


@pytest.mark.parametrize("first", ["kind", "size", "id"])
@pytest.mark.parametrize("footer", ["Alle Angaben ohne Gewähr", "Alle Angaben ohne Gewähr,,,"])
def test_a_note_in_any_words_is_told_from_its_column(first, footer):
    reading = read(text(first, footer))
    assert reading.values == COLUMNS
    assert (
        "1 line of notes after the table, starting in line 32"
        in reading.profile.warnings[0].message
    )


@pytest.mark.parametrize("footer", ["Total,438.75,,", "Subtotal,1,,\nAverage,14.6,,", "Summe,9"])
def test_totals_may_be_followed_by_notes(footer):
    reading = read(text("kind", f"{footer}\n\nPrinted by Ann"))
    assert (reading.values, reading.warnings) == (COLUMNS, ["totals_row", "footer_notes"])


def test_a_sheet_with_a_footer_is_the_sheet_without_it():
    found = read(xlsx(data=[*rows("size"), ["Total", 30], [], ["Source: the ledger"]])).profile
    clean = read(xlsx(data=rows("size"))).profile
    assert (found.checksum, found.spellings) == (clean.checksum, clean.spellings)


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("id", "c-31,,,"),
        ("kind", "ham,,,"),
        ("kind", "\nham,,,"),
        ("size", "7,,,"),
        ("size", "NA,,,"),
        ("size", "#N/A,,,"),
        ("review", "it broke on the very first day that I had it with me at work,,,"),
        ("review", "Exported phones are cheaper,ham,3,c-31"),
        ("kind", "unheard of,3,,"),
    ],
)
def test_a_last_row_with_few_cells_is_a_row(first, last):
    assert read(text(first, last)).profile.rows == 31


@pytest.mark.parametrize("last", ["Created", "#N/A", "New York City"])
def test_the_last_cell_of_a_single_column_is_a_row(last):
    assert read("status\n" + "Open\nClosed\n" * 20 + last).profile.rows == 41


def test_rows_that_all_lack_their_label_are_rows():
    content = "text,label\n" + "fine,\ngood phone,\n" + "Created by a fool who never used one,\n"
    assert read(content).profile.rows == 3


@pytest.mark.parametrize(
    ("first", "last"), [("kind", "ha"), ("kind", "ham,1"), ("size", "3"), ("review", "the pho")]
)
def test_a_line_that_was_cut_short_is_no_note(first, last):
    assert refusal(text(first, last)).code == "broken_line"
