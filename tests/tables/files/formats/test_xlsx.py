"""What a sheet holds besides plain values: errors, number formats, merged cells and notes."""

import io
import zipfile
from datetime import datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900

from app.config.limits import Limits
from app.tables.files.fileset import open_source
from app.tables.files.options import ReadOptions
from tests.tables.files.reading import holding, parquet, read, refusal

BODY = [[1, 5.5, 2, "a"], [2, 6.5, 3, "b"], [3, 7.5, 4, "a"]]


def workbook(rows, merged=(), formats=None, errors=(), epoch=CALENDAR_WINDOWS_1900):
    book = openpyxl.Workbook()
    book.epoch, sheet = epoch, book.active
    for row in rows:
        sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    for cell, code in (formats or {}).items():
        sheet[cell].number_format = code
    for cell in errors:
        sheet[cell].data_type = "e"
    sink = io.BytesIO()
    book.save(sink)
    return sink.getvalue()


@pytest.mark.parametrize("error", ["#DIV/0!", "#SPILL!", "#CALC!", "#GETTING_DATA", "#FIELD!"])
def test_every_error_value_is_missing(error):
    content = workbook([["x", "tag"], [1, "#one"], [error, "#two"]], errors=["A3"])
    assert read(content).values == {"x": [1, None], "tag": ["#one", "#two"]}


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
def test_times_dates_and_durations_are_the_same_in_both_date_systems(epoch):
    days = [datetime(2024, 3, 1, 5), datetime(1999, 12, 31), datetime(1904, 1, 2)]
    spans = [timedelta(hours=36, minutes=5), timedelta(seconds=1.5), timedelta(days=70)]
    times = [time(12, 30), time(0, 0), time(23, 59, 59)]
    rows = [["day", "span", "at"], *zip(days, spans, times, strict=True)]
    values = read(workbook([[None, *row] for row in rows], epoch=epoch)).values
    assert values == {
        "day": days,
        "span": [129_900, 1.5, 6_048_000],
        "at": ["12:30:00", "00:00:00", "23:59:59"],
    }
    assert values["span"] == read(parquet({"span": spans})).values["span"]


@pytest.mark.parametrize(
    ("code", "is_percent"),
    [
        *[(code, True) for code in ["0%", "0.00%", "0.0%;[Red]-0.0%"]],
        *[(code, False) for code in ['0.0"%"', r"0\%", "0.0_%", "0.00"]],
    ],
)
def test_a_percent_format_marks_its_column_and_leaves_the_values(code, is_percent):
    rows = [[], [None, "n", "share"], [None, 1, 0.12], [None, 2, 0.5], [None, 3, None]]
    content = workbook(rows, formats=dict.fromkeys(["B2", "B3", "C3", "C4", "C5"], code))
    with holding(content) as file:
        source = open_source(file, ReadOptions(), Limits())
    assert source.percent_columns == ({"share"} if is_percent else set())
    assert next(source.blocks()).columns[1].to_pylist() == [0.12, 0.5, None]


GROUPED = [["id", "size", None, "kind"], [None, "length", "width", None]]
NAMES = ["id", "length", "width", "kind"]


@pytest.mark.parametrize(
    ("top", "merged", "header_row", "names"),
    [
        (GROUPED, ["A1:A2", "B1:C1", "D1:D2"], None, NAMES),
        (GROUPED, ["A1:A2", "B1:C1", "D1:D2"], 1, NAMES),
        (GROUPED, ["A1:A2", "B1:C1", "D1:D2"], 2, NAMES),
        (GROUPED, ["B1:C1"], None, NAMES),
        ([NAMES, []], ["A1:A2", "B1:B2", "C1:C2", "D1:D2"], None, NAMES),
        ([["Report"], NAMES], ["A1:F1"], None, NAMES),
        (GROUPED[:1], ["B1:C1"], None, ["id", "size", "size 2", "kind"]),
        ([["id", "a", "b"]], ["C1:D1"], None, ["id", "a", "b", "b 2"]),
        (
            [["May", None, "June"], ["low", "high", "low", "high"]],
            ["A1:B1", "C1:D1"],
            None,
            ["May low", "May high", "June low", "June high"],
        ),
    ],
    ids=range(9),
)
def test_merged_header_cells_name_every_column(top, merged, header_row, names):
    values = read(workbook([*top, *BODY], merged), header_row=header_row).values
    assert values == dict(zip(names, map(list, zip(*BODY, strict=True)), strict=True))


