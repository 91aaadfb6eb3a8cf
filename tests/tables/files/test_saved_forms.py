import csv
import gzip
import io
import json
import unicodedata

import pytest

from tests.tables.files.reading import CLEAN, CLEAN_CSV, parquet, read, xlsx

HEADER, *BODY = LINES = CLEAN_CSV.splitlines()
NATIVE = CLEAN | {"member": [text == "true" for text in CLEAN["member"]]}
ROWS = [list(row) for row in zip(*NATIVE.values(), strict=True)]
RECORDS = [dict(zip(NATIVE, row, strict=True)) for row in ROWS]


def joined(lines):
    return "".join(f"{line}\n" for line in lines)


def rewritten(delimiter=",", quoting=csv.QUOTE_MINIMAL, missing="", **columns):
    rows = [line.split(",") for line in LINES]
    for name, texts in columns.items():
        for row, text in zip(rows[1:], texts, strict=True):
            row[rows[0].index(name)] = text
    sink = io.StringIO()
    writer = csv.writer(sink, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([cell or missing for cell in row] for row in rows)
    return sink.getvalue()


def dated(codes):
    return rewritten(seen=[day.strftime(codes) for day in CLEAN["seen"]])


FORMS = {
    "clean": CLEAN_CSV,
    "semicolons": rewritten(";"),
    "tabs": rewritten("\t"),
    "bars": rewritten("|"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "byte-order mark": "\ufeff" + rewritten(quoting=csv.QUOTE_ALL),
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "no last line end": CLEAN_CSV.rstrip(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN_CSV),
    "no-break spaces": CLEAN_CSV.replace(" ", "\u00a0"),
    "sep line": "sep=;\n" + rewritten(";"),
    "title": "Members, by city\n\n" + CLEAN_CSV,
    "padded title": "Members,,,,,\nExported,2025-08-01,,,,\n,,,,,\n" + CLEAN_CSV,
    "comment": "# city, code, count, and more\n" + CLEAN_CSV,
    "group names": "Place,,Order,,,\n" + CLEAN_CSV,
    "empty rows": joined(["", HEADER, "", *BODY[:2], "  ", ",,,,,", *BODY[2:], ",,,,,", ""]),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "spaces before quotes": rewritten(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "trailing delimiters": joined(f"{line}," for line in LINES),
    "trailing delimiters on rows": joined([HEADER, *(f"{line}," for line in BODY)]),
    "trailing delimiter on the header": joined([f"{HEADER},", *BODY]),
    "index": joined([f",{HEADER}", *(f"{i},{line}" for i, line in enumerate(BODY))]),
    "saved index": joined([f"Unnamed: 0,{HEADER}", *(f"{i},{x}" for i, x in enumerate(BODY))]),
    "R row names": joined([HEADER, *(f'"{i + 1}",{line}' for i, line in enumerate(BODY))]),
    "totals": CLEAN_CSV + "Total,,32,41227,,\n",
    **{f"missing as {text}": rewritten(missing=text) for text in ["NA", "N/A", "?", "null", " "]},
    "decimal commas": rewritten(";", price=["1234,5", "0,25", "40000", "", "-7,75"]),
    "thousands commas": rewritten(price=["1,234.5", "0.25", "40,000", "", "-7.75"]),
    "thousands points": rewritten(";", price=["1.234,5", "0,25", "40.000", "", "-7,75"]),
    "thousands spaces": rewritten(price=["1\u00a0234,5", "0,25", "40 000", "", "−7,75"]),
    "dollars": rewritten(price=["$1,234.50", "$0.25", "$40,000", "", "($7.75)"]),
    "euros": rewritten(";", price=["1.234,50 €", "0,25 €", "40.000 €", "", "-7,75 €"]),
    "percent": rewritten(price=["1234.5%", "0.25%", "40000%", "", "-7.75%"]),
    "exponents": rewritten(price=["1.2345E+003", "2.5e-1", "4E4", "", "-7.75e0"]),
    "capital booleans": rewritten(member=["TRUE", "FALSE", "False", "True", "true"]),
    **{
        codes: dated(codes)
        for codes in [
            *["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%d-%b-%y", "%B %d, %Y"],
            *["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d 02:00:00.000+02:00", "%m/%d/%y %I:%M %p"],
        ]
    },
    "JSON Lines": joined(json.dumps(record, default=str) for record in RECORDS),
    "JSON array": json.dumps(RECORDS, default=str, indent=2),
    "gzipped JSON": gzip.compress(json.dumps(RECORDS, default=str).encode()),
    "Parquet": parquet(NATIVE),
    "Parquet with an index": parquet(NATIVE | {"__index_level_0__": [5, 6, 7, 8, 9]}),
    "xlsx": xlsx(data=[list(NATIVE), *ROWS]),
    "xlsx with a title": xlsx(data=[["Members"], [], list(NATIVE), *ROWS[:2], [], *ROWS[2:]]),
    "xlsx with a margin": xlsx(data=[[], *([None, *row] for row in [list(NATIVE), *ROWS])]),
    "xlsx with notes": xlsx(notes=[["Read me"], ["first"]], data=[list(NATIVE), *ROWS]),
    "xlsx with an empty sheet": xlsx(unused=[], data=[list(NATIVE), *ROWS]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_is_the_same_however_it_was_saved(form):
    reading, clean = read(FORMS[form]), read(CLEAN_CSV)
    assert reading.values == CLEAN
    assert reading.types == clean.types
    assert reading.profile.checksum == clean.profile.checksum


@pytest.mark.parametrize(
    ("form", "warnings"),
    [
        ("clean", []),
        ("sep line", []),
        ("trailing delimiters", []),
        ("title", ["skipped_lines"]),
        ("index", ["unnamed_column"]),
        ("R row names", ["short_header", "unnamed_column"]),
        ("xlsx with notes", ["skipped_sheets"]),
        ("totals", ["totals_row"]),
        ("percent", ["percent_column"]),
        ("%d-%b-%y", ["two_digit_year"]),
    ],
)
def test_what_was_left_out_or_assumed_is_reported(form, warnings):
    assert read(FORMS[form], types={"code": "categorical"}).warnings == warnings


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN_CSV.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN_CSV.encode("utf-16"), {"encoding": "utf-16"}),
        (rewritten("^"), {"delimiter": "^"}),
        (rewritten(" ", csv.QUOTE_ALL), {"delimiter": " "}),
        ("a,b,c,d,e,f\n" + CLEAN_CSV, {"header_row": 2}),
        (rewritten(missing="-999"), {"missing_values": ["-999"]}),
        (dated("%Y%m%d"), {"date_format": "%Y%m%d", "types": {"seen": "date"}}),
        (dated("%y-%m-%d"), {"date_format": "%y-%m-%d"}),
        (xlsx(old=[["a", "b"], [1, 2]], data=[list(NATIVE), *ROWS]), {"sheet": "data"}),
        (xlsx(old=[["a", "b"], [1, 2]], data=[list(NATIVE), *ROWS]), {"sheet": 2}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_an_option_settles_what_the_file_does_not_say(content, options):
    assert read(content, **options).values == CLEAN


def test_quoted_cells_keep_their_line_breaks_delimiters_and_quotes():
    reading = read('note,"two\r\nlines"\r\n"a,\r\nb",1\r\n"say ""hi""",2\r\n5" pipe,3\r\n')
    assert reading.values == {"note": ["a,\nb", 'say "hi"', '5" pipe'], "two\nlines": [1, 2, 3]}


@pytest.mark.parametrize(
    "content",
    [
        "size\n\n1\n\n \n2\n\n",
        'size\n""\n1\n""\n""\n2\n',
        "size,\n,\n1,\n,\n,\n2,\n\nExported 2024-03-01,\n",
        xlsx(data=[["size"], [], [1], [], [], [2]]),
    ],
    ids=["blank", "quoted", "padded", "xlsx"],
)
def test_an_empty_row_of_a_single_column_is_a_missing_cell(content):
    assert read(content).values == {"size": [None, 1, None, None, 2]}


def test_a_file_with_no_header_gets_numbered_names():
    assert read("5.1,a\n4.9,b\n", header_row=0).values == {"x1": [5.1, 4.9], "x2": ["a", "b"]}


def test_years_and_positions_can_be_column_names():
    assert list(read("2023,2024,y\n7,3,a\n").values) == ["2023", "2024", "y"]