@pytest.mark.parametrize("row", [0, 2, 5], ids=["by the header", "by a row", "below the last row"])
def test_a_note_beside_the_table_is_left_out_and_counted(row):
    rows = [NAMES, *BODY, [], [None] * 4]
    rows[row] = [*rows[row], None, "checked by Ann"]
    reading = read(workbook(rows))
    assert (list(reading.values), reading.values["kind"]) == (NAMES, ["a", "b", "a"])
    [warning] = reading.profile.warnings
    assert warning.code == "unnamed_cells"
    assert (
        f"1 cell to the right of the last column name, starting in row {row + 1}" in warning.message
    )


def test_a_cell_that_is_merged_downwards_holds_for_each_of_its_rows():
    rows = [["region", "tax", "n"], ["north", 0.5, 1], [None, None, 2], [None, None, 3]]
    content = workbook([*rows, ["south", None, 4]], merged=["A2:A4", "B2:B3"])
    assert read(content).values == {
        "region": ["north", "north", "north", "south"],
        "tax": [0.5, 0.5, None, None],
        "n": [1, 2, 3, 4],
    }


def test_a_format_of_zeros_makes_the_codes_that_the_sheet_shows():
    rows = [["area", "n"], [1067, 1], [10115, 2], [None, 3]]
    content = workbook(rows, formats=dict.fromkeys(["A2", "A3", "A4"], "00000"))
    assert read(content).values == {"area": ["01067", "10115", None], "n": [1, 2, 3]}


def with_parts_moved(content, renames, targets=()):
    """Renames the parts and the relationships' targets. The word `north` is a shared string."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    sheet, links = "xl/worksheets/sheet1.xml", "xl/_rels/workbook.xml.rels"
    inline = 't="inlineStr"><is><t>north</t></is>'
    assert inline in parts[sheet]
    parts[sheet] = parts[sheet].replace(inline, 't="s"><v>0</v>')
    parts["xl/sharedStrings.xml"] = "<sst><si><t>north</t></si></sst>"
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/sharedStrings"
    link = f'<Relationship Id="s" Type="{kind}" Target="sharedStrings.xml"/></Relationships>'
    parts[links] = parts[links].replace("</Relationships>", link)
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as copy:
        for name, text in parts.items():
            for old, new in dict(targets or renames).items() if name.endswith(".rels") else ():
                text = text.replace(old, new)
            for old, new in renames.items():
                name = name.replace(old, new)
            copy.writestr(name, text)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("renames", "targets"),
    [
        ({}, {}),
        ({"xl/": "book/"}, {}),
        ({"xl/": ""}, {}),
        ({"workbook.xml": "main.xml"}, {}),
        ({"xl/worksheets": "sheets"}, {}),
        ({"xl/worksheets": "sheets"}, {"/xl/worksheets": "../sheets"}),
        ({"xl/s": "other/s"}, {'"styles': '"../other/styles', '"shared': '"/other/shared'}),
    ],
    ids=range(7),
)
def test_a_workbooks_parts_may_lie_anywhere(renames, targets):
    day = datetime(2024, 3, 1)
    content = workbook([["area", "day", "share"], ["north", day, 0.5]], formats={"C2": "0%"})
    reading = read(with_parts_moved(content, renames, targets))
    assert reading.values == {"area": ["north"], "day": [day], "share": [0.5]}
    assert reading.profile.columns[2].percent_scale == "fraction"


def test_another_office_document_is_no_workbook():
    sink, kind = io.BytesIO(), "http://example.org/relationships/officeDocument"
    with zipfile.ZipFile(sink, "w") as archive:
        link = f'<Relationship Type="{kind}" Target="word/document.xml"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{link}</Relationships>")
        archive.writestr("word/document.xml", "<w:document/>")
    assert refusal(sink.getvalue()).code == "unsupported_file"
